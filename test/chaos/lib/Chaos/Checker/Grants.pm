# Gathers one lock's calls into grants, and bounds each grant's life.
#
# A grant has:
#   token, asked, got  when its request was first sent, and first answered
#   acquire            the call that first returned it
#   attempts           every call of that request
#   calls              every call that returned or named its token
#   shared             whether it can live beside others
#   tied               whether it may end with its session
#   live_until         until when it was certainly live
#   graced             the spans, if any, by which outages lengthened it
#   basis              the call which that bound comes from
package Chaos::Checker::Grants;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any max min sum0 uniq);

our @EXPORT_OK = qw(grants_of earliest_end latest_end latest_moment open_by is_graced_at is_release);

# Servers round times, and a restarted one aligns its clocks afresh.
my $ROUNDING_SECONDS = 0.001;
my $RESTART_SECONDS = 0.05;

# The most that grace gives after the end of an outage, and the least after a restart.
my $COMEBACK_SECONDS = 30;
my $COMEBACK_AFTER_RESTART_SECONDS = 20;

sub is_release
{
	my ($call) = @_;
	return $call->{kind} eq 'release' || $call->{kind} eq 'force_release';
}

sub is_graced_at
{
	my ($grant, $moment) = @_;
	return any { $_->[0] < $moment && $moment <= $_->[1] } @{ $grant->{graced} // [] };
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
	my %free_from = (shared => 0, exclusive => 0);
	for my $grant (@grants)
	{
		_bound_life($grant, $free_from{ $grant->{shared} ? 'shared' : 'exclusive' }, $timeline);

		# An ephemeral grant lasts only as long as its session is known to.
		$grant->{live_until} = min($grant->{live_until}, $last_heard{ $grant->{acquire}{by} })
		  if $grant->{tied};
		$free_from{$_} = max($free_from{$_}, $grant->{live_until})
		  for 'exclusive', $grant->{shared} ? () : 'shared';
	}
	return \@grants;
}

# The latest moment at which the lease can have ended, by the calls that began
# before $observer ended. An unknown call may have taken effect at any time, but
# only on a live lease, so it adds at most its ttl and its grace.
sub latest_end
{
	my ($grant, $observer, $timeline) = @_;
	my @setters = grep { $_->{ttl} && $_ != $observer && $_->{start} < $observer->{end} }
	  uniq @{ $grant->{calls} }, @{ $grant->{attempts} };
	my @confirmed = grep { $_->{outcome} eq 'ok' } @setters;
	my @unknown = grep { $_->{outcome} eq 'unknown' } @setters;
	my $set_for = max(map { $_->{end} + $_->{ttl} } $grant->{acquire}, @confirmed) + sum0(map { $_->{ttl} } @unknown);
	my $end = latest_moment($set_for, $grant->{asked}, $observer, $timeline);
	my $grace = $grant->{acquire}{grace};
	return $grace && $timeline->may_have_had_outage($grant->{asked}, max($end, $observer->{end}))
	  ? $end + $grace * (1 + @unknown)
	  : $end;
}

# The latest that $observer can find a moment to come, which was set for $end after $from.
sub latest_moment
{
	my ($end, $from, $observer, $timeline) = @_;
	my @restarts = $timeline->overlapping('restart', $from, $observer->{end});
	return 'Inf' if any { $_->{value} ne 'clocks-agree' } @restarts;
	return $end + $ROUNDING_SECONDS + $RESTART_SECONDS * @restarts;
}

# The latest moment from which the grant kept nobody out.
sub open_by
{
	my ($grant, $observer, $timeline) = @_;
	my @releases = grep { is_release($_) && $_->{outcome} ne 'no' } @{ $grant->{calls} };
	my ($certain) = grep { $_->{outcome} eq 'ok' && !$_->{deferred} } @releases;
	my $end = $certain ? $certain->{end} : latest_end($grant, $observer, $timeline);
	my $delay = $certain && $certain->{kind} eq 'release' ? 0 : $grant->{acquire}{delay} // 0;
	$delay = max($delay, map { $_->{delay} // () } @releases);
	my $min_hold = max(0, map { $_->{min_hold} // () } @releases);
	return $end if !$delay && !$min_hold;
	return 'Inf' if $timeline->overlapping('restart', $grant->{asked}, $observer->{end});
	return max($end + $delay, $grant->{got} + $min_hold) + $ROUNDING_SECONDS;
}

# One grant for each request that was given the token: more than one is a fault.
sub _grants_with_token
{
	my ($calls) = @_;
	my %seen;
	if (any { $_->{min_hold} || $_->{delay} } @{$calls})
	{
		$_->{may_only_open} = 1 for grep { $_->{kind} eq 'force_release' } @{$calls};
	}
	return map {
		+{
			token => $_->{token},
			asked => $_->{attempts}[0]{start},
			got => $_->{end},
			shared => $_->{shared},
			tied => $_->{ephemeral} && !_is_repeated_elsewhere($_, $calls),
			acquire => $_,
			attempts => $_->{attempts},
			calls => $calls,
		}
	} grep { $_->{kind} eq 'acquire' && !$seen{ $_->{request} }++ } @{$calls};
}

# A repeat on a second connection unties an ephemeral grant.
sub _is_repeated_elsewhere
{
	my ($acquire, $calls) = @_;
	return any { $_->{kind} eq 'acquire' && $_->{request} eq $acquire->{request} && $_->{by} ne $acquire->{by} } @{$calls};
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
		my $end = earliest_end($call, $from + $call->{ttl}, $timeline);
		$end = _add_grace($grant, $call, $end, $timeline) if $call->{grace};
		($until, $grant->{basis}) = ($end, $call) if $end > $until;
	}
	$grant->{live_until} = min($until, $released);
	return;
}

sub _add_grace
{
	my ($grant, $call, $end, $timeline) = @_;
	my ($outage) = grep { $_->{start} > $call->{end} } $timeline->overlapping('outage', $call->{end}, $end);
	return $end if !$outage;
	my $extended = min($outage->{end} + _time_to_come_back($grant, $call, $outage, $timeline), $end + $call->{grace});
	$extended = max($end, earliest_end($call, $extended, $timeline));
	push @{ $grant->{graced} }, [ $end, $extended ];
	return $extended;
}

# A renewal that reaches the restarted server, confirmed or not, shows that the holder is back.
sub _time_to_come_back
{
	my ($grant, $call, $outage, $timeline) = @_;
	my $seconds = min($call->{ttl}, $COMEBACK_SECONDS);
	return $seconds if !$timeline->overlapping('restart', @{$outage}{qw(start end)});
	return $seconds
	  if any { $_->{ttl} && $_->{outcome} ne 'no' && $_->{start} > $call->{start} } @{ $grant->{calls} }, @{ $grant->{attempts} };
	return max($seconds, $COMEBACK_AFTER_RESTART_SECONDS);
}

# The earliest that a moment which the call set for $end can come.
sub earliest_end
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
