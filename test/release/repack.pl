# The real pg_repack loses nothing: it leaves the extension's tables alone, and a protected table
# keeps its fence.  Run by `make test-repack`.
use strict;
use warnings;

use IPC::Run        ();
use Lockfence::Test qw(:all);
use Test::More;

my $node = new_node('main');
sql(
	$node, q{
	CREATE EXTENSION pg_repack;
	CREATE TABLE plain (id int PRIMARY KEY);
	CREATE TABLE keyed (id int PRIMARY KEY, fence_token bigint);
	CREATE TABLE whole (id int PRIMARY KEY, fence_token bigint);
	SELECT lockfence.protect('keyed', per => 'id'), lockfence.protect('whole');
	SELECT lockfence.set_policy('printer/', max_ttl => '1 minute')});

my $worker = session($node);
my $jobs   = 0;

# Leaves a run record, a new key's mark, a higher mark on the whole table, and a row in each table.
sub run_job {
	$jobs++;
	my $token = $worker->run("SELECT token FROM lockfence.acquire_once('job', '$jobs', 'me', '10 minutes')");

	$worker->run(
		qq{BEGIN;
		SELECT lockfence.complete('job', '$jobs', $token);
		INSERT INTO keyed VALUES ($jobs, $token);
		INSERT INTO whole VALUES ($jobs, $token);
		COMMIT});
	return $worker->run("SELECT lockfence.release('job', $token)");
}

sub start_repack {
	my (@options) = @_;
	my %repack = (output => q{});

	$repack{run} =
	  IPC::Run::start([ 'pg_repack', '-h', $node->host, '-p', $node->port, qw(-d postgres), @options ],
		\undef, '>&', \$repack{output});
	return \%repack;
}

# Runs jobs until pg_repack has ended.  Returns whether it succeeded, and what it printed.
sub finish_under_load {
	my ($repack) = @_;

	wait_until('pg_repack ends', sub { run_job() for 1 .. 5; $repack->{run}->pump_nb; !$repack->{run}->pumpable });
	return ($repack->{run}->finish ? 1 : 0, $repack->{output});
}

sub files_of {
	my ($schema) = @_;
	return split /\n/, sql(
		$node, qq{
		SELECT relfilenode FROM pg_class
		WHERE relnamespace = '$schema'::regnamespace AND relkind = 'r' ORDER BY relname});
}

sub check_nothing_lost {
	my ($name) = @_;

	is( sql(
			$node, q{
			SET enable_seqscan = off;
			SELECT (SELECT count(*) FROM lockfence.completed_runs WHERE name = 'job'),
			       (SELECT count(*) FROM whole),
			       (SELECT count(*) FROM keyed JOIN lockfence.marks
			        ON table_name = 'keyed'::regclass AND key = id::text AND token = fence_token),
			       (SELECT token = (SELECT max(fence_token) FROM whole) FROM lockfence.marks
			        WHERE table_name = 'whole'::regclass)}),
		"$jobs|$jobs|$jobs|t",
		"$name: every run record, row and mark is there");
	is(sqlstate($node, "UPDATE $_ SET fence_token = 1 WHERE id = $jobs"), 'LF001', "$name: $_ is still fenced")
	  for qw(keyed whole);
	is( sql(
			$node, q{
			SELECT count(*) FROM pg_class
			WHERE (relnamespace = 'repack'::regnamespace AND relkind <> 'v') OR relname ~ '^index_\d+$'}),
		0,
		"$name: nothing is left behind");
	return;
}

run_job() for 1 .. 3;
my @our_files   = files_of('lockfence');
my %their_files = map { $_ => 1 } files_of('public');

my ($succeeded, $output) = finish_under_load(start_repack());
ok($succeeded, 'pg_repack of the whole database succeeds') or diag $output;
is_deeply([ files_of('lockfence') ], \@our_files, q{it skips the extension's tables});
is_deeply([ grep { $their_files{$_} } files_of('public') ], [], 'and repacks all others');
check_nothing_lost('whole database');

# pg_repack waits for older transactions between its copy and its swap, so these jobs fall in between.
for my $table (qw(keyed whole)) {
	my $older = session($node);

	$older->run('BEGIN; SELECT');
	my $repack = start_repack("--table=$table");
	wait_for_sql($node, "SELECT to_regclass('repack.table_' || '$table'::regclass::oid) IS NOT NULL");
	run_job() for 1 .. 3;
	is(sqlstate($node, "UPDATE $table SET fence_token = 1 WHERE id = $jobs"),
		'LF001', "$table is fenced during its repack");
	$older->run('COMMIT');
	($succeeded, $output) = finish_under_load($repack);
	ok($succeeded, "the repack of $table succeeds") or diag $output;
	check_nothing_lost("repack of $table");
}

($succeeded, $output) =
  finish_under_load(start_repack(qw(--only-indexes -t lockfence.fence_marks -t lockfence.completed_runs)));
ok($succeeded, q{the indexes of the extension's tables can be repacked}) or diag $output;
check_nothing_lost('only indexes');

# pg_repack's warning advises this.
sql($node, 'DROP TRIGGER repack_trigger ON lockfence.completed_runs');
($succeeded, $output) = finish_under_load(start_repack());
ok(!$succeeded, 'without the trigger that makes it skip a table, pg_repack fails');
like($output, qr/cannot create trigger.*--exclude-extension=lockfence/s, 'and is told what to do');
is_deeply([ files_of('lockfence') ], \@our_files, q{the extension's tables are untouched});
check_nothing_lost('refused');

($succeeded, $output) = finish_under_load(start_repack('--exclude-extension=lockfence'));
ok($succeeded, 'the hint works') or diag $output;
unlike($output, qr/lockfence/, q{and spares the extension's tables their brief lock});

done_testing();
