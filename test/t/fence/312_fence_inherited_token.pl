# No update passes under a token that it has only found in the table. Each statement has a new
# session, so its own trigger is what loads the library.
use strict;
use warnings;

use Lockfence::Fence qw(%FENCE_KINDS open_transaction wait_until_blocked);
use Lockfence::Test  qw(:all);
use Test::More;

my $node    = new_node('main');
my $version = sql($node, 'SHOW server_version_num');

# Makes table t anew, with rows 1 and 2 and a mark of 9. A partition has its columns in another order.
sub fresh_table {
	my ($options, $partitioned) = @_;
	my $layout = !$partitioned ? q{} : q{
		PARTITION BY RANGE (id);
		CREATE TABLE t_low (fence_token bigint, body text, tenant int, id int NOT NULL);
		ALTER TABLE t ATTACH PARTITION t_low FOR VALUES FROM (0) TO (10);
		CREATE TABLE t_high PARTITION OF t DEFAULT};

	return sql(
		$node, qq{
		DROP TABLE IF EXISTS t CASCADE;
		CREATE TABLE t (id int PRIMARY KEY, tenant int, body text, fence_token bigint) $layout;
		INSERT INTO t VALUES (1, 1, 'old', 9), (2, 1, 'old', 9);
		CREATE VIEW plain_view AS SELECT fence_token, body, id FROM t;
		CREATE VIEW ruled_view WITH (security_barrier) AS SELECT * FROM t;
		CREATE RULE pass_on AS ON UPDATE TO ruled_view DO INSTEAD
			UPDATE t SET body = NEW.body, fence_token = NEW.fence_token WHERE id = OLD.id;
		SELECT lockfence.protect('t' $options)});
}

sub outcome {
	my ($statements) = @_;
	return sqlstate($node, "BEGIN; $statements; ROLLBACK");
}

# The first clause assigns the token and takes row 1. The second takes row 2.
sub merge {
	my (%given) = @_;
	my %part = (table => 't', first => 't.id = 1', set => q{body = 'new'}, %given);

	return qq{
		MERGE INTO $part{table} t USING unnest('{$part{rows}}'::int[]) AS s (id) ON t.id = s.id
		WHEN MATCHED AND t.id = 0 THEN DELETE
		WHEN MATCHED AND $part{first} THEN UPDATE SET body = 'new', fence_token = $part{token}
		WHEN MATCHED THEN UPDATE SET $part{set}};
}

sub check_merge {
	my ($name, $wrap, @parts) = @_;
	my @cases = (
		[ 'LF002', 'the clause without the token', rows => 2,     token => 1 ],
		[ 'LF002', 'the same after the other',     rows => '1,2', token => 9 ],
		[ 'LF001', 'the clause with a stale one',  rows => 1,     token => 1 ],
		[ '00000', 'with an equal one',            rows => 1,     token => 9 ],
		[ '00000', 'with a higher one',            rows => 1,     token => 10 ],
		[ '00000', 'all clauses with it',          rows => '1,2', token => 9, set => 'fence_token = 9' ],
		[ 'LF002', 'a copy of the stored one',     rows => 2, token => 1, set => 'fence_token = t.fence_token' ],
	);

	for my $case (@cases) {
		my ($expected, $label, @arguments) = @{$case};
		is(outcome($wrap->(merge(@parts, @arguments))), $expected, "$name: $label");
	}
	return;
}

sub as_it_is { my ($statement) = @_; return $statement; }

for my $kind (sort keys %FENCE_KINDS) {
	for my $partitioned (0, 1) {
		my $name = $kind . ($partitioned ? ', partitioned' : q{});

		fresh_table($FENCE_KINDS{$kind}, $partitioned);
		check_merge($name, \&as_it_is);
		for my $table (qw(t plain_view ruled_view)) {
			is(outcome("UPDATE $table SET body = 'new'"),    'LF002', "$name: $table without a token");
			is(outcome("UPDATE $table SET fence_token = 1"), 'LF001', "$name: $table with a stale one");
			is(outcome("UPDATE $table SET fence_token = 9"), '00000', "$name: $table with an equal one");
		}
		my $upsert = q{INSERT INTO t VALUES (1, 1, 'new', 9) ON CONFLICT (id) DO UPDATE SET};
		is(outcome("$upsert body = 'new'"), 'LF002', "$name: an upsert that leaves the token out");
		is(outcome("$upsert fence_token = t.fence_token"), 'LF002', "$name: one that copies the stored one");
		is(outcome("$upsert fence_token = excluded.fence_token"), '00000', "$name: one that assigns it");
	}
}

