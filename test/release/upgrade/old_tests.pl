# 1.0.0's own tests pass: its SQL suite on this library, before and after the update; and those of
# its program, with either program on the other's server.
use strict;
use warnings;

use File::Basename     qw(basename dirname);
use File::Path         qw(make_path);
use Lockfence::Release qw(build_release install_release);
use Lockfence::Test    qw(new_node sql);
use Lockfence::Upgrade qw(update_extension versions $VERSION_NOW);
use PostgreSQL::Test::Utils;
use Test::More;

my $source = build_release('1.0.0');

# Every way in which 1.0.0's expected output may differ: [ test, its text, the text now ].
my @CHANGED = ();
my @CHANGED_BY_UPDATE = ([ 'catalog', '1.0.0|lockfence|f', "$VERSION_NOW|lockfence|f" ]);

my @PROGRAM_TESTS = qw(402_client_run 403_client_lease 406_client_views 501_http_locks);

# The lines of the expected text that the result lacks, and unless those are allowed, the lines that it adds.
sub differences {
	my ($test, $results, $changes, $may_add) = @_;
	my $expected = slurp_file("$source/expected/$test.out");

	for my $change (grep { $_->[0] eq $test } @{$changes}) {
		my (undef, $then, $now) = @{$change};
		$expected =~ s/\Q$then\E/$now/ or die "$test.out does not have: $then\n";
	}
	append_to_file("$results/$test.expected", $expected);
	my ($diff, $trouble) = run_command([ 'diff', "$results/$test.expected", "$results/$test.out" ]);
	return $trouble . join "\n", grep { /^</ || /^>/ && !$may_add } split /\n/, $diff;
}

sub check_sql_suite {
	my ($node, $database, @changes) = @_;
	my $output    = PostgreSQL::Test::Utils::tempdir();
	my $isolation = dirname($ENV{PG_REGRESS}) . '/../isolation/pg_isolation_regress';
	my %inputs    = ($ENV{PG_REGRESS} => "$source/sql/*.sql", $isolation => "$source/test/specs/*.spec");

	symlink "$source/$_", "$output/" . basename($_) for qw(sql expected test/specs);
	for my $driver (sort keys %inputs) {
		my @tests = map { basename($_) =~ s/[.]\w+$//r } glob $inputs{$driver};
		run_log(
			[
				$driver, '--use-existing', "--dbname=$database", "--inputdir=$output", "--outputdir=$output",
				'--bindir' => $node->config_data('--bindir'),
				'--host'   => $node->host,
				'--port'   => $node->port,
				@tests
			]
		);
		is(differences($_, "$output/results", \@changes, $_ eq 'catalog'), q{}, $_) for @tests;
	}
	return;
}

sub check_program {
	my $scratch = PostgreSQL::Test::Utils::tempdir();
	local @ENV{qw(TESTDIR TESTDATADIR TESTLOGDIR JOBS)} = ($scratch, "$scratch/tmp_check", "$scratch/tmp_check/log", 4);
	local $ENV{PERL5LIB} = $ENV{PERL5LIB} =~ s{^[^:]*}{$source/test/lib}r;

	make_path($ENV{TESTLOGDIR});
	my ($report) = run_command([ 'env', '--chdir', $source, 'test/scripts/run-tests', map { "test/t/$_.pl" } @PROGRAM_TESTS ]);
	like($report, qr/^ok +$_ /m, $_) for @PROGRAM_TESTS;
	note $report;
	return;
}

is(slurp_file('sql/lockfence--1.0.0.sql'), slurp_file("$source/lockfence--1.0.0.sql"), "1.0.0's script is as it was released");

install_release('1.0.0');
my $node = new_node('main', init => { extra => [qw(--encoding=UTF8 --no-locale)] });
sql($node, 'CREATE DATABASE updated TEMPLATE postgres');
install_release('current');
$node->restart;
update_extension($node, 'updated');
is(versions($node, 'postgres'), "$VERSION_NOW 1.0.0", 'one database is not updated');

subtest 'the SQL suite before the update', \&check_sql_suite, $node, 'postgres', @CHANGED;
subtest 'the SQL suite after it', \&check_sql_suite, $node, 'updated', @CHANGED, @CHANGED_BY_UPDATE;
$node->stop;

install_release('1.0.0', parts => ['program']);
subtest 'the old program after the update' => \&check_program;

install_release('1.0.0', parts => ['scripts']);
subtest 'the old program before it' => \&check_program;

install_release('1.0.0');
install_release('current', parts => ['program']);
subtest 'the new program on 1.0.0' => \&check_program;

done_testing();
