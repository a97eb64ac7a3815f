# Turns the blocks that a client library ran on one lock into grants, as Grants has them.
#
# A block's call ends when its work begins. Its fact "checked" is when the last check()
# that passed was called, and the library promises that the grant was live until then.
package Chaos::Checker::Blocks;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(min);

our @EXPORT_OK = qw(blocks_of);

sub blocks_of
{
	my ($acquires, $timeline) = @_;
	my @blocks = grep { $_->{outcome} eq 'ok' } @{$acquires};
	$_->{token} = $_->{value} for @blocks;
	return [
		map {
			+{
				%{$_}{qw(token shared)},
				asked => $_->{start},
				got => $_->{end},
				acquire => $_,
				basis => $_,
				calls => [],
				live_until => _promised_until($_, $timeline),
			}
		} sort { $a->{token} <=> $b->{token} } @blocks
	];
}

# A check rests on a renewal within the last ttl, which an unsound failover may have lost or cut short.
sub _promised_until
{
	my ($block, $timeline) = @_;
	my $checked = $block->{checked} or return 0;
	my @span = ($checked - $block->{ttl}, $checked);
	return min $checked, map { $_->{start} } $timeline->overlapping('lost', @span),
	  grep { $_->{value} ne 'clocks-agree' } $timeline->overlapping('restart', @span);
}

1;