check_merge('in a function', sub { "DO \$\$ BEGIN $_[0]; END \$\$" });
check_merge('prepared',
	sub { "SET plan_cache_mode = force_generic_plan; PREPARE p (int) AS $_[0]; EXECUTE p (1)" },
	first => 't.id = $1');
check_merge('with a stable condition', \&as_it_is, first => q{t.id = 1 AND now() > '2000-01-01'});
check_merge('on a partition', \&as_it_is, table => 't_low');

my $move = 'id = t.id + 10';
is(outcome(merge(rows => 2, token => 1, set => $move)), 'LF002', 'a row that moves needs a token');
is(outcome(merge(rows => 2, token => 9, set => "$move, fence_token = 9")), '00000', 'and passes with it');

my $mixed = merge(rows => '1,2', token => 9);
is(outcome("SELECT lockfence.use_token(9); $mixed"), '00000', q{the transaction's token covers all clauses});
is(outcome("SELECT lockfence.use_token(1); $mixed"), 'LF001', 'also when it is stale');
sql($node, 'SELECT lockfence.advance_tokens(100)');
my $token = sql($node, q{SELECT lockfence.acquire('job', 'me', '10 minutes')});
is(outcome("SELECT lockfence.guard('job', $token); $mixed"), '00000', 'and so does a guard');

# Before 17, a condition that might give another result now hides which clause is running.
for my $first ('t.id = 1 + 0 * random()', 'EXISTS (SELECT FROM t o WHERE o.id = t.id + 1 OFFSET 0)') {
	is(outcome(merge(first => $first, rows => 2, token => 1)),  'LF002', "$first: no token");
	is(outcome(merge(first => $first, rows => 1, token => 1)),  'LF001', "$first: a stale one");
	is(outcome(merge(first => $first, rows => 1, token => 10)), '00000', "$first: a higher one");
	is( outcome(merge(first => $first, rows => 1, token => 9)),
		$version >= 170_000 ? '00000' : 'LF002',
		"$first: an equal one passes only if that is certain");
	is(outcome(merge(first => $first, rows => '1,2', token => 9, set => 'fence_token = 9')),
		'00000', "$first: as it is if all clauses assign it");
}

if ($version >= 170_000) {
	my $by_source = q{
		MERGE INTO t USING (VALUES (1)) s (id) ON t.id = s.id
		WHEN MATCHED THEN UPDATE SET fence_token = 9
		WHEN NOT MATCHED BY SOURCE THEN UPDATE SET};

	check_merge('in WITH', sub { "WITH m AS ($_[0] RETURNING 1) SELECT" });
	check_merge('through a view', \&as_it_is, table => 'plain_view');
	is(outcome("$by_source body = 'new'"),    'LF002', 'NOT MATCHED BY SOURCE without a token');
	is(outcome("$by_source fence_token = 9"), '00000', 'and with one');
}

my @plans = ('RESET ALL', 'SET enable_hashjoin = off', 'SET enable_hashjoin = off; SET enable_nestloop = off');
sql($node, 'CREATE INDEX ON t (id, fence_token); CREATE TABLE source AS SELECT id, fence_token FROM t');
for my $plan (@plans) {
	my $update = "$plan; SET enable_seqscan = off; UPDATE t SET fence_token = o.fence_token FROM";

	is(outcome("$update t o WHERE o.id = 3 - t.id"),  'LF002', "$plan: a copy from another row is no token");
	is(outcome("$update source o WHERE o.id = t.id"), '00000', "$plan: one from another table is");
}

for my $rows (
	'SELECT * FROM source WHERE id = 1 UNION ALL SELECT id, fence_token FROM %s WHERE id = 2',
	'SELECT id, fence_token FROM %s EXCEPT SELECT id, fence_token FROM t WHERE id = 1',
	'WITH w AS MATERIALIZED (SELECT * FROM %s) SELECT id, fence_token FROM w')
{
	for my $case ([ 't', 'LF002' ], [ 'source', '00000' ]) {
		my ($table, $expected) = @{$case};
		my $query = sprintf $rows, $table;
		my $copy  = 'SET fence_token = o.fence_token';

		is(outcome("UPDATE t $copy FROM ($query) o WHERE o.id = t.id"), $expected, "UPDATE from $query");
		is(outcome("MERGE INTO t USING ($query) o ON o.id = t.id WHEN MATCHED THEN UPDATE $copy"),
			$expected, "MERGE from $query");
	}
}
is( outcome(
		q{WITH new AS (INSERT INTO t VALUES (3, 1, 'new', 9) RETURNING fence_token)
		  UPDATE t SET fence_token = new.fence_token FROM new}),
	'00000',
	'a token that the statement has just written is its own');
is(outcome('UPDATE t SET fence_token = fence_token'), 'LF002', q{a copy of the row's own is no token});
is(outcome(q{WITH a AS (UPDATE t SET fence_token = 9 WHERE id = 1) UPDATE t SET body = 'new' WHERE id = 2}),
	'LF002', q{one part of a statement does not get another's token});

sql(
	$node, q{
	CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$
	BEGIN
		NEW.body := 'touched';
		NEW.fence_token := coalesce(NEW.fence_token, OLD.fence_token);
		RETURN NEW;
	END$$;
	CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION touch()});
check_merge('after another trigger', \&as_it_is);
is(outcome(q{UPDATE t SET body = 'new'}), 'LF002', 'a token that a trigger copies is not assigned');

# The row changes while the MERGE waits for it, so another clause takes it.
fresh_table(q{});
for my $case ([ q{=}, 'LF002' ], [ q{<>}, '00000' ]) {
	my ($operator, $expected) = @{$case};

	sql($node, q{UPDATE t SET body = 'old', fence_token = 9});
	my $other  = open_transaction($node, q{UPDATE t SET body = 'changed', fence_token = 9});
	my $merger = session($node)->start(merge(first => "t.body $operator 'old'", rows => 1, token => 9));
	wait_until_blocked($node, $merger);
	$other->run('COMMIT');
	is($merger->sqlstate, $expected, "after a wait, the clause that runs is what counts ($operator)");
}

fresh_table(q{}, 'partitioned');
sql($node, q{SELECT lockfence.require_token('t', false), lockfence.raise_fence('t', 20)});
is(outcome(merge(rows => 2, token => 1)),               '00000', 'optional: a clause with no token passes');
is(outcome(merge(rows => 2, token => 1, set => $move)), '00000', 'optional: also if its row moves');
is(sql($node, 'SELECT statements FROM lockfence.unfenced_writes'), 2, 'optional: and is counted');
is(outcome(merge(rows => 1, token => 9)), 'LF001', q{optional: a stale token that equals the row's does not});
is( outcome(merge(first => 't.id = 1 + 0 * random()', rows => 1, token => 9)),
	$version >= 170_000 ? 'LF001' : 'LF002',
	'optional: nor when its clause is hidden');

sql(
	$node, q{
	CREATE TABLE parent (id int, token bigint, PRIMARY KEY (id, token));
	CREATE TABLE child (id int, fence_token bigint, FOREIGN KEY (id, fence_token) REFERENCES parent ON UPDATE CASCADE);
	INSERT INTO parent VALUES (1, 9);
	INSERT INTO child VALUES (1, 9);
	SELECT lockfence.protect('child')});
is(outcome('UPDATE parent SET id = 2'),     'LF002', 'a cascade does not inherit a token that is part of its key');
is(outcome('UPDATE parent SET token = 1'),  'LF001', 'a stale one that it brings is refused');
is(outcome('UPDATE parent SET token = 10'), '00000', 'and a higher one passes');

done_testing();
