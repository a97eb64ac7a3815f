# Searches over time, in logarithmic steps.
package Chaos::Checker::Search;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

our @EXPORT_OK = qw(count_below highest_below);

# How many of the ascending numbers are less than $limit.
sub count_below
{
	my ($numbers, $limit) = @_;
	my ($low, $high) = (0, scalar @{$numbers});
	while ($low < $high)
	{
		my $middle = ($low + $high) >> 1;
		if ($numbers->[$middle] < $limit) { $low = $middle + 1 }
		else { $high = $middle }
	}
	return $low;
}

# Returns a function that, given a limit, finds the item with the highest $rank
# among those whose $key is below the limit; or undef.
sub highest_below
{
	my ($items, $rank, $key) = @_;
	my (@keys, @records);
	for my $item (sort { $a->{$key} <=> $b->{$key} } @{$items})
	{
		next if @records && $item->{$rank} <= $records[-1]{$rank};
		push @keys, $item->{$key};
		push @records, $item;
	}
	unshift @records, undef;
	return sub { my ($limit) = @_; return $records[ count_below(\@keys, $limit) ] };
}

1;
