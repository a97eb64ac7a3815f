# The releases' own tests pass on this version: their SQL suites after the update, and those of their
# programs with those programs.  This program refuses their servers.
use strict;
use warnings;

use File::Basename     qw(basename dirname);
use File::Path         qw(make_path);
use Lockfence::Release qw(build_release install_release releases);
use Lockfence::Test    qw(new_node sql);
use Lockfence::Upgrade qw(update_extension versions $VERSION_NOW);
use PostgreSQL::Test::Utils;
use Test::More;

my %PROGRAM_TESTS = (
	'1.0.0' => [qw(402_client_run 403_client_lease 406_client_views 501_http_locks)],
	'1.1.0' => [qw(client/402_client_run client/406_client_views client/423_run_kinds client/424_run_once
		http/501_http_locks http/509_http_kinds)],
);

# The tree of the release whose tests are running.
my $source;

# Replaces a text that stands once in one of the release's files.
sub make_exception {
	my ($file, $then, $now) = @_;
	my $text = slurp_file("$source/$file");

	($text =~ s/\Q$then\E/$now/g) == 1 or die "$file should have this once: $then\n";
	unlink "$source/$file";
	append_to_file("$source/$file", $text);
	return;
}

sub drop_subtest {
	my ($file, $name) = @_;
	my ($subtest) = slurp_file("$source/$file") =~ /^(subtest '\Q$name\E'.*?^};\n)/ms or die "$file has no subtest '$name'\n";
	return make_exception($file, $subtest, q{});
}

# The listing of the catalog may gain lines, and lose none.
sub differences {
	my ($test, $results) = @_;
	my ($diff, $trouble) = run_command([ 'diff', "$source/expected/$test.out", "$results/$test.out" ]);

	return $trouble . join "\n", grep { /^</ || /^>/ && $test ne 'catalog' } split /\n/, $diff;
}

sub check_sql_suite {
	my ($node, $database) = @_;
	my $output    = PostgreSQL::Test::Utils::tempdir();
	my $isolation = dirname($ENV{PG_REGRESS}) . '/../isolation/pg_isolation_regress';
	my %inputs    = ($ENV{PG_REGRESS} => "$source/sql/*.sql", $isolation => "$source/test/specs/*.spec");

	symlink "$source/$_", "$output/" . basename($_) for qw(sql expected test/specs);
	for my $driver (sort keys %inputs) {
		my @tests = map { basename($_) =~ s/[.]\w+$//r } grep { !/lockfence--/ } glob $inputs{$driver};
		run_log(
			[
				$driver, '--use-existing', "--dbname=$database", "--inputdir=$output", "--outputdir=$output",
				'--bindir' => $node->config_data('--bindir'),
				'--host'   => $node->host,
				'--port'   => $node->port,
				@tests
			]
		);
		is(differences($_, "$output/results"), q{}, $_) for @tests;
	}
	return;
}

sub check_program {
	my (@tests) = @_;
	my $scratch = PostgreSQL::Test::Utils::tempdir();
	local @ENV{qw(TESTDIR TESTDATADIR TESTLOGDIR JOBS)} = ($scratch, "$scratch/tmp_check", "$scratch/tmp_check/log", 4);
	local $ENV{PERL5LIB} = $ENV{PERL5LIB} =~ s{^[^:]*}{$source/test/lib}r;

	make_path($ENV{TESTLOGDIR});
	my ($report) = run_command([ 'env', '--chdir', $source, 'test/scripts/run-tests', map { "test/t/$_.pl" } @tests ]);
	like($report, qr/^ok +$_ /m, $_) for map { basename($_) } @tests;
	note $report;
	return;
}

sub check_new_program {
	my ($node, $release) = @_;
	my @program = build_release('current') . '/lockfence';
	my $refusal = qr/needs version \d+ .* has \Q$release\E\n.*ALTER EXTENSION lockfence UPDATE/;

	local $ENV{PGDATABASE} = 'postgres';
	local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);
	command_checks_all([ @program, @{$_} ], 69, [qr/\A\z/], [$refusal], "@{$_}") for ['list'], [qw(run a -- echo ran)];
	command_checks_all([ @program, 'status' ], 1, [ qr/^fsync /m, qr/^program .* has \Q$release\E/m ], [qr/\A\z/], 'status');
	return;
}

sub make_exceptions {
	my ($release) = @_;

	make_exception('expected/catalog.out', "$release|lockfence|f", "$VERSION_NOW|lockfence|f");

	# One setting is gone, and the default of another is now automatic.
	make_exception('expected/catalog.out', "lockfence.auto_shrink|standalone|NULL|sighup\n", q{});
	make_exception('expected/catalog.out', 'lockfence.min_standbys|0|', 'lockfence.min_standbys|-1|');

	if ($release eq '1.0.0') {

		# The hint for a stale token names a second cause.
		make_exception(
			"expected/$_.out",
			'The lock has passed to another holder. Stop, and acquire it again.',
			'If the lock has passed to another holder, stop, and acquire it again. If it has not, a write brought '
			  . q{another lock's token or a bogus one, which the table's owner can undo with lockfence.reset_fence.}
		) for qw(fence_keys fence_writes);

		# The owner of a database can now dump its schema.
		make_exception('expected/catalog.out', 'tokens|S|p|NULL|t', 'tokens|S|p|SELECT|t');
		return;
	}

	# This library serves no lock calls on the catalog of 1.0.0.
	drop_subtest('test/t/client/406_client_views.pl', 'a database that has 1.0.0');
	drop_subtest('test/t/client/423_run_kinds.pl',    'a database with 1.0.0');

	# A grace of under a second is refused.
	make_exception('test/t/http/509_http_kinds.pl', q{'0.25'}, q{'1.25'});
	return;
}

for my $release (releases()) {
	$source = build_release($release);
	make_exceptions($release);

	install_release($release);
	my $node = new_node("from_$release", init => { extra => [qw(--encoding=UTF8 --no-locale)] });
	subtest "this program on $release", \&check_new_program, $node, $release;

	install_release('current');
	$node->restart;
	update_extension($node, 'postgres');
	is(versions($node, 'postgres'), "$VERSION_NOW $VERSION_NOW", "$release is updated");
	subtest "the SQL suite of $release", \&check_sql_suite, $node, 'postgres';
	$node->stop;

	install_release($release, parts => ['program']);
	subtest "the program of $release", \&check_program, @{ $PROGRAM_TESTS{$release} };
}
install_release('current');

done_testing();
