# What state the cluster was in, and when. Windows of one kind never overlap.
package Chaos::Checker::Timeline;

use strict;
use warnings FATAL => 'all';

use List::Util qw(any first);

use Chaos::Checker::Search qw(count_below);

my $TICK_SECONDS = 0.1;

sub new
{
	my ($class, $bound) = @_;
	return bless { bound => $bound, windows => {}, ends => {}, ticks => {} }, $class;
}

sub add_window
{
	my ($self, $window) = @_;
	my $ends = $self->{ends}{ $window->{kind} } //= [];
	my $place = count_below($ends, $window->{end});
	splice @{$ends}, $place, 0, $window->{end};
	splice @{ $self->{windows}{ $window->{kind} } }, $place, 0, $window;
	return;
}

sub add_success
{
	my ($self, $time) = @_;
	$self->{ticks}{ int($time / $TICK_SECONDS) } = 1;
	return;
}

sub overlapping
{
	my ($self, $kind, $from, $to) = @_;
	my $windows = $self->{windows}{$kind} or return;
	my @found;
	for my $place (count_below($self->{ends}{$kind}, $from) .. $#{$windows})
	{
		last if $windows->[$place]{start} > $to;
		push @found, $windows->[$place];
	}
	return @found;
}

sub was_deposed
{
	my ($self, $call) = @_;
	return any { $_->{node} eq $call->{node} }
	  $self->overlapping('deposed', @{$call}{qw(start end)});
}

# The window, if the call's node had no quorum from its start to its end.
sub without_quorum
{
	my ($self, $call) = @_;
	return first { $_->{node} eq $call->{node} && $_->{end} > $call->{end} }
	  $self->overlapping('no-quorum', @{$call}{qw(start start)});
}

# Whether more than the bound passed in working time: ticks in which there was
# a quorum and some call succeeded. A stalled machine adds nothing to it.
sub exceeds_bound
{
	my ($self, $from, $to) = @_;
	return 0 if $to - $from <= $self->{bound} || $to == 'Inf';
	my $working = grep {
		$self->{ticks}{$_}
		  && !$self->overlapping('no-quorum', $_ * $TICK_SECONDS, ($_ + 1) * $TICK_SECONDS)
	} int($from / $TICK_SECONDS) + 1 .. int($to / $TICK_SECONDS) - 1;
	return $working * $TICK_SECONDS > $self->{bound};
}

1;
