# The order of commits while many writers race, and statements with a great many keys.
use strict;
use warnings;

use Lockfence::Fence qw(%FENCE_KINDS fresh_table);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = new_node('main',
	conf => "track_commit_timestamp = on\nlog_statement = none\nlockfence.evict_after = -1\n");

# Mostly the current token, at times the next or the one before. A deadlock would abort the client.
sql(
	$node, q{
	CREATE SEQUENCE epoch START 10;
	CREATE FUNCTION write_once() RETURNS void LANGUAGE plpgsql AS $$
	DECLARE
		token bigint := CASE WHEN random() < 0.1 THEN nextval('epoch')
							 ELSE (SELECT last_value FROM epoch) - (random() < 0.2)::int END;
	BEGIN
		INSERT INTO t VALUES (0, 1 + (random() < 0.5)::int + 2 * (token / 20), token);
		PERFORM pg_sleep(0.001 * (random() < 0.2)::int);
		IF random() < 0.1 THEN
			RAISE SQLSTATE 'LF001';
		END IF;
	EXCEPTION WHEN SQLSTATE 'LF001' THEN
		NULL;
	END$$});
my $script = PostgreSQL::Test::Utils::tempdir() . '/write.sql';
append_to_file($script, "SELECT write_once();\n");

for my $kind (sort keys %FENCE_KINDS) {
	my $partition = $kind eq 'per key' ? 'PARTITION BY tenant' : q{};

	fresh_table($node, $FENCE_KINDS{$kind});
	$node->command_like(
		[ qw(pgbench -n -c 8 -t 500 -f), $script, 'postgres' ],
		qr{processed: 4000/4000},
		"$kind: no writer fails for another reason");
	cmp_ok(sql($node, 'SELECT count(*) FROM t'), '>', 400, "$kind: enough writes passed");
	is( sql(
			$node, qq{
			SELECT count(*) FROM (
				SELECT fence_token < max(fence_token) OVER (
					$partition ORDER BY pg_xact_commit_timestamp(xmin), fence_token) AS is_late
				FROM t) commits
			WHERE is_late}),
		0,
		"$kind: none committed after a higher token");
}

# Far more than the lock table, or the fence's own memory, has room for.
my $keys = 200_000;
sql($node, q{CREATE TABLE wide (id int, fence_token bigint); SELECT lockfence.protect('wide', per => 'id')});
my $writer = session($node);
$writer->run("BEGIN; INSERT INTO wide SELECT g, 5 FROM generate_series(1, $keys) g");
cmp_ok($writer->run('SELECT count(*) FROM pg_locks'), '<', 100, 'many keys take few locks');
cmp_ok(
	$writer->run(
		q{SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name LIKE 'lockfence%'}),
	'<',
	16 * 1024 * 1024,
	'and little memory');
is($writer->sqlstate('SAVEPOINT s; INSERT INTO wide VALUES (1, 4)'),
	'LF001', 'the first of them still counts');
$writer->run('ROLLBACK TO s; COMMIT');
is(sql($node, q{SELECT count(*) FROM lockfence.fence_marks WHERE table_name = 'wide'::regclass AND token = 5}),
	$keys, 'each has its mark');

# More keys than protect collects at a time, each met twice.
sql(
	$node, q{
	CREATE TABLE seeded AS
	SELECT g % 60000 AS id, g::bigint AS fence_token FROM generate_series(1, 120000) g;
	SELECT lockfence.protect('seeded', per => 'id')});
is( sql(
		$node, q{
		SELECT count(*), min(token) FROM lockfence.marks WHERE table_name = 'seeded'::regclass}),
	'60000|60001',
	'protect starts each of many keys at its maximum');

done_testing();
