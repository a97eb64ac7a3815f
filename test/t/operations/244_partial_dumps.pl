# After the restore of a dump that leaves lockfence's tables out, status names
# the cause and the cure. It finds no fault with what merely looks similar.

use strict;
use warnings;

use IPC::Run          ();
use Lockfence::Client qw(lockfence use_node);
use Lockfence::Test   qw(new_node session sql sqlstate);
use Test::More;

my $node = new_node('server');
use_node($node);

my $WRITE   = q{INSERT INTO report VALUES (1, lockfence.acquire(gen_random_uuid()::text, 'h'))};
my $FAILING = q{SELECT string_agg(item, ' ') FROM lockfence.health WHERE NOT ok AND item <> 'fsync'};

sql($node, <<~'SQL');
	CREATE ROLE monitor LOGIN;
	CREATE TABLE report (id int, fence_token bigint);
	CREATE TABLE parted (id int, fence_token bigint) PARTITION BY LIST (id);
	CREATE TABLE part PARTITION OF parted DEFAULT;
	SELECT lockfence.protect('report'), lockfence.protect('parted', per => 'id'), lockfence.advance_tokens(100);
	INSERT INTO report SELECT generate_series(1, 10000), 1;
	INSERT INTO report VALUES (0, 99);
	INSERT INTO parted VALUES (1, 98);
	SQL

# Restores as psql does by default, through any errors.
sub restore {
	my ($database, $preparation, @options) = @_;
	sql($node, "CREATE DATABASE $database");
	sql($node, $preparation, db => $database);
	IPC::Run::run([ 'pg_dump', @options ], q{|}, [ qw(psql -Xq -d), $database ], '>&', \my $output);
	return $database;
}

# What a role without rights on the tables sees.
sub status_of {
	my ($database) = @_;
	sql($node, 'GRANT USAGE ON SCHEMA lockfence TO monitor', db => $database);
	return lockfence(qw(status -d), "dbname=$database user=monitor")->out;
}

for my $case (
	[ excluded => q{},                          '-T',                   'lockfence.*' ],
	[ emptied  => q{},                          '--exclude-table-data', 'lockfence.*' ],
	[ without  => 'CREATE EXTENSION lockfence', qw(-N lockfence) ],
	[ chosen   => 'CREATE EXTENSION lockfence', qw(--schema public) ],
	[ tables   => 'CREATE EXTENSION lockfence', qw(--table report --table part*) ],
	)
{
	subtest "the counter is lost: @{$case}[2 .. $#{$case}]" => sub {
		my $db = restore(@{$case});
		is(sqlstate($node, $WRITE, db => $db), 'LF001', 'a new token is refused');
		like(
			status_of($db),
			qr/^tokens +NO .*: parted, report[.] The database was restored.*-T .*advance_tokens/m,
			'status says why'
		);
		sql($node, 'SELECT lockfence.advance_tokens(99)', db => $db);
		is(sql($node, "$FAILING; $WRITE", db => $db), q{}, 'the cure works');
	};
}

for my $case ([ bare_without => q{}, qw(-N lockfence) ], [ bare_chosen => q{}, qw(--schema public) ]) {
	subtest "the fences are lost: @{$case}[2, 3]" => sub {
		my $db = restore(@{$case});
		like(
			lockfence(qw(status -d), $db)->err,
			qr/CREATE EXTENSION.*column fence_token and no fence.*-N lockfence.*protect/s,
			'status warns that the extension is not all that is missing'
		);
		sql($node, 'CREATE EXTENSION lockfence', db => $db);
		like(status_of($db), qr/^fences .*no fence: parted, report[.] .*--schema.*protect/m, 'and then names the tables');
		like(status_of($db), qr/^tokens +NO .*above the counter.*: parted, report[.] .*advance_tokens/m, 'which are not ok');
		sql($node, q{SELECT lockfence.protect('report'), lockfence.protect('parted')}, db => $db);
		like(status_of($db), qr/^tokens .*: parted, report[.] .*advance_tokens/m, 'and then the counter');
	};
}

subtest 'tables without a fence are ok once the counter has passed them' => sub {
	my $db = restore(advanced => q{}, qw(--schema public));
	sql($node, 'CREATE EXTENSION lockfence', db => $db);
	is(sql($node, $FAILING, db => $db), 'tokens', 'not before');

	my $locker = session($node, db => $db);
	$locker->run('BEGIN; LOCK parted');
	is(sql($node, $FAILING, db => $db), 'tokens', 'health waits for none of them');
	$locker->run('COMMIT');
	sql($node, 'SELECT lockfence.advance_tokens(99)', db => $db);
	is(sql($node, $FAILING, db => $db), q{}, 'but after');
};

subtest 'chosen schemas, as documented' => sub {
	my $db = restore(whole => q{}, qw(--schema public --schema lockfence --extension lockfence));
	is(sql($node, "$FAILING; $WRITE", db => $db), q{}, 'tokens go on');
	is(sqlstate($node, 'INSERT INTO report VALUES (1, 98)', db => $db), 'LF001', 'and so does the fence');
};

subtest 'a table that names its lock' => sub {
	my $db = restore(tied => q{}, qw(-T lockfence.*));
	sql($node, q{DROP TABLE parted; SELECT lockfence.protect('report', lock => 'job')}, db => $db);
	is(sql($node, $FAILING, db => $db), 'tokens', 'is not cured by new marks');
};

subtest 'sound databases' => sub {
	is(sql($node, $FAILING, db => restore(empty => q{}, '--schema-only')), q{}, 'a schema without data');
	sql($node, <<~'SQL');
		CREATE TABLE copy AS TABLE report;
		INSERT INTO report VALUES (1, 1000000);
		CREATE TABLE by_hand AS TABLE report;
		CREATE TRIGGER zz BEFORE INSERT OR UPDATE OR DELETE ON by_hand
		    FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token');
		CREATE TRIGGER zz_statement BEFORE UPDATE OR DELETE OR TRUNCATE ON by_hand
		    FOR EACH STATEMENT EXECUTE FUNCTION lockfence.fence();
		SQL
	is(sql($node, $FAILING), q{}, 'tokens from elsewhere, and a copy without a fence');
	is(sql($node, q{SELECT lockfence.sample_token('copy'::regclass), lockfence.sample_token(0)}),
		'0|0', 'only a fence shows its tokens');

	is(sql($node, "BEGIN; $FAILING; SELECT pg_stat_get_xact_blocks_fetched('report'::regclass)") =~ s/\n//r,
		0, 'health reads no row of a table that has marks');

	my $locker = session($node);
	$locker->run('BEGIN; LOCK by_hand');
	is(sql($node, $FAILING), q{}, 'health waits for no table');
	$locker->run('COMMIT');
};

subtest "the schema, dumped by the database's owner" => sub {
	sql($node, 'CREATE ROLE owner LOGIN; CREATE DATABASE owned OWNER owner');
	sql($node, <<~'SQL', db => 'owned');
		CREATE EXTENSION lockfence;
		GRANT USAGE ON SCHEMA lockfence TO owner;
		SET ROLE owner;
		CREATE TABLE report (id int, fence_token bigint);
		SELECT lockfence.protect('report');
		SQL
	my $db = restore(owners => q{}, qw(--schema-only --username owner owned));
	is(sql($node, 'SELECT table_name, enforced FROM lockfence.fences', db => $db), 'report|t', 'has the fence');
};

done_testing();
