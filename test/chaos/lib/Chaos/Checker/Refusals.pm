# When a lock must be granted: no call is refused a lock that is certainly free,
# nor waits for one beyond the bound. So a refused set holds nothing, a choice
# skips only what is held, and no min_hold, delay or grace lasts too long.
package Chaos::Checker::Refusals;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first max min);

use Chaos::Checker::Grants qw(open_by);

our @EXPORT_OK = qw(check_refusals);

sub check_refusals
{
	my ($lock, $verdict) = @_;
	my $acquires = $lock->{acquires};

	# An unknown call may leave a grant that nobody hears of, at any later time.
	my @unknown = grep { $_->{outcome} eq 'unknown' } @{$acquires};
	my %was_asked;
	for my $call (@{$acquires})
	{
		# The retry of a choice gets what the first call chose, whatever has come free since.
		next if ($call->{set} // '') eq 'any' && $was_asked{ $call->{request} }++;
		my $first_unknown = first { $_ != $call } @unknown;
		last if $first_unknown && $first_unknown->{start} < $call->{start};
		next if $first_unknown && $first_unknown->{start} < $call->{end};
		next if $call->{volatile} || $call->{unneeded} || ($call->{set} // '') eq 'all';
		last if $call->{wait} ? _is_left_waiting($lock, $call, $verdict) : _is_refused_in_vain($lock, $call, $verdict);
	}
	return;
}

# The grants that can have stood in the call's way before that moment.
sub _rivals
{
	my ($lock, $call, $moment) = @_;
	return grep { $_->{acquire} != $call && $_->{asked} < $moment } @{ $lock->{grants} };
}

sub _is_refused_in_vain
{
	my ($lock, $call, $verdict) = @_;
	return 0 if $call->{outcome} ne 'no';
	my @rivals = _rivals($lock, $call, $call->{end});
	my $room = $call->{shared} ? min(map { $_->{max_holders} // 'Inf' } $call, map { $_->{acquire} } @rivals) : 1;
	my $in_the_way = 0;

	$verdict->judged('refusals');
	for my $rival (reverse @rivals)
	{
		next if open_by($rival, $call, $lock->{timeline}) < $call->{start};
		return 0 if !$rival->{shared} || ++$in_the_way >= $room;
	}
	return 0
	  if any { $_->{wait} && $_->{start} < $call->{end} && $_->{end} > $call->{start} } @{ $lock->{acquires} };
	$verdict->violation('refusals', 'a free lock was refused', _latest_calls(@rivals), $call);
	return 1;
}

sub _is_left_waiting
{
	my ($lock, $waiter, $verdict) = @_;
	my $timeline = $lock->{timeline};
	my $gave_up = min($waiter->{end}, $waiter->{start} + $waiter->{wait});
	return 0 if $waiter->{end} == 'Inf' || !$timeline->exceeds_bound($waiter->{start}, $gave_up);

	my @rivals = _rivals($lock, $waiter, $gave_up);
	my $free_from = max($waiter->{start}, map { open_by($_, $waiter, $timeline) } @rivals);
	return 0 if !$timeline->exceeds_bound($free_from, $gave_up);
	$verdict->violation(6, 'a waiter was left waiting for a free lock', _latest_calls(@rivals), $waiter);
	return 1;
}

sub _latest_calls
{
	my @grants = @_;
	return @grants ? @{ $grants[-1]{calls} }[ 0, -1 ] : ();
}

1;
