# When a lock must be granted: no call is refused a lock that is certainly free,
# nor waits for one beyond the bound. So a refused set holds nothing, a choice
# skips only what is held, and no min_hold, delay or grace lasts too long.
# Nor does a request keep anyone out once it is withdrawn, or its place has lapsed.
package Chaos::Checker::Refusals;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first max min);

use Chaos::Checker::Grants qw(open_by);
use Chaos::Checker::Places qw(certain_wait may_be_cut_short place_gone_by);

our @EXPORT_OK = qw(check_refusals);

# An enqueue that takes no place waits this long for a commit or a doubt to end, and then says "held".
my $BRIEF_SECONDS = 0.25;

sub check_refusals
{
	my ($lock, $verdict) = @_;
	my $acquires = $lock->{acquires};

	# An unknown call may leave a grant that nobody hears of, at any later time.
	my @unknown = grep { $_->{outcome} eq 'unknown' && !$_->{settled_by} } @{$acquires};
	my @places = grep { $_->{waiting} || $_->{settled_by} } @{$acquires};
	my %was_asked;
	for my $call (@{$acquires})
	{
		# The retry of a choice gets what the first call chose, whatever has come free since.
		next if ($call->{set} // '') eq 'any' && $was_asked{ $call->{request} }++;
		my $first_unknown = first { $_ != $call } @unknown;
		last if $first_unknown && $first_unknown->{start} < $call->{start};
		next if $first_unknown && $first_unknown->{start} < $call->{end};
		next if $call->{volatile} || $call->{unneeded} || ($call->{set} // '') eq 'all';
		next if may_be_cut_short($lock, $call);
		my $asking = $call->{waiting} ? _as_one_wait($lock, $call) : $call or next;

		my @earlier = grep { $_->{start} < $call->{end} && $_->{request} ne $call->{request} } @places;
		next if any { place_gone_by($_, $call, $lock->{timeline}) > $asking->{start} } reverse @earlier;
		last
		  if defined $asking->{wait}
		  ? _is_left_waiting($lock, $asking, $verdict)
		  : _is_refused_in_vain($lock, $call, $earlier[-1], $verdict);
	}
	return;
}

# "Waiting" is no refusal. The last such answer stands for a blocking call that began with the first.
sub _as_one_wait
{
	my ($lock, $call) = @_;
	my $kin = $lock->{requests}{ $call->{request} };
	return if (certain_wait($kin, $lock->{timeline}) // 0) != $call;
	return { %{$call}, start => $kin->[0]{start}, wait => $call->{start} - $kin->[0]{start} };
}

# The promise that a refusal would break, how, and the calls that show it. $place
# is the last call that left one.
sub _promise_at_stake
{
	my ($place) = @_;
	my $settler = $place && $place->{settled_by};
	return ('places', 'a dead waiter kept the lock after its place had lapsed', $place) if $place && !$settler;
	return ('withdraw', 'a withdrawn request kept the lock', $place, $settler) if $settler && $settler->{withdrawn};
	return ('refusals', 'a free lock was refused');
}

# The grants that can have stood in the call's way before that moment. Until the call
# that returned it, a grant belongs to an unknown call or a place, which are allowed for above.
sub _rivals
{
	my ($lock, $call, $moment) = @_;
	return grep { $_->{acquire} != $call && $_->{acquire}{start} < $moment } @{ $lock->{grants} };
}

sub _is_refused_in_vain
{
	my ($lock, $call, $place, $verdict) = @_;
	my ($promise, @evidence) = _promise_at_stake($place);
	$verdict->judged($promise) if $promise ne 'refusals' && $call->{outcome} eq 'ok';
	return 0 if $call->{outcome} ne 'no' || $call->{queued} && $call->{end} - $call->{start} >= $BRIEF_SECONDS;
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
	  if any { $_ != $call && ($_->{wait} || $_->{queued}) && $_->{start} < $call->{end} && $_->{end} > $call->{start} }
	  @{ $lock->{acquires} };
	$verdict->violation($promise, @evidence, _latest_calls(@rivals), $call);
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
