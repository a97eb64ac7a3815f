# Gathers one lock's calls into grants, and bounds each grant's life.
#
# A grant has:
#   token, asked, got  when its request was first sent, and first answered
#   acquire            the call that first returned it
#   attempts           every call of that request
#   calls              every call that returned or named its token
#   live_until         until when it was certainly live
#   basis              the call which that bound comes from
package Chaos::Checker::Grants;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any max min sum0 uniq);

our @EXPORT_OK = qw(grants_of latest_end is_release);

# Servers round times, and a restarted one aligns its clocks afresh.
my $ROUNDING_SECONDS = 0.001;
my $RESTART_SECONDS = 0.05;

sub is_release
{
	my ($call) = @_;
	return $call->{kind} eq 'release' || $call->{kind} eq 'force_release';
}

# Takes the calls in order of their start; returns the grants in token order.
sub grants_of
{
	my ($calls, $timeline) = @_;
	my (%attempts, %calls_by_token, %last_heard);
	for my $call (@{$calls})
	{
		if ($call->{kind} eq 'acquire')
		{
			push @{ $call->{attempts} = $attempts{ $call->{request} } //= [] }, $call;
			$call->{token} = $call->{value} if $call->{outcome} eq 'ok';
		}
		push @{ $calls_by_token{ $call->{token} } }, $call if $call->{token};
		$last_heard{ $call->{by} } = $call->{start} if $call->{by} && $call->{outcome} ne 'unknown';
	}

	my @grants =
	  map { _grants_with_token($calls_by_token{$_}) } sort { $a <=> $b } keys %calls_by_token;
	delete $_->{attempts} for map { @{$_} } values %attempts;
	my $free_from = 0;
	for my $grant (@grants)
	{
		_bound_life($grant, $free_from, $timeline);

		# An ephemeral grant lasts only as long as its session is known to.
		$grant->{live_until} = min($grant->{live_until}, $last_heard{ $grant->{acquire}{by} })
		  if $grant->{acquire}{ephemeral};
		$free_from = $grant->{live_until};
	}
	return \@grants;
}

# The latest moment at which the lease can have ended, by the calls that began
# before $observer ended. An unknown call may have taken effect at any time, but
# only on a live lease, so it adds at most its ttl.
sub latest_end
{
	my ($grant, $observer, $timeline) = @_;
	my @setters = grep { $_->{ttl} && $_ != $observer && $_->{start} < $observer->{end} }
	  uniq @{ $grant->{calls} }, @{ $grant->{attempts} };
	my @restarts = $timeline->overlapping('restart', $grant->{asked}, $observer->{end});
	return 'Inf' if any { $_->{value} ne 'clocks-agree' } @restarts;
	my @confirmed = grep { $_->{outcome} eq 'ok' } @setters;
	return max(map { $_->{end} + $_->{ttl} } $grant->{acquire}, @confirmed)
	  + sum0(map { $_->{ttl} } grep { $_->{outcome} eq 'unknown' } @setters)
	  + $ROUNDING_SECONDS
	  + $RESTART_SECONDS * @restarts;
}

# One grant for each request that was given the token: more than one is a fault.
sub _grants_with_token
{
	my ($calls) = @_;
	my %seen;
	return map {
		+{
			token => $_->{token},
			asked => $_->{attempts}[0]{start},
			got => $_->{end},
			lines => [ uniq $_->{attempts}[0]{line}, $_->{line} ],
			acquire => $_,
			attempts => $_->{attempts},
			calls => $calls,
		}
	} grep { $_->{kind} eq 'acquire' && !$seen{ $_->{request} }++ } @{$calls};
}

# A lease runs from no earlier than its call's start, nor, for a waiter, than
# the end of the grant before. A release counts from its start unless refused.
sub _bound_life
{
	my ($grant, $free_from, $timeline) = @_;
	my ($until, $released) = (0, 'Inf');
	for my $call (@{ $grant->{calls} })
	{
		$released = min($released, $call->{start}) if is_release($call) && $call->{outcome} ne 'no';
		next if !$call->{ttl} || $call->{outcome} ne 'ok';
		my $from = max($call->{start}, min($free_from, $grant->{got}));
		my $end = _earliest_end($call, $from + $call->{ttl}, $timeline);
		($until, $grant->{basis}) = ($end, $call) if $end > $until;
	}
	$grant->{live_until} = min($until, $released);
	return;
}

sub _earliest_end
{
	my ($call, $end, $timeline) = @_;
	for my $restart ($timeline->overlapping('restart', $call->{start}, $end))
	{
		return min($end, $restart->{start})
		  if $call->{volatile} || $restart->{value} ne 'clocks-agree';
		$end -= $RESTART_SECONDS;
	}
	return $end - $ROUNDING_SECONDS;
}

1;
