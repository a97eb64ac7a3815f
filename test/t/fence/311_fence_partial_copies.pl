# Marks in a copy that has only some of the database: a partial dump, or a subscriber.

use strict;
use warnings FATAL => 'all';

use Lockfence::Test qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = new_node('main', conf => "wal_level = logical\n");
my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';

my $tables = q{
	CREATE TABLE whole (id int PRIMARY KEY, fence_token bigint);
	CREATE TABLE keyed (LIKE whole INCLUDING ALL);
	CREATE TABLE tied (LIKE whole INCLUDING ALL);
	SELECT lockfence.protect('whole'), lockfence.protect('keyed', per => 'id'),
		lockfence.protect('tied', lock => 'job');};
my $acquire = q{SELECT lockfence.force_release('job') \gset
	SELECT lockfence.acquire('job', 'a', '1 hour')};

sql($node, "$tables SELECT lockfence.advance_tokens(50)");
my $stored = sql($node, $acquire);
sql($node, "INSERT INTO $_ VALUES (1, $stored)") for qw(whole keyed tied);

subtest 'a write with the token of another lock' => sub {
	my $other = sql($node, q{SELECT lockfence.acquire('other', 'a')});
	my $error = attempt($node, "BEGIN; UPDATE whole SET fence_token = $other;
		UPDATE whole SET fence_token = $stored");

	like($error->{hint}, qr/passed to another holder.*another lock's.*reset_fence/, 'both causes');
	unlike($error->{hint}, qr/restored/, 'and no word of a restore');
};

my %flags = (
	no_tables   => [ '-T',       'lockfence.*' ],
	no_schema   => [ '-N',       'lockfence' ],
	only_public => [ '--schema', 'public' ]);
for my $copy (sort keys %flags) {
	subtest "pg_dump @{ $flags{$copy} }" => sub {
		my @in_copy = (db => $copy);

		sql($node, "CREATE DATABASE $copy");
		sql($node, 'DROP SCHEMA public; CREATE EXTENSION lockfence', @in_copy) if $copy eq 'only_public';
		sql($node, 'CREATE EXTENSION lockfence', @in_copy) if $copy eq 'no_schema';
		system_or_bail('pg_dump', '-Fc', @{ $flags{$copy} }, '-f', $dump, $node->connstr('postgres'));
		system_or_bail(qw(pg_restore --exit-on-error -d), $node->connstr($copy), $dump);

		my $token = sql($node, $acquire, @in_copy);
		cmp_ok($token, '<', $stored, 'tokens have started again');
		for my $table (qw(whole keyed tied)) {
			my $error = attempt($node, "UPDATE $table SET fence_token = $token", @in_copy);

			is($error->{state}, 'LF001', "$table: the write is refused");
			like($error->{err}, qr/WARNING: +55000: marks of .*"$table" are missing/, 'with a warning');
			like($error->{err}, qr/DETAIL:.*marks were missing/,       'the cause');
			like($error->{err}, qr/HINT:.*restored.*advance_tokens/, 'and the cure');
		}

		sql($node, q{SELECT lockfence.protect('whole')}, @in_copy);
		like(
			attempt($node, "UPDATE whole SET fence_token = $token", @in_copy)->{err},
			qr/issued no token that high.*\nHINT:.*restored.*advance_tokens/,
			'the counter tells even once the marks are back');

		sql($node, 'SELECT lockfence.advance_tokens(1000)', @in_copy);
		$token = sql($node, $acquire, @in_copy);
		is(sqlstate($node, "UPDATE $_ SET fence_token = $token", @in_copy), '00000', "$_: cured")
			for qw(whole keyed tied);
	};
}

subtest 'no mark stalls a subscription to all tables' => sub {
	my $subscriber = new_node('subscriber');
	my @in_feed    = (db => 'feed');
	my $marks      = 'SELECT * FROM lockfence.marks ORDER BY table_name::text, key';

	# An unlogged table is not published, but its marks are.
	sql($node, 'CREATE DATABASE feed');
	sql(
		$node, qq{
		CREATE EXTENSION lockfence; $tables
		CREATE SCHEMA only_here;
		CREATE UNLOGGED TABLE only_here.a (LIKE whole);
		CREATE UNLOGGED TABLE only_here.b (LIKE whole);
		SELECT lockfence.protect('only_here.a'), lockfence.protect('only_here.b', per => 'id');
		INSERT INTO keyed VALUES (1, 5), (2, 5);
		CREATE PUBLICATION everything FOR ALL TABLES}, @in_feed);
	sql($subscriber, "$tables SELECT lockfence.raise_fence('keyed', 9, '1'),
		lockfence.raise_fence('keyed', 2, '3')");
	my $publisher = $node->connstr('feed') =~ s/'/''/gr;
	sql($subscriber, "CREATE SUBSCRIPTION s CONNECTION '$publisher' PUBLICATION everything");
	wait_for_sql($subscriber, q{SELECT bool_and(srsubstate IN ('r', 's')) FROM pg_subscription_rel});
	is(sql($subscriber, $marks), "keyed|1|9\nkeyed|2|5\nkeyed|3|2", 'the first copy merges them');

	sql(
		$node, q{
		INSERT INTO keyed VALUES (3, 6);
		INSERT INTO only_here.a VALUES (1, 7);
		INSERT INTO only_here.b VALUES (1, 7), (1, 8);
		ALTER TABLE only_here.a RENAME TO "odd.name";
		SELECT lockfence.reset_fence('only_here.b', 3), lockfence.protect('only_here.b');
		DROP SCHEMA only_here CASCADE;
		SELECT lockfence.unprotect('whole'), lockfence.protect('whole');
		INSERT INTO whole VALUES (1, 11)}, @in_feed);
	wait_for_sql($subscriber, 'SELECT fence_token FROM whole', 11);
	is(sql($subscriber, $marks), "keyed|1|9\nkeyed|2|5\nkeyed|3|6\nwhole||11", 'and so do changes');
	is(sql($subscriber, 'SELECT apply_error_count + sync_error_count FROM pg_stat_subscription_stats'),
		0, 'with no error');
	sql($subscriber, 'DROP SUBSCRIPTION s');
};

done_testing();
