# What a request's calls of enqueue and withdraw prove about its place: how long
# it certainly lasted, and how long it can have. Also what withdraw promises.
package Chaos::Checker::Places;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first min);

use Chaos::Checker::Grants qw(latest_moment);

our @EXPORT_OK = qw(queued_requests place_gone_by certain_wait may_be_cut_short check_withdrawals);

my $PLACE_SECONDS = 10;
my $REFUSAL_SECONDS = 30;

# Takes one lock's calls in order of their start, and returns those of each request that
# met enqueue or withdraw, by its id. A call that may have left a place gets "settled_by":
# the call, if any, after which the place is gone and its grant is either gone or known.
sub queued_requests
{
	my ($calls, $timeline) = @_;
	my %requests = map { $_->{request} => [] } grep { $_->{queued} } @{$calls};
	push @{ $requests{ $_->{request} } }, $_ for grep { $requests{ $_->{request} // '' } } @{$calls};
	for my $kin (values %requests)
	{
		for my $call (grep { $_->{kind} eq 'acquire' && $_->{queued} } @{$kin})
		{
			next if $call->{outcome} ne 'unknown' && !$call->{waiting};
			$call->{settled_by} = first { _settles($_, $call, $timeline) } @{$kin};
		}
	}
	return \%requests;
}

# Only withdraw stops a call that is still on its way. Even then, a grant whose
# reply was lost may have run out and left its policy's delay.
sub _settles
{
	my ($other, $call, $timeline) = @_;
	return 0 if $other->{outcome} eq 'unknown' || !$other->{queued};
	if ($other->{kind} eq 'withdraw')
	{
		return 0 if $other->{start} < $call->{start} && !_must_be_remembered($other, $call, $timeline);
		return $call->{outcome} ne 'unknown' || $other->{withdrawn} && !$call->{delay};
	}
	return $call->{outcome} ne 'unknown' && $other->{kind} eq 'acquire' && !$other->{waiting} && $other->{start} > $call->{end};
}

# The latest moment until which the call's place, or a grant that nobody claimed, can have kept $observer out.
sub place_gone_by
{
	my ($call, $observer, $timeline) = @_;
	my $lapse =
	  $call->{outcome} eq 'unknown'
	  ? 'Inf'
	  : latest_moment($call->{end} + $PLACE_SECONDS, $call->{start}, $observer, $timeline);
	return min($lapse, $call->{settled_by} ? $call->{settled_by}{end} : ());
}

# The last call up to which a request certainly kept the place that its first call took.
# An unknown call may have been given a grant, which may run out before the next. A reader
# that never hears of a grant may have had one all the same, beside later readers.
sub certain_wait
{
	my ($kin, $timeline) = @_;
	my ($first, @rest) = @{$kin};
	return if !$first->{waiting} || $first->{outcome} eq 'unknown';
	my ($latest, $kept_until) = ($first, $first->{start} + $PLACE_SECONDS);
	for my $call (@rest)
	{
		last if !$call->{queued} || $call->{kind} ne 'acquire' || $call->{end} > $kept_until;
		last if $timeline->overlapping('restart', $first->{start}, $call->{end});
		return $call if $call->{outcome} eq 'ok';
		if ($call->{outcome} eq 'unknown')
		{
			last if $call->{last_try};
			$kept_until = min($kept_until, $call->{start} + $call->{ttl});
			next;
		}
		last if !$call->{waiting};
		$latest = $call;
	}
	return $latest->{shared} ? () : $latest;
}

# A withdrawal ends a blocking call as if its wait had run out, even one that would have found its grant.
sub may_be_cut_short
{
	my ($lock, $call) = @_;
	return 0 if $call->{queued};
	return any { $_->{start} < $call->{end} && ($_->{end} > $call->{start} || $_->{outcome} eq 'unknown') }
	  grep { $_->{kind} eq 'withdraw' } @{ $lock->{requests}{ $call->{request} } // [] };
}

sub check_withdrawals
{
	my ($lock, $verdict) = @_;
	my %grants;
	push @{ $grants{ $_->{acquire}{request} } }, $_ for @{ $lock->{grants} };
	for my $request (keys %{ $lock->{requests} })
	{
		my $kin = $lock->{requests}{$request};
		my @withdrawals = grep { $_->{kind} eq 'withdraw' } @{$kin};
		for my $refused (grep { $_->{kind} eq 'refused' } @{$kin})
		{
			$verdict->violation('withdraw', 'a request was refused that nobody had withdrawn', $refused)
			  if !any { $_->{start} < $refused->{end} } @withdrawals;
		}
		for my $withdrawal (grep { $_->{outcome} eq 'ok' } @withdrawals)
		{
			_check_later_calls($withdrawal, $kin, $lock->{timeline}, $verdict);
			$withdrawal->{withdrawn}
			  ? _check_no_grant($withdrawal, $grants{$request} // [], $lock->{timeline}, $verdict)
			  : _check_was_reported($withdrawal, $kin, $verdict);
		}
	}
	return;
}

sub _must_be_remembered
{
	my ($withdrawal, $call, $timeline) = @_;
	return $call->{queued}
	  && $call->{node} eq $withdrawal->{node}
	  && $call->{end} < $withdrawal->{start} + $REFUSAL_SECONDS
	  && !$timeline->overlapping('restart', $withdrawal->{start}, $call->{end});
}

sub _check_later_calls
{
	my ($withdrawal, $kin, $timeline, $verdict) = @_;
	for my $call (grep { $_->{kind} ne 'withdraw' && $_->{start} > $withdrawal->{end} } @{$kin})
	{
		next if $call->{outcome} eq 'unknown' || !_must_be_remembered($withdrawal, $call, $timeline);
		$verdict->judged('withdraw');
		$verdict->violation('withdraw', 'a withdrawn request was not refused', $withdrawal, $call)
		  if $call->{kind} ne 'refused';
	}
	return;
}

# Of a withdrawal and a call that overlap, only one can win.
sub _check_no_grant
{
	my ($withdrawal, $grants, $timeline, $verdict) = @_;
	$verdict->judged('withdraw');
	for my $grant (grep { $_->{acquire}{start} < $withdrawal->{end} && $_->{live_until} > $withdrawal->{end} } @{$grants})
	{
		$verdict->violation('withdraw', 'a grant was both reported and withdrawn', $grant->{acquire}, $withdrawal)
		  if $grant->{got} < $withdrawal->{start} || _must_be_remembered($withdrawal, $grant->{acquire}, $timeline);
	}
	return;
}

# A choice may have been given only the other locks.
sub _check_was_reported
{
	my ($withdrawal, $kin, $verdict) = @_;
	return if $withdrawal->{count};
	$verdict->judged('withdraw');
	$verdict->violation('withdraw', 'a grant was left that no call had reported', @{$kin})
	  if !any { $_->{kind} eq 'acquire' && $_->{outcome} ne 'no' && $_->{start} < $withdrawal->{end} } @{$kin};
	return;
}

1;
