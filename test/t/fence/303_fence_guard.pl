# Guards, in the races that need a clock, a second session or a standby.
use strict;
use warnings;

use Lockfence::Fence qw(fresh_table open_transaction was_evicted);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Cluster;
use Test::More;

my $node = new_node('main', conf => "max_prepared_transactions = 2\nlockfence.evict_after = -1\n");
sql($node, 'CREATE TABLE log (token bigint); SELECT lockfence.advance_tokens(10)');

sub take {
	my ($name) = @_;
	return sql($node, "SELECT lockfence.acquire('$name', 'a', '1 hour')");
}

sub take_over {
	my ($name) = @_;
	sql($node, "SELECT lockfence.force_release('$name')");
	return take($name);
}

sub guarded_write {
	my ($name, $token) = @_;
	return "SELECT lockfence.guard('$name', $token); INSERT INTO log VALUES ($token)";
}

for my $level ('READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE') {
	my $begin   = "SET TRANSACTION ISOLATION LEVEL $level; SELECT 1";
	my $token   = take($level);
	my $guarded = open_transaction($node, "$begin; " . guarded_write($level, $token));
	my $late    = open_transaction($node, $begin);
	my $early   = open_transaction($node, $begin);
	my $next    = take_over($level);

	is($guarded->sqlstate('COMMIT'), 'LF001', "$level: no commit after the next grant");
	is($late->sqlstate("SELECT lockfence.guard('$level', $token)"),
		'LF001', "$level: an old snapshot does not revive a grant");
	is($early->sqlstate("SELECT lockfence.guard('$level', $next); COMMIT"),
		'00000', "$level: nor hide a new one");
}

my $expiring = open_transaction($node,
	q{SELECT lockfence.guard('short', lockfence.acquire('short', 'a', '3 seconds'))});
wait_for_sql($node, q{SELECT count(*) FROM lockfence.locks WHERE name = 'short'}, 0);
is($expiring->sqlstate('COMMIT'), 'LF001', 'no commit after the lease has ended');

my $token = take('job');
fresh_table($node, q{, lock => 'job'});
is(sqlstate($node, "BEGIN; $_; PREPARE TRANSACTION 'p'"), '0A000', "no PREPARE after $_")
  for guarded_write('job', $token), "INSERT INTO t VALUES (0, 1, $token)";

# A commit that waits for a standby to apply it is stuck, while lock calls need only its flush.
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
sql($node, q{ALTER SYSTEM SET synchronous_standby_names = 'standby'; SELECT pg_reload_conf()});
wait_for_sql($node, 'SELECT sync_state FROM pg_stat_replication', 'sync');
sql($standby, 'SELECT pg_wal_replay_pause()');
wait_for_sql($standby, 'SELECT pg_get_wal_replay_pause_state()', 'paused');

my $stuck =
  open_transaction($node, 'SET synchronous_commit = remote_apply; ' . guarded_write('job', $token));
$stuck->start('COMMIT');
wait_for_sql($node, q{SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'}, 1);
sql($node, q{SELECT lockfence.force_release('job')});
is(sqlstate($node, q{SET lockfence.timeout = '1s'; SELECT lockfence.acquire('job', 'b')}),
	'LF003', 'the next grant fails while a guarded commit is stuck');

my $next = session($node)
  ->start(q{SELECT lockfence.acquire('job', 'b', '1 hour', '1 minute');
	SELECT count(*) FROM log});
cmp_ok(take('unrelated'), '>', $token, 'other locks are granted meanwhile');
sql($standby, 'SELECT pg_wal_replay_resume()');
is($stuck->sqlstate, '00000', 'the commit goes through');
is($next->finish,    1,       'and the next holder sees it');

# The keeper forgets superseded guards while eviction is off, and has more here than fit a slice.
my $names    = q{ARRAY(SELECT 'many-' || generate_series(1, 5000))};
my $take_all = qq{SELECT lockfence.acquire_all($names, 'a', '1 hour')};

sub supersede_many {
	my $many = sql($node, $take_all);
	my @open = map { open_transaction($node, "SELECT count(lockfence.guard(name, $many)) FROM unnest(($names)[$_]) AS name") }
	  '1:4999', '5000:5000';

	sql($node, "SELECT count(*) FROM lockfence.release_all($names, '{$many}')");
	sql($node, "SELECT count(*) FROM lockfence.release_all($names, ARRAY[($take_all)])");
	return @open;
}

sub await_evictions {
	my ($when, @open) = @_;

	for my $pid (map { $_->pid } @open) {
		wait_for_sql($node, "SELECT count(*) FROM pg_stat_activity WHERE pid = $pid", 0);
		is(scalar(() = PostgreSQL::Test::Utils::slurp_file($node->logfile) =~ /is evicting process $pid\b/g), 1, "evicted once, $when");
	}
	return;
}

my @superseded = supersede_many();
is($_->outcome('SELECT 1'), 1, 'nobody is evicted while that is off') for @superseded;
sql($node, q{ALTER DATABASE postgres SET lockfence.evict_after = '100ms'});
await_evictions('when it is turned on', @superseded);
await_evictions('when it is on',        supersede_many());

# The keeper evicts, so this works even where the successor's token is not known in advance.
$token = take_over('job');
my $stale     = open_transaction($node, "UPDATE t SET fence_token = $token");
my $unrelated = open_transaction($node, guarded_write('kept', take('kept')));
$token = take_over('job');
is(sqlstate($node, "SET lock_timeout = '45s'; UPDATE t SET fence_token = (SELECT $token)"),
	'00000', 'a successor gets the rows of a stalled transaction');
ok(was_evicted($node, $stale->pid), 'which was evicted');
is($unrelated->sqlstate('COMMIT'), '00000', 'unlike one whose grant is live');

done_testing();
