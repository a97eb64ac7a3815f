# pg_upgrade keeps everything, though it puts the timeline back to 1.

use strict;
use warnings;

use Lockfence::Calls     qw(acquire new_timeline);
use Lockfence::StoredState qw(check_state store_state);
use Lockfence::Session;
use Lockfence::Test qw(new_node sql);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $old = new_node('old');
new_timeline($old);
my $kept = store_state($old, sub { sql($old, <<~'SQL', db => 'app', user => 'app') });
	SELECT lockfence.expect_run('export', '1 day');
	SELECT lockfence.fail('export', 'today', token, 'no disk') FROM lockfence.acquire_once('export', 'today', 'worker');
	SELECT lockfence.acquire_once('export', 'today', 'worker', '1 hour');
	SQL
my $ATTEMPTS = 'SELECT outcome, detail FROM lockfence.attempts ORDER BY token; SELECT name, failures FROM lockfence.jobs';
$old->stop;

my $new = PostgreSQL::Test::Cluster->new('new');
$new->init(allows_streaming => 1);
$new->append_conf('postgresql.conf', "lockfence.timeout = '180s'");

my $bindir = $new->config_data('--bindir');
command_ok(
	[
		'sh', '-c', 'cd "$0" && exec "$@"', $new->basedir,    # it writes to its working directory
		'pg_upgrade', '--no-sync',
		'--socketdir'   => $new->host,
		'--old-bindir'  => $bindir,
		'--new-bindir'  => $bindir,
		'--old-datadir' => $old->data_dir,
		'--new-datadir' => $new->data_dir,
		'--old-port'    => $old->port,
		'--new-port'    => $new->port,
	],
	'pg_upgrade succeeds'
);
$new->start;
my $highest = check_state($new, 'app', $kept);
is(sql($new, $ATTEMPTS, db => 'app'), "failed|no disk\nrunning|\nexport|1", 'the attempts and the expected job came along');
is($new->safe_psql('app', 'SHOW lockfence.evict_after'), '7s',
	"the database's settings came along");

# Timeline 2 is the one that the extension knew before the upgrade.
new_timeline($new);
cmp_ok(acquire(Lockfence::Session->new($new, dbname => 'app'), 'later') - $highest,
	'>=', 10**10, 'a failover afterwards is noticed');

done_testing();
