# Leases that run out are swept with nobody calling, and then the keeper falls silent.
use strict;
use warnings;

use Lockfence::Test qw(:all);
use Test::More;
use Time::HiRes qw(sleep);

my $LOCKS = 1000;

# With these, nothing else in an idle server writes WAL.
my $node = new_node('main', conf => "autovacuum = off\nwal_level = minimal\nmax_wal_senders = 0\n");
my $session = session($node);

sub keeper_pid {
	return $session->run(
		q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'});
}

# Where WAL and transaction ids have got to, and the keeper's commits.
sub activity {
	return $session->run(<<~'SQL');
		SELECT pg_current_wal_insert_lsn(), pg_snapshot_xmax(pg_current_snapshot()), commits
		FROM lockfence.stats
		SQL
}

my $survivor = $session->run(q{SELECT lockfence.acquire('survivor', 'worker', '1 day')});
my $keeper   = keeper_pid();

is($session->run(<<~"SQL"), $LOCKS, 'many short leases are granted');
	SELECT count(lockfence.acquire('job-' || n, 'worker', '2 seconds', durable => false))
	FROM generate_series(1, $LOCKS) AS n
	SQL
ok(wait_for_sql($node, 'SELECT name FROM lockfence.leases LIMIT 2', 'survivor'),
	'expired locks are swept, and the live one is not');
is($session->run('SELECT expirations FROM lockfence.stats'), $LOCKS, 'each is counted once');

# Silence can only be shown by listening for a while: here, for several of the keeper's wake-ups.
# A first try may still catch the end of the sweep.
my $silent = 0;
for (1 .. 2) {
	my $before = activity();
	sleep 2.5;
	last if $silent = activity() eq $before;
}
ok($silent, 'an idle keeper writes no WAL and takes no transaction id');
is(keeper_pid(), $keeper, 'it was running all the while');
is($session->run("SELECT lockfence.renew('survivor', $survivor)"), 't', 'and still serves');

$session->quit;
$node->stop;
done_testing();
