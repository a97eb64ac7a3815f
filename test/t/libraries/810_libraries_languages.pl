# The client libraries: what only one language can get wrong, tested in that language.

use strict;
use warnings;

use IPC::Run        ();
use Lockfence::Test qw(new_node sql);
use Test::More;

my $node = new_node('main', conf => "lockfence.evict_after = -1\n");
sql($node, q{CREATE ROLE guarded LOGIN SUPERUSER PASSWORD 'secret'});
unlink $node->data_dir . '/pg_hba.conf';
$node->append_conf('pg_hba.conf', "local all guarded scram-sha-256\nlocal all all trust");
$node->reload;

local @ENV{qw(PGHOST PGPORT PGDATABASE PGUSER PYTHONPATH)} =
	($node->host, $node->port, 'postgres', sql($node, 'SELECT current_user'), 'clients/python');

sub passes {
	my ($language, $summary, @command) = @_;
	my $has_passed = IPC::Run::run(\@command, \undef, '>&', \my $output);

	return ok($has_passed && $output =~ $summary, "the cases for $language pass") || diag($output);
}

passes('Python', qr/\A[.]+\n-+\nRan \d+ tests .*\n\nOK\n\z/,
	$ENV{LOCKFENCE_PYTHON} || '/usr/bin/python3', 'test/libraries/python_cases.py');
passes('Node.js', qr/ pass [1-9]/, qw(node test/libraries/node_cases.mjs));

done_testing();
