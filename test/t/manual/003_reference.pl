# Runs the SQL examples of the reference, as a reader would paste them into psql.
use strict;
use warnings FATAL => 'all';

use Lockfence::Test qw(:all);
use Test::More;

my $node = new_node('reference');

my $reference = join "\n", doc_blocks('docs/sql-reference.md', 'sql');
my $out = $node->safe_psql('postgres', $reference);
like($out, qr/^reindex[|]worker-1[|]00:00:\S+\nt\nt$/m, 'a lock is listed, renewed and released');
like($out, qr/^t\nt\n(\d+)\n.*^\1[|]node-1$/ms, 'watch reports the token that wait_for got');
like($out, qr/^account-1[|]t\naccount-2[|]t$/m, 'a set is released');
like($out, qr/^shared[|]export-7[|]5$/m, 'a permit is listed');
like($out, qr/^t\ndone$/m, 'a run is done');
is(sql($node, q{SELECT enforced FROM lockfence.fences WHERE table_name = 'note'::regclass}),
	't', 'a fence is made by hand');
is(sql($node, q{SET ROLE operator; SELECT lockfence.force_release('nobody holds this')}),
	'f', 'the grants let an operator release by force');

done_testing();
