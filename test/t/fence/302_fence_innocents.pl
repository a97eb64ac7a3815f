# Eviction spares everyone whom no higher token has superseded.
use strict;
use warnings;

use Lockfence::Fence qw(%FENCE_KINDS fresh_table open_transaction was_evicted);
use Lockfence::Test  qw(:all);
use Test::More;

my $node = new_node('main', conf => "lockfence.evict_after = 0\n");

my $insert_5 = 'INSERT INTO t VALUES (0, 1, 5)';
my $insert_6 = 'INSERT INTO t VALUES (0, 1, 6)';
my $update_6 = 'UPDATE t SET fence_token = 6 WHERE id = 1';
my $lock_row = 'SELECT FROM t WHERE id = 1 FOR UPDATE';

# The waiter gives up after some thirty chances to evict.
sub spares {
	my ($statements, $waiter, $name, $outcome) = @_;
	my $holder = open_transaction($node, $statements);

	is(sqlstate($node, "SET lock_timeout = '300ms'; $waiter"), $outcome // '55P03', "$name: waiter");
	return is($holder->sqlstate('ROLLBACK'), '00000', "$name: spared");
}

sql(
	$node, q{
	SELECT lockfence.ping();
	CREATE TABLE other (fence_token bigint);
	SELECT lockfence.protect('other');
	CREATE ROLE reader;
	GRANT USAGE ON SCHEMA lockfence TO reader});

for my $kind (sort keys %FENCE_KINDS) {
	my $key = $kind eq 'per key' ? q{, '1'} : q{};
	fresh_table($node, $FENCE_KINDS{$kind});
	sql($node, 'GRANT SELECT ON t TO reader');

	spares($insert_6,              $insert_6, "$kind: an equal token at the fence");
	spares($update_6,              $update_6, "$kind: an equal token on the row");
	spares($insert_6,              $insert_5, "$kind: a higher token");
	spares("$insert_5, (0, 1, 7)", $insert_6, "$kind: a token that has become higher");
	spares($lock_row,              $update_6, "$kind: a reader that locks the row");
	spares("INSERT INTO other VALUES (1); $lock_row", $update_6, "$kind: another table's writer");
	spares("UPDATE t SET fence_token = 5; COMMIT; BEGIN; $lock_row",
		$update_6, "$kind: a stale writer's next transaction");
	spares("SAVEPOINT s; UPDATE t SET fence_token = 5; ROLLBACK TO s; $lock_row",
		$update_6, "$kind: a stale write that was rolled back");
	spares(
		"$insert_5; SELECT pg_advisory_xact_lock(1)",
		'UPDATE t SET fence_token = 6 WHERE pg_advisory_xact_lock(1) IS NULL',
		"$kind: a wait that is not for the table");
	spares($insert_5, "SET ROLE reader; $_", "$kind: a role that may not write", '42501')
	  for $update_6, "SELECT lockfence.raise_fence('t', 6 $key)";
}

fresh_table($node, q{});
spares($insert_6, 'UPDATE t SET fence_token = 9 WHERE false', 'no row is touched', '00000');

fresh_table($node, q{}, 'partitioned');
spares($insert_5, 'CREATE TABLE IF NOT EXISTS t_rest PARTITION OF t DEFAULT',
	'DDL that does nothing', '00000');

fresh_table($node, $FENCE_KINDS{'per key'});
sql($node, 'DELETE FROM lockfence.fence_marks');
spares('INSERT INTO t VALUES (0, 2, 5)', $insert_6, "another key's writer is the first of all");

fresh_table($node, $FENCE_KINDS{'per key'});
spares("UPDATE t SET fence_token = 5 WHERE id = 3; $lock_row", $update_6, "another key's writer");
spares(
	"$insert_5; LOCK t",
	q{SELECT lockfence.raise_fence('t', 6, '2')},
	"another key's writer that has locked the table");
spares(
	"INSERT INTO t SELECT 0, g, 5 FROM generate_series(10, 500) g; $insert_6",
	$insert_6, 'an equal token after more keys than are tracked');

my $token = sql(
	$node, q{
	SELECT lockfence.advance_tokens(10) \gset
	SELECT lockfence.acquire('job', 'a', '1 hour')});
fresh_table($node, q{, lock => 'job'});
my $holder_writes = "UPDATE t SET fence_token = $token";
spares($holder_writes, 'INSERT INTO t VALUES (0, 1, 999999)', 'a made-up token', 'LF001');
spares($holder_writes, 'UPDATE t SET fence_token = 999999', 'a made-up token on the row');
is(sql($node, 'SELECT evictions FROM lockfence.stats'), 0, 'nobody was evicted');

# A stale writer commits at about the moment of its eviction, and goes on to other work.
fresh_table($node, q{});
my $successor = session($node);
for my $round (1 .. 20) {
	my $old   = 5 + $round;
	my $stale = open_transaction($node, "INSERT INTO t VALUES (-$round, 1, $old)");
	my $delay = 0.001 * $round;

	$successor->start("SELECT lockfence.raise_fence('t', $old + 1)");
	my $lived = $stale->sqlstate("SELECT pg_sleep($delay); COMMIT; SELECT pg_sleep(0.03)") eq '00000';
	is($successor->sqlstate, '00000', "round $round: the successor gets through");
	ok($lived || was_evicted($node, $stale->pid), "round $round: nothing else ends the writer");
	is($successor->run("SELECT count(*) FROM t WHERE id = -$round"),
		$lived ? 1 : 0, "round $round: it either commits and lives, or neither");
}

for my $setting ('-1', '1h') {
	sql($node, "ALTER DATABASE postgres SET lockfence.evict_after = '$setting'");
	fresh_table($node, q{});
	spares($insert_5, "SET lockfence.evict_after = 0; $insert_6", "evict_after = $setting");
}

done_testing();
