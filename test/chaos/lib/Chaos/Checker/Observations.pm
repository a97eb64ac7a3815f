# What watch and the history view say of a lock must be what happened to it.
# A token that watch shows is also judged as one that is_held has vouched for.
package Chaos::Checker::Observations;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first min);

use Chaos::Checker::Grants qw(is_release);
use Chaos::Checker::Search qw(highest_below);

our @EXPORT_OK = qw(check_observations has_met_full_disk);

my $ROUNDING_SECONDS = 0.001;
my %REASON = (release => 'released', force_release => 'forced');

sub check_observations
{
	my ($lock, $verdict) = @_;
	my $longest_before;
	for my $call (@{ $lock->{calls} })
	{
		_check_history($lock, $call, $verdict) if $call->{kind} eq 'history' && $call->{outcome} eq 'ok';
		next if $call->{kind} ne 'watch' || $call->{outcome} eq 'unknown';
		$longest_before //= highest_below($lock->{grants}, 'live_until', 'got');
		_check_watch($call, $longest_before->($call->{start}), $verdict);
	}
	return;
}

# A shared lock is shown by its newest grant.
sub _check_watch
{
	my ($watch, $grant, $verdict) = @_;
	my $shown = $watch->{token} // 0;
	$verdict->judged('watch');
	$verdict->violation('watch', 'watch returned early with no news', $watch)
	  if $shown == ($watch->{known} // 0)
	  && $watch->{end} - $watch->{start} < ($watch->{wait} // 0) - $ROUNDING_SECONDS;
	return if !$grant || $grant->{live_until} < $watch->{end};
	$verdict->violation('watch', 'watch did not show the live grant', $grant->{acquire}, $watch)
	  if $grant->{shared} ? $shown < $grant->{token} : $shown != $grant->{token};
	return;
}

# The oldest rows are removed first, so those before the first one are not missed.
sub _check_history
{
	my ($lock, $view, $verdict) = @_;
	my @rows = split /[:,]/, $view->{value};
	my %reason = @rows;
	my $oldest = min(keys %reason);
	my ($newest) = reverse grep { $_->{got} < $view->{start} } @{ $lock->{grants} };
	$verdict->violation('history', 'a grant is in the history twice', $view) if @rows > 2 * keys %reason;

	for my $grant (grep { $_->{token} >= $oldest } @{ $lock->{grants} })
	{
		next if !$reason{ $grant->{token} } && has_met_full_disk($lock, $grant, $view);
		my $fault = _history_fault($grant, $reason{ $grant->{token} }, $view, $newest);
		$verdict->judged('history');
		$verdict->violation('history', $fault, @{ $grant->{calls} }, $view) if $fault;
	}
	return;
}

# The keeper gives up the history and the attempts on a full disk.
sub has_met_full_disk
{
	my ($lock, $grant, $view) = @_;
	my $next = first { $_->{token} > $grant->{token} } @{ $lock->{grants} };
	my @releases = grep { is_release($_) && $_->{outcome} eq 'ok' && !$_->{deferred} } @{ $grant->{calls} };
	my $ended_by = min(map({ $_->{end} } $view, @releases), $next ? $next->{got} : ());
	return any { $_->{name} eq 'fill-disk' } $lock->{timeline}->overlapping('fault', $grant->{acquire}{start}, $ended_by);
}

sub _history_fault
{
	my ($grant, $reason, $view, $newest) = @_;
	my @releases = grep { is_release($_) && $_->{outcome} ne 'no' } @{ $grant->{calls} };
	my $certain = first { $_->{outcome} eq 'ok' && $_->{end} < $view->{start} } @releases;
	if (!$reason)
	{
		my $has_ended = $certain || $newest && $newest->{token} > $grant->{token};
		return $has_ended && 'an ended grant is not in the history';
	}
	return 'a live grant is in the history' if $view->{end} < $grant->{live_until};

	my @possible = map { $REASON{ $_->{kind} } } $certain // @releases;
	push @possible, 'expired', $grant->{tied} ? 'disconnected' : () if !$certain;
	return (!any { $_ eq $reason } @possible) && 'the history gives the wrong reason';
}

1;
