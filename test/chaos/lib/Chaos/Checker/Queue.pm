# Guarantee 6: waiters are served in arrival order, and are woken.
#
# Sending first is not arriving first, so a waiter's place counts only from
# when the waiters view showed it. Requests that were retried are not judged.
package Chaos::Checker::Queue;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any max min);

use Chaos::Checker::Grants qw(latest_end is_release);
use Chaos::Checker::Search qw(highest_below);

our @EXPORT_OK = qw(check_queue);

sub check_queue
{
	my ($lock, $verdict) = @_;
	my @acquires = grep { $_->{kind} eq 'acquire' } @{ $lock->{calls} };
	my (%tries, %sightings);
	$tries{ $_->{request} }++ for @acquires;
	my %waiters = map { $_->{request} => $_ }
	  grep { $_->{wait} && $_->{outcome} ne 'unknown' && $tries{ $_->{request} } == 1 } @acquires;

	for my $view (grep { $_->{kind} eq 'queue' && $_->{outcome} eq 'ok' } @{ $lock->{calls} })
	{
		my @queue = grep { defined } @waiters{ split /,/, $view->{value} };
		$sightings{ $_->{request} } //= $view for @queue;
		_check_order_shown($view, \@queue, $verdict);
	}
	_check_newcomers($lock, \%waiters, \%sightings, $verdict) if %sightings;
	_check_woken($lock, $_, \@acquires, $verdict) for grep { $_->{wait} } @acquires;
	return;
}

# Whether $rival was granted the lock while $waiter still waited for it.
sub _overtook
{
	my ($rival, $waiter) = @_;
	return 0 if $rival->{outcome} ne 'ok';
	return $rival->{token} < $waiter->{token} if $waiter->{outcome} eq 'ok';
	return $rival->{end} < $waiter->{start} + $waiter->{wait};
}

sub _check_order_shown
{
	my ($view, $queue, $verdict) = @_;
	while (my $waiter = shift @{$queue})
	{
		$verdict->violation(6, 'a waiter was served before one ahead of it', $waiter, $_, $view)
		  for grep { _overtook($_, $waiter) } @{$queue};
	}
	return;
}

sub _check_newcomers
{
	my ($lock, $waiters, $sightings, $verdict) = @_;
	my $newest_below_token = highest_below($lock->{grants}, 'asked', 'token');
	my $newest_before_time = highest_below($lock->{grants}, 'asked', 'got');
	for my $request (keys %{$sightings})
	{
		my ($waiter, $view) = ($waiters->{$request}, $sightings->{$request});
		my $rival =
			$waiter->{outcome} eq 'ok'
		  ? $newest_below_token->($waiter->{token})
		  : $newest_before_time->($waiter->{start} + $waiter->{wait});
		$verdict->judged(6);
		$verdict->violation(6, 'a newcomer was served before a waiter', $waiter, $view,
			$rival->{acquire})
		  if $rival && $rival->{asked} > $view->{end};
	}
	return;
}

sub _check_woken
{
	my ($lock, $waiter, $acquires, $verdict) = @_;
	my $timeline = $lock->{timeline};
	my $gave_up = min($waiter->{end}, $waiter->{start} + $waiter->{wait});
	return if $waiter->{end} == 'Inf' || !$timeline->exceeds_bound($waiter->{start}, $gave_up);

	# An unknown call may have left a grant that nobody heard of.
	return
	  if any { $_ != $waiter && $_->{outcome} eq 'unknown' && $_->{start} < $gave_up } @{$acquires};
	my @others = grep { $_->{acquire} != $waiter && $_->{asked} < $gave_up } @{ $lock->{grants} };
	my $free_from = max($waiter->{start}, map { _over_by($_, $waiter, $timeline) } @others);
	return if !$timeline->exceeds_bound($free_from, $gave_up);
	return $verdict->violation(6, 'a waiter was left waiting for a free lock',
		$waiter, map { @{ $_->{calls} }[ 0, -1 ] } $others[-1] // ());
}

sub _over_by
{
	my ($grant, $observer, $timeline) = @_;
	my @releases =
	  grep { is_release($_) && $_->{outcome} ne 'unknown' && !$_->{deferred} } @{ $grant->{calls} };
	return min(latest_end($grant, $observer, $timeline), map { $_->{end} } @releases);
}

1;
