# The examples of docs/protecting-tables.md, in order. Each fails only where its comment says so.
use strict;
use warnings;

use Lockfence::Test qw(:all);
use Test::More;

my $node     = new_node('main');
my @examples = doc_blocks('docs/protecting-tables.md', 'sql');

cmp_ok(scalar @examples, '>=', 9, 'the page has its examples');
my $script = join "\\warn next example\n", "\\set ON_ERROR_STOP off\n", @examples;
my (undef, @errors) = split /^next example$/m, attempt($node, $script)->{err}, -1;
for my $example (@examples) {
	my @promised = $example      =~ /-- ERROR (\w{5})/g;
	my @raised   = shift(@errors) =~ /ERROR:[ ]{2}(\w{5})/g;

	is_deeply(\@raised, \@promised, (split /\n/, $example)[0]);
}
is(sql($node, 'SELECT body, fence_token FROM report'), 'by D|4', 'the last rightful write stands');
is(sql($node, 'SELECT count(*) FILTER (WHERE enforced), count(*) FROM lockfence.fences'),
	'4|4', 'every fence on the page is enforced');

done_testing();
