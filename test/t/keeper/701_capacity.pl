# What a lock costs in space, and that ended locks give it back.  `make bench` does this at scale.
use strict;
use warnings;

use Lockfence::Test qw(:all);
use Test::More;

# Together, enough for the keeper to vacuum its table once they are swept.
my $RELEASED = 4000;
my $EXPIRED  = 19_000;
my $BATCH    = 500;

# The keeper must keep its table in shape without help.  A rewrite between two sweeps would take
# away the room whose reuse is tested here.
my $node = new_node('main', conf => <<~'CONF');
	autovacuum = off
	log_statement = none
	CONF
my $session = session($node);

# Names of 50 bytes, in no order, and holders of 30.  One long statement's snapshot would keep
# vacuum from the rows swept meanwhile.
sub acquire_many {
	my ($generation, $count, $ttl) = @_;
	my $granted = 0;

	for my $batch (1 .. $count / $BATCH) {
		$granted += $session->run(<<~"SQL");
			SELECT count(lockfence.acquire('jobs/billing/shard' || md5('$generation $batch ' || n),
			                               repeat('h', 30), '$ttl', durable => false))
			FROM generate_series(1, $BATCH) AS n
			SQL
	}
	return $granted;
}

sub size {
	my ($function) = @_;
	return $session->run("SELECT $function('lockfence.leases')");
}

sub await_sweep {
	return wait_for_sql($node, 'SELECT name FROM lockfence.leases LIMIT 2', 'survivor');
}

my $survivor = $session->run(q{SELECT lockfence.acquire('survivor', 'worker', '1 day')});

is(acquire_many('released', $RELEASED, '1 day'), $RELEASED, 'many locks are live at once');
cmp_ok(size('pg_total_relation_size') / $RELEASED,
	'<=', 280, 'a lock takes at most 280 bytes, indexes included');

is($session->run(<<~'SQL'), $RELEASED, 'each of them is released');
	SELECT count(*) FILTER (WHERE lockfence.release(name, token))
	FROM lockfence.locks WHERE name <> 'survivor'
	SQL
ok(await_sweep(), 'released locks are swept with nobody calling');

is(acquire_many('expired', $EXPIRED, '3 seconds'), $EXPIRED, 'many more are left to expire');
ok(await_sweep(),                 'expired locks are swept too');
ok(wait_for_sql($node, <<~'SQL'), 'the keeper has its table vacuumed');
	SELECT vacuum_count > 0 FROM pg_stat_all_tables WHERE relid = 'lockfence.leases'::regclass
	SQL

my $heap = size('pg_relation_size');
is(acquire_many('new', $RELEASED, '1 day'), $RELEASED, 'new names are locked');
is(size('pg_relation_size'),                $heap,     'their rows go where the swept ones were');

is($session->run("SELECT lockfence.is_held('survivor', $survivor)"),
	't', 'a live lock outlasts it all');

$session->quit;
$node->stop;
done_testing();
