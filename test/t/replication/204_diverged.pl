# An old primary that comes back as a standby without pg_rewind reports WAL of
# its own as flushed at each of its tries. That confirms nothing.

use strict;
use warnings;

use Lockfence::Calls qw(acquire all_fail_with start_call $IMPATIENT);
use Lockfence::Cluster;
use Lockfence::Test qw(session sql);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $cluster = Lockfence::Cluster->new(
	conf => "wal_retrieve_retry_interval = 10ms\nlockfence.timeout = '180s'");
my $old = $cluster->primary;
my ($new, $other) = $cluster->standbys;
my $before = session($old);
my $token  = acquire($before, 'held');

$before->run(q{SELECT lockfence.complete('held', 'run', $1)}, $token);

# The fork must lie within one segment, and the old primary be well ahead.
sql($old, 'SELECT pg_switch_wal(); CREATE TABLE before_fork ()');
$cluster->catch_up;
$cluster->stop($other);
$cluster->promote_node($new);
sql($old, 'SET synchronous_commit = local; CREATE TABLE lost AS SELECT generate_series(1, 30000)');
$cluster->stop($old);
$old->append_conf('postgresql.conf',
	q{primary_conninfo = '} . $new->connstr . q{ application_name=a'});
$old->set_standby_mode;
$old->start;

my $admin = session($new);
$admin->run(q{SELECT lockfence.try_acquire('held', 'starts the keeper')});

all_fail_with(
	'LF003',
	map { $_ => start_call($new, "SELECT * FROM lockfence.$_", options => $IMPATIENT) } (
		(map { "acquire('lock $_', 'x', '1 hour')" } 1 .. 10),
		q{acquire_all('{a,b}', 'x', '1 hour')},
		q{acquire_shared('shared', 'x', '1 hour')},
		q{acquire_once('held', 'run', 'x')},
		"renew('held', $token)",
		"is_held('held', $token)",
		"release('held', 0)",
		q{watch('held', NULL, '0')},
		'ping()'
	)
);
cmp_ok(scalar(() = slurp_file($old->logfile) =~ /started (?:streaming WAL|WAL streaming)/g), '>', 1, 'though it kept trying');

$cluster->rejoin($old);
like(acquire($admin, 'after'), qr/^\d+$/, 'made anew, it confirms');

done_testing();
