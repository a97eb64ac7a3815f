# The rows for the client libraries, in the form that Bench::Rows describes.  Their load drivers are
# in test/bench/libraries.
package Bench::Libraries;

use strict;
use warnings;

use Cwd     qw(abs_path);
use FindBin qw($RealBin);

my $TASKS = 200;
my $POOL  = 10;

# So many seconds may pass before a driver answers, beyond the length of its measurement.
my $PATIENCE = 60;

sub row {
	my ($name, $title, @command) = @_;
	my %driver = (command => \@command, patience => $PATIENCE);
	return {
		name   => $name,
		title  => "$title, $TASKS tasks, own locks (cycles)",
		load   => { tasks => $TASKS, %driver },
		length => 3,
		sides  => [
			{ name => 'lockfence', title => 'the library',                  load => {} },
			{ name => 'sql',       title => "SQL calls on a pool of $POOL", load => { pool => $POOL } },
		],
	};
}

sub rows {
	my @python = (
		'env',
		'PYTHONPATH=' . abs_path("$RealBin/../../clients/python"),
		$ENV{LOCKFENCE_PYTHON} // '/usr/bin/python3',
		"$RealBin/libraries/load.py"
	);
	return (
		row('threads', 'Python threads', @python, 'threads'),
		row('asyncio', 'Python asyncio', @python, 'asyncio'),
		row('node',    'Node.js',        'node',  "$RealBin/libraries/load.mjs"),
	);
}

1;
