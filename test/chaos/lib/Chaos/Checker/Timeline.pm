# What state the cluster was in, and when. Windows of one kind never overlap.
package Chaos::Checker::Timeline;

use strict;
use warnings FATAL => 'all';

use List::Util qw(any first max);

use Chaos::Checker::Search qw(count_below);

my $TICK_SECONDS = 0.1;

# An outage, half a second with no confirmation, holds at least four whole ticks.
my $OUTAGE_TICKS = 4;

sub new
{
	my ($class, $bound) = @_;
	return bless { bound => $bound, windows => {}, ends => {}, ticks => {}, confirming => {} }, $class;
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

sub add_confirmation
{
	my ($self, $start, $end) = @_;
	my $tick = int($start / $TICK_SECONDS);
	$self->{confirming}{$tick} = 1 if $tick == int($end / $TICK_SECONDS);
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

# Those of the calls that went to a node while a window of that kind was open on it.
# A library does not say which node it called.
sub calls_during
{
	my ($self, $kind, $calls) = @_;
	my @windows = $self->overlapping($kind, $calls->[0]{start}, max(map { $_->{end} } @{$calls}));
	my @found;
	for my $call (@{$calls})
	{
		shift @windows while @windows && $windows[0]{end} < $call->{start};
		last if !@windows;
		next if $windows[0]{start} > $call->{end};
		push @found, $call if any { $_->{start} <= $call->{end} && ($call->{library} || $_->{node} eq $call->{node}) } @windows;
	}
	return @found;
}

# Whether an outage, as grace knows them, can have touched the span.
sub may_have_had_outage
{
	my ($self, $from, $to) = @_;
	return 1 if $to == 'Inf' || $self->overlapping('restart', $from, $to);
	my $silent = 0;
	for my $tick (int($from / $TICK_SECONDS) - $OUTAGE_TICKS .. int($to / $TICK_SECONDS) + $OUTAGE_TICKS)
	{
		$silent = $self->{confirming}{$tick} ? 0 : $silent + 1;
		return 1 if $silent >= $OUTAGE_TICKS;
	}
	return 0;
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
