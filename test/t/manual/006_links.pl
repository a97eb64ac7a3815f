# Each link between the project's pages leads to a file, and to a heading in it.
use strict;
use warnings;

use File::Basename          qw(dirname);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

sub anchors_of {
	my ($page) = @_;
	return map { lc s/[^\w -]//gr =~ tr/ /-/r } slurp_file($page) =~ /^#+ (.*)/mg;
}

sub leads_somewhere {
	my ($page, $link)   = @_;
	my ($path, $anchor) = split /#/, $link;
	my $target = $path eq q{} ? $page : dirname($page) . "/$path";

	return -e $target && (!defined $anchor || grep { $_ eq $anchor } anchors_of($target));
}

for my $page (grep { -e } glob '{.,docs,clients,clients/*,test,test/*}/*.md') {
	my @links = slurp_file($page) =~ /\]\((?!https:)([^)]+)\)/g;
	is_deeply([ grep { !leads_somewhere($page, $_) } @links ], [], $page);
}

done_testing();
