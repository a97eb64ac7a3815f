# The rows for the client libraries, in the form that Bench::Rows describes.  Their load drivers are
# in test/bench/libraries.
package Bench::Libraries;

use strict;
use warnings;

use Bench::Tools qw($HOME);
use Cwd          qw(abs_path);

my $TASKS = 200;
my $POOL  = 10;

sub row {
	my ($name, $title, @command) = @_;
	return {
		name   => $name,
		title  => "$title, $TASKS tasks, own locks (cycles)",
		load   => { tasks => $TASKS, command => \@command },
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
		'PYTHONPATH=' . abs_path("$HOME/../../clients/python"),
		$ENV{LOCKFENCE_PYTHON} // '/usr/bin/python3',
		"$HOME/libraries/load.py"
	);
	return (
		row('threads', 'Python threads', @python, 'threads'),
		row('asyncio', 'Python asyncio', @python, 'asyncio'),
		row('node',    'Node.js',        'node',  "$HOME/libraries/load.mjs"),
	);
}

1;
