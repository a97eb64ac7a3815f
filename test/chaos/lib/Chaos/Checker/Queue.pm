# Guarantee 6: waiters are served in arrival order.
#
# Sending first is not arriving first, so a waiter's place counts only from
# when the waiters view showed it. Blocking requests that were retried or
# withdrawn are not judged, nor are those that can leave the queue content without
# the lock. A queued request is judged for as long as it certainly kept its place.
package Chaos::Checker::Queue;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::Checker::Places qw(certain_wait);
use Chaos::Checker::Search qw(highest_below);

our @EXPORT_OK = qw(check_queue);

sub check_queue
{
	my ($lock, $verdict) = @_;
	my @acquires = grep { !$lock->{requests}{ $_->{request} } } @{ $lock->{acquires} };
	my (%tries, %sightings);
	$tries{ $_->{request} }++ for @acquires;
	my %waiters = map { $_->{request} => $_ }
	  grep { !$_->{unneeded} && ($_->{set} // '') ne 'any' }
	  grep({ $_->{wait} && $_->{outcome} ne 'unknown' && $tries{ $_->{request} } == 1 } @acquires),
	  map { certain_wait($_, $lock->{timeline}) } values %{ $lock->{requests} };

	for my $view (grep { $_->{kind} eq 'queue' && $_->{outcome} eq 'ok' } @{ $lock->{calls} })
	{
		my @queue = grep { $_ && _is_same_wait($_, $view) } @waiters{ split /,/, $view->{value} };
		$sightings{ $_->{request} } //= $view for @queue;
		_check_order_shown($view, \@queue, $verdict);
	}
	_check_newcomers($lock, \%waiters, \%sightings, $verdict) if %sightings;
	return;
}

# Later on, or on another node, a queued request may have had another place.
sub _is_same_wait
{
	my ($waiter, $view) = @_;
	return !$waiter->{queued} || $view->{end} < $waiter->{end} && $view->{node} eq $waiter->{node};
}

# For a waiter that did not get the lock: until when it certainly waited.
sub _waited_until
{
	my ($waiter) = @_;
	return $waiter->{start} + ($waiter->{wait} // 0);
}

# Whether $rival was granted the lock while $waiter still waited for it.
sub _overtook
{
	my ($rival, $waiter) = @_;
	return 0 if $rival->{outcome} ne 'ok';
	return $rival->{token} < $waiter->{token} if $waiter->{outcome} eq 'ok';
	return $rival->{end} < _waited_until($waiter);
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
		  : $newest_before_time->(_waited_until($waiter));
		$verdict->judged(6);
		$verdict->violation(6, 'a newcomer was served before a waiter', $waiter, $view,
			$rival->{acquire})
		  if $rival && $rival->{asked} > $view->{end};
	}
	return;
}

1;
