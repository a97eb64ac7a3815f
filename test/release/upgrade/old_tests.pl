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

my @PROGRAM_TESTS = qw(402_client_run 403_client_lease 406_client_views 501_http_locks);

# Replaces a text that stands once in one of 1.0.0's files.
sub make_exception {
	my ($file, $then, $now) = @_;
	my $text = slurp_file("$source/$file");

	($text =~ s/\Q$then\E/$now/g) == 1 or die "$file should have this once: $then\n";
	unlink "$source/$file";
	append_to_file("$source/$file", $text);
	return;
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
		is(differences($_, "$output/results"), q{}, $_) for @tests;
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

sub check_new_options {
	my ($node) = @_;
	my @options = ('--grace=1m', '--also=b', '--shared', '--max-holders=2', '--once=x', '--once-per=day');

	for my $arguments (['history'], map { [ 'run', $_, qw(a -- echo ran) ] } @options) {
		my ($command, @rest) = @{$arguments};
		command_checks_all([ build_release('current') . '/lockfence', $command, '-d', $node->connstr('postgres'), @rest ],
			69, [qr/\A\z/], [qr/\b1[.]1[.]0\b/], "@{$arguments} names the version that it needs");
	}
	return;
}

is(slurp_file('sql/lockfence--1.0.0.sql'), slurp_file("$source/lockfence--1.0.0.sql"), "1.0.0's script is as it was released");

install_release('1.0.0');
my $node = new_node('main', init => { extra => [qw(--encoding=UTF8 --no-locale)] });
subtest 'new options on 1.0.0', \&check_new_options, $node;
sql($node, 'CREATE DATABASE updated TEMPLATE postgres');
install_release('current');
$node->restart;
update_extension($node, 'updated');
is(versions($node, 'postgres'), "$VERSION_NOW 1.0.0", 'one database is not updated');

subtest 'new options before the update', \&check_new_options, $node;

# The hint for a stale token names a second cause.
make_exception(
	"expected/$_.out",
	'The lock has passed to another holder. Stop, and acquire it again.',
	'If the lock has passed to another holder, stop, and acquire it again. If it has not, a write brought '
	  . q{another lock's token or a bogus one, which the table's owner can undo with lockfence.reset_fence.}
) for qw(fence_keys fence_writes);
subtest 'the SQL suite before the update', \&check_sql_suite, $node, 'postgres';

# The version; and the owner of a database can now dump its schema.
make_exception('expected/catalog.out', '1.0.0|lockfence|f', "$VERSION_NOW|lockfence|f");
make_exception('expected/catalog.out', 'tokens|S|p|NULL|t', 'tokens|S|p|SELECT|t');
subtest 'the SQL suite after it', \&check_sql_suite, $node, 'updated';
$node->stop;

install_release('1.0.0', parts => ['program']);
subtest 'the old program after the update' => \&check_program;

install_release('1.0.0', parts => ['scripts']);
subtest 'the old program before it' => \&check_program;

# The objects of "list --json" and of GET have gained fields, and a number may come as a string.
make_exception('test/t/406_client_views.pl', 'sort keys %{$first}', 'sort grep { !/^(?:mode|max_holders|grace)$/ } keys %{$first}');
make_exception('test/t/501_http_locks.pl', @{$_})
	for [ 'is_deeply($lock,', 'delete $lock->{grants}; is_deeply($lock,' ],
	[ '1e300 "10" true', '1e300 true' ], [ '2678401 "1" {}', '2678401 {}' ], [ '1.5 "1")', '1.5)' ];
install_release('1.0.0');
install_release('current', parts => ['program']);
subtest 'the new program on 1.0.0' => \&check_program;

done_testing();
