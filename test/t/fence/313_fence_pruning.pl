# prune_marks with this database's grants as its limit, under load, and through a dump and the update.
use strict;
use warnings;

use Lockfence::Test qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = new_node('main',
	conf => "track_commit_timestamp = on\nlog_statement = none\nlockfence.evict_after = -1\n");
my $directory = PostgreSQL::Test::Utils::tempdir();

sql($node, <<~'SQL');
	CREATE ROLE app LOGIN;
	GRANT USAGE ON SCHEMA lockfence TO app;
	REVOKE SELECT ON lockfence.grants FROM PUBLIC;
	CREATE TABLE job (id int, fence_token bigint);
	ALTER TABLE job OWNER TO app;
	SELECT lockfence.protect('job', per => 'id');
	SQL
my $owner = session($node, user => 'app');
my $PRUNE = q{SELECT lockfence.prune_marks('job')};

sub acquire {
	my ($name) = @_;
	return sql($node, "SELECT lockfence.acquire('$name', 'h', '1 hour')");
}

sub release {
	my ($name) = @_;
	return sql($node, "SELECT lockfence.force_release('$name')");
}

sub write_key {
	my ($key, $token) = @_;
	return sqlstate($node, "INSERT INTO job VALUES ($key, $token)");
}

subtest 'below every live grant' => sub {
	write_key(-1, 1_000_000_000_000_000);
	is($owner->run($PRUNE), 0, 'a database that has issued no token prunes nothing');

	$owner->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	my ($stale, $past, $live, $later) = map { acquire($_) } qw(stale past live later);
	sql($node, "SET lockfence.token = $past; INSERT INTO job SELECT generate_series(1, 5000); DELETE FROM job WHERE id > 0");
	write_key(0, $later);
	release($_) for qw(stale past later);

	is($owner->run($PRUNE), 5000, 'the marks below a grant go, also if the snapshot is older than the grant');
	$owner->run('COMMIT');
	is(write_key(1, $stale), 'LF001', 'a stale token is still refused');
	is(write_key(1, $live),  '00000', 'and the live one passes');

	release('live');
	is($owner->run($PRUNE), 2, 'with no grant left, all go but the one above the counter');
	is(write_key(2, acquire('next')), '00000', 'so the next grant passes');
};

subtest 'a grant that has run out, and that grace may yet save' => sub {
	my $locker = session($node);
	my $token;

	# The keeper records the end about a second late. The table lock keeps it from doing so.
	wait_until(
		'a lease is over, with its end not on record',
		sub {
			$token = sql($node, q{SET lockfence.grace = '1h'; SELECT lockfence.acquire('doubt', 'h', '1 second')});
			write_key(10, acquire('after'));
			release($_) for qw(after next);
			$locker->await(q{SELECT clock_timestamp() > expires_at + '400 ms' FROM lockfence.leases WHERE token = $1
				UNION ALL SELECT true LIMIT 1}, $token);
			$locker->run('BEGIN; LOCK lockfence.leases IN SHARE MODE');
			return 1 if $locker->run('SELECT count(*) FROM lockfence.leases WHERE token = $1 AND isfinite(expires_at)', $token);
			$locker->run('COMMIT');
			return 0;
		});
	$owner->run($PRUNE);
	$node->stop('immediate');
	$node->start;
	$owner = session($node, user => 'app');

	is(sql($node, "SELECT lockfence.renew('doubt', $token, '1 hour')"), 't', 'a restart saves it');
	is(write_key(11, $token), '00000', 'and its token is not below the floor');
};

subtest 'a dump keeps the floor, and a key that was reset below it' => sub {
	my $marks = 'TABLE lockfence.marks ORDER BY key';

	$owner->run(q{SELECT lockfence.reset_fence('job', 1, '3')});
	sql($node, 'CLUSTER lockfence.fence_marks USING fence_marks_pkey; CREATE DATABASE copy');
	system_or_bail('pg_dump', '--no-sync', '-f', "$directory/dump", $node->connstr('postgres'));
	sql($node, slurp_file("$directory/dump"), db => 'copy');
	is(sql($node, $marks, db => 'copy'), sql($node, $marks), 'the marks are the same');
};

subtest 'with any limit, beside writers at each isolation level' => sub {
	sql($node, <<~'SQL');
		CREATE TABLE busy (id int, fence_token bigint);
		SELECT lockfence.protect('busy', per => 'id');
		CREATE SEQUENCE epoch START 10;
		CREATE TABLE prunings (marks bigint);
		CREATE FUNCTION write_once() RETURNS void LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO busy VALUES (random() * 3, nextval('epoch') - (random() * 8)::int);
			PERFORM pg_sleep(0.001 * (random() < 0.2)::int);
		EXCEPTION WHEN SQLSTATE 'LF001' THEN
			NULL;
		END$$;
		SQL
	my @scripts = (
		q{INSERT INTO prunings SELECT lockfence.prune_marks('busy', nextval('epoch'))},
		map { "BEGIN ISOLATION LEVEL $_;\nSELECT write_once();\nCOMMIT" } 'READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE');
	append_to_file("$directory/$_.sql", "$scripts[$_];\n") for keys @scripts;
	$node->command_like([ qw(pgbench -n -c 8 -t 500), (map { "-f$directory/$_.sql" } keys @scripts), 'postgres' ],
		qr{processed: 4000/4000}, 'nobody fails for another reason');

	cmp_ok(sql($node, 'SELECT count(*) FROM busy'),       '>', 200, 'enough writes passed');
	cmp_ok(sql($node, 'SELECT sum(marks) FROM prunings'), '>', 50,  'enough marks were pruned');
	is(sql($node, <<~'SQL'), 0, 'no write committed after a higher token');
		SELECT count(*) FILTER (WHERE is_late) FROM (
			SELECT fence_token < max(fence_token) OVER (
				PARTITION BY id ORDER BY pg_xact_commit_timestamp(xmin), fence_token) AS is_late
			FROM busy) AS commits
		SQL
};

sql($node, 'CREATE DATABASE closed');
is(sql($node, <<~'SQL', db => 'closed'), 'f', 'the update closes it where reset_fence is closed');
	CREATE EXTENSION lockfence VERSION '1.1.0';
	REVOKE EXECUTE ON FUNCTION lockfence.reset_fence FROM PUBLIC;
	ALTER EXTENSION lockfence UPDATE;
	SELECT has_function_privilege('app', 'lockfence.prune_marks'::regproc, 'EXECUTE');
	SQL

done_testing();
