# The README's first examples do what they say.
use strict;
use warnings;

use Lockfence::Readme qw(check_first_example);
use Lockfence::Test   qw(doc_block new_node sql);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = new_node('main', extension => 0);

check_first_example($node, 'README.md');

sql($node, 'CREATE TABLE accounts AS SELECT 7 AS id, 2000 AS cents, NULL::bigint AS fence_token');
sql($node, q{SELECT lockfence.protect('accounts', lock => 'customer/7')});

my $program = doc_block('README.md', 'python') =~ s/"host=[^"]*"/sys.argv[1]/r;
local $ENV{PYTHONPATH} = 'clients/python';
command_ok(
	[
		qw(/usr/bin/python3 -P -c),
		"import lockfence, psycopg, sys\nconn = psycopg.connect(sys.argv[1])\n$program",
		$node->connstr('postgres')
	],
	'the Python example runs');
is(sql($node, 'SELECT cents FROM accounts'), 800, 'and commits under its lock');

done_testing();
