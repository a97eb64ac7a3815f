# Guarantees 3 (a returned token is safe) and 5 (leases), grace, and the parts
# of 1, 4 and 8 that are about a grant's life.
package Chaos::Checker::Leases;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first reduce);

use Chaos::Checker::Grants qw(latest_end is_graced_at is_release);
use Chaos::Checker::Places qw(may_be_cut_short);
use Chaos::Checker::Search qw(highest_below);

our @EXPORT_OK = qw(check_leases);

my %IS_LOCK_CALL = map { $_ => 1 } qw(acquire renew is_held release force_release watch withdraw);

sub check_leases
{
	my ($lock, $verdict) = @_;
	_check_superseded_stay_dead($lock, $verdict);
	_check_quorum($lock, $verdict);
	for my $grant (@{ $lock->{grants} })
	{
		_check_not_lost($grant, $lock, $verdict);
		_check_not_stretched($grant, $lock->{timeline}, $verdict);
		_check_not_revived($grant, $lock->{timeline}, $verdict);
	}
	return;
}

sub _is_guarded_commit
{
	my ($call) = @_;
	return $call->{kind} eq 'write' && $call->{guarded};
}

# Whether the answer means that the call's token was the live grant. A
# force_release also says true for ending a min_hold or a delay.
sub _shows_live
{
	my ($call) = @_;
	return $call->{outcome} eq 'ok'
	  && $call->{token}
	  && !$call->{may_only_open}
	  && ($IS_LOCK_CALL{ $call->{kind} } || _is_guarded_commit($call));
}

sub _reports_end
{
	my ($call) = @_;
	return $IS_LOCK_CALL{ $call->{kind} } if $call->{outcome} eq 'no';
	return $call->{outcome} eq 'ok' && is_release($call) && !$call->{deferred};
}

sub _restarted_between
{
	my ($timeline, $earlier, $later) = @_;
	return scalar $timeline->overlapping('restart', $earlier->{start}, $later->{end});
}

sub _may_be_forgotten
{
	my ($timeline, $earlier, $later) = @_;
	return $earlier->{volatile} && _restarted_between($timeline, $earlier, $later);
}

sub _check_superseded_stay_dead
{
	my ($lock, $verdict) = @_;
	my @exclusive = grep { !$_->{shared} } @{ $lock->{grants} };
	my %is_exclusive = map { $_->{token} => 1 } @exclusive;
	my $newest_before = highest_below($lock->{grants}, 'token', 'got');
	my $newest_exclusive_before =
	  (any { $_->{shared} } @{ $lock->{acquires} }) ? highest_below(\@exclusive, 'token', 'got') : $newest_before;
	for my $call (grep { $_->{kind} ne 'acquire' && _shows_live($_) } @{ $lock->{calls} })
	{
		my $newest =
		  ($is_exclusive{ $call->{token} } ? $newest_before : $newest_exclusive_before)->($call->{start});
		my $guarantee = _is_guarded_commit($call) ? 8 : 1;
		$verdict->judged($guarantee);
		next if !$newest || $newest->{token} <= $call->{token};
		next if _may_be_forgotten($lock->{timeline}, $newest->{acquire}, $call);
		$verdict->violation($guarantee, 'a token was honoured after the next one was granted',
			$newest->{acquire}, $call);
	}
	return;
}

# A watch waits only for the commits before it, which the quorum may have confirmed before it went.
sub _may_show_confirmed_state
{
	my ($call, $window, $lock) = @_;
	return 0 if $call->{kind} ne 'watch';
	my $grant = first { $_->{token} == $call->{token} } @{ $lock->{grants} };
	return $grant->{asked} <= $window->{start} if $grant;
	return any { $_->{outcome} ne 'ok' && $_->{start} <= $window->{start} } @{ $lock->{acquires} };
}

sub _check_quorum
{
	my ($lock, $verdict) = @_;
	for my $call (grep { $IS_LOCK_CALL{ $_->{kind} } || $_->{kind} eq 'finish' } @{ $lock->{calls} })
	{
		next if $call->{volatile} || $call->{deferred} || $call->{outcome} eq 'no' && !$call->{done};
		my $window = $lock->{timeline}->without_quorum($call) or next;
		$verdict->judged(3);
		$verdict->violation(3, 'a call succeeded that no standby can have confirmed', $window,
			$call)
		  if $call->{outcome} ne 'unknown' && !_may_show_confirmed_state($call, $window, $lock);
	}
	return;
}

sub _check_not_lost
{
	my ($grant, $lock, $verdict) = @_;
	my @refused = grep { $_->{outcome} eq 'no' && !$_->{waiting} && !may_be_cut_short($lock, $_) } @{ $grant->{attempts} };
	for my $call (@{ $grant->{calls} }, @refused)
	{
		next if $call->{start} < $grant->{got} || $call->{end} > $grant->{live_until};
		next if $call->{outcome} eq 'unknown';
		my $guarantee =
			is_graced_at($grant, $call->{end}) ? 'grace'
		  : _restarted_between($lock->{timeline}, $grant->{basis}, $call) ? 3
		  : $grant->{acquire}{rolled_back} ? 4
		  : 5;
		$verdict->judged($guarantee);

		# A write can also be refused for touching no row.
		next if $call->{outcome} eq 'ok' || !_reports_end($call) && $call->{value} ne 'LF001';
		return $verdict->violation($guarantee, 'a grant was gone before its lease ended',
			$grant->{acquire}, $grant->{basis}, $call);
	}
	return;
}

sub _check_not_stretched
{
	my ($grant, $timeline, $verdict) = @_;
	my $first_end = $grant->{got} + $grant->{acquire}{ttl};
	for my $call (grep { $_->{start} > $first_end && _shows_live($_) } @{ $grant->{calls} })
	{
		next if $call->{start} <= latest_end($grant, $call, $timeline);
		my @renewals = grep { $_->{ttl} && $_->{start} < $call->{start} } @{ $grant->{calls} };
		return $verdict->violation(
			_is_guarded_commit($call) ? 8 : $grant->{acquire}{grace} ? 'grace' : 5,
			'a token was honoured after its lease had run out',
			$grant->{acquire}, $renewals[-1], $call);
	}
	return;
}

sub _check_not_revived
{
	my ($grant, $timeline, $verdict) = @_;
	my $end = reduce { $a->{end} < $b->{end} ? $a : $b }
	  grep { _reports_end($_) } @{ $grant->{calls} };
	return if !$end;
	for my $call (grep { $_->{start} > $end->{end} } @{ $grant->{calls} })
	{
		$verdict->judged(5);
		next if !_shows_live($call) || _may_be_forgotten($timeline, $end, $call);
		my $guarantee =
			_is_guarded_commit($call) ? 8
		  : $end->{outcome} eq 'ok' && _restarted_between($timeline, $end, $call) ? 3
		  : 5;
		return $verdict->violation($guarantee, 'a grant was live again after its end was reported',
			$end, $call);
	}
	return;
}

1;
