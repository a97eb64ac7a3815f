# The benchmark reports a side that hangs or dies as failed, and measures the others.
use strict;
use warnings;

use lib 'test/bench/lib';

use Bench::Deadline qw(attempt failures);
use Bench::Postgres;
use Bench::Ratios;
use Bench::Report;
use Bench::Tools    qw(read_file);
use File::Temp      qw(tempfile);
use Lockfence::Wait qw(wait_until $PATIENCE);
use Test::More;

my ($file, $path) = tempfile();

# A side whose load driver is a script.  It does that before each of its answers.
sub side {
	my ($title, $action) = @_;
	my $script = "echo; while read -r seconds; do $action; echo 100 1 0.001 0.002 0.003; done";
	return { name => 'lockfence', title => $title, load => { command => [ 'sh', '-c', $script ] } };
}

# The frozen driver rings the alarm itself, so that the others need not beat a short deadline.
my @rows = (
	{
		name  => 'first',
		sides => [
			side('sound',  'true'),
			side('frozen', "echo \$\$ >$path.pid; kill -ALRM \$PPID; kill -STOP \$\$"),
			side('dead',   'exit 1'),
			side('last',   'true'),
		],
	},
	{ name => 'second', sides => [ side('dead', 'exit 1'), side('sound', "cp $path $path.early") ] },
);
my %options = (
	rows     => { first     => 1, second => 1 },
	sides    => { lockfence => 1 },
	nodes    => { 1         => 1 },
	set      => ['shared_buffers = 16MB'],
	rounds   => 2,
	seconds  => 1,
	patience => $PATIENCE,
);

open $file, '>>', $path or die "$path: $!";
Bench::Ratios::run(Bench::Report->new($file, q{}),
	'Table', \%options, map { +{ %{$_}, title => $_->{name}, load => {} } } @rows);

my @lines = grep { /^[|][ ]/ && !/Work/ } split /\n/, read_file($path);
is(join("\n", @lines, q{}), <<~'TABLE', 'only the sides that hang or die have failed');
	| first | sound | 100 | 2.00 |  |
	|  | frozen | failed |  |  |
	|  | dead | failed |  |  |
	|  | last | 100 | 2.00 | 1.00× (1.00–1.00) |
	| second | dead | failed |  |  |
	|  | sound | 100 | 2.00 |  |
	TABLE
is(scalar failures(), 3, 'each failure counts once');
like(read_file($path),         qr/^-[ ]first[ ]on[ ]1,[ ]frozen:[ ]not[ ]done[ ]in/m, 'the report says why');
like(read_file("$path.early"), qr/frozen[ ][|][ ]failed/, 'a row is saved before the next one runs');
ok(!kill(0, 0 + read_file("$path.pid")), 'the frozen driver is gone');

my $postgres = Bench::Postgres->start(nodes => 1, set => $options{set});
my $backend  = $postgres->sql('SELECT pg_backend_pid()');

kill 'STOP', $backend;
is(attempt('a statement', 0.1, sub { $postgres->sql('SELECT 1') }), undef, 'a wait inside libpq has a deadline');
kill 'CONT', $backend;
is($postgres->sql('SELECT 1'), 1, 'the server can be used afterwards');

my ($postmaster) = read_file($postgres->host . '/primary/postmaster.pid') =~ /(\d+)/;
kill 'STOP', $postmaster;
undef $postgres;
ok(wait_until('the server ends', sub { !-e "/proc/$postmaster/cwd" }), 'a frozen server ends with its object');

done_testing();
