# pg_upgrade keeps locks, fences and marks, and tokens go on rising.  Run by `make test-pg-upgrade`.
use strict;
use warnings;

use Lockfence::Release qw(store_data check_data);
use Lockfence::Test    qw(new_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

# pg_upgrade wants checksums on both sides or neither, and 18 changed the default.
my %alike = (init => { extra => ['--data-checksums'] });
my $old   = new_node('old', %alike, install_path => $ENV{LOCKFENCE_OTHER_PREFIX});
my $new   = new_node('new', %alike, extension    => 0);
cmp_ok($old->pg_version->major, '<', $new->pg_version->major, 'the major version goes up');

# pg_upgrade starts again at timeline 1, so upgrade a cluster that has left it.
sql($old, q{SELECT lockfence.acquire('first', 'a', '1 day')});
sql($old, q{SELECT lockfence.force_release('first')});
$old->stop;
$old->set_standby_mode;
$old->start;
$old->promote;

my $stored = store_data($old);
$_->stop for $old, $new;

my $upgraded = run_log(
	[
		'pg_upgrade', '--no-sync',
		'--old-bindir'  => "$ENV{LOCKFENCE_OTHER_PREFIX}/bin",
		'--new-bindir'  => $new->config_data('--bindir'),
		'--old-datadir' => $old->data_dir,
		'--new-datadir' => $new->data_dir,
		'--socketdir'   => $new->host,
	]
);
if (!ok($upgraded, 'pg_upgrade succeeds')) {
	my @logs = glob $new->data_dir . '/pg_upgrade_output.d/*/log/*.log';
	diag map { slurp_file($_) =~ /(ERROR:(?:.*\n){1,12})/g } @logs;
}

$new->start;
check_data($new, $stored);

done_testing();
