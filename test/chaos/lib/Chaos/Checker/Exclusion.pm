# When a lock may not be granted: beside a grant that excludes it (guarantee 1),
# during a min_hold, and during the delay of a policy or of fail.
package Chaos::Checker::Exclusion;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first min);

use Chaos::Checker::Grants qw(earliest_end is_graced_at);

our @EXPORT_OK = qw(check_exclusion);

# Answers can arrive out of order, so grants are taken in the order of their
# tokens. Those still live when a later one was returned were live when it was made.
sub check_exclusion
{
	my ($lock, $verdict) = @_;
	my $grants = $lock->{grants};
	my @first_answer_from = (('Inf') x (@{$grants} + 1));
	$first_answer_from[$_] = min($grants->[$_]{got}, $first_answer_from[ $_ + 1 ])
	  for reverse keys @{$grants};

	my @earlier;
	for my $place (keys @{$grants})
	{
		my $grant = $grants->[$place];
		@earlier = grep { $_->{live_until} > $first_answer_from[$place] } @earlier;
		_check_set($grant->{acquire}, $verdict) if $grant->{acquire}{set};
		if ($place)
		{
			_check_company($grant, [ grep { $_->{live_until} > $grant->{got} } @earlier ], $verdict);
			_check_min_hold($grants->[ $place - 1 ], $grant, $lock->{timeline}, $verdict);
			_check_delay_of_failure($grants->[ $place - 1 ], $grant, $lock->{timeline}, $verdict);
			_check_delay($grants->[ $place - 1 ], $grant, $lock->{timeline}, $verdict);
		}
		push @earlier, $grant;
	}
	return;
}

sub _check_set
{
	my ($acquire, $verdict) = @_;
	$verdict->judged('sets');
	$verdict->violation('sets', 'acquire_any gave too many locks, or several tokens', $acquire)
	  if $acquire->{misshapen};
	return;
}

sub _check_company
{
	my ($grant, $live, $verdict) = @_;
	$verdict->judged(1);
	return if !@{$live};

	if (my $excluding = first { !$_->{shared} || !$grant->{shared} } @{$live})
	{
		return $verdict->violation(
			is_graced_at($excluding, $grant->{got}) ? 'grace' : 1,
			'the lock was granted while an earlier grant was live',
			@{$excluding}{qw(acquire basis)}, $grant->{acquire});
	}
	my @acquires = map { $_->{acquire} } @{$live}, $grant;
	$verdict->judged('shared');
	$verdict->violation('shared', 'a semaphore had too many holders', @acquires)
	  if any { $_->{max_holders} && $_->{max_holders} < @acquires } @acquires;
	return;
}

sub _check_min_hold
{
	my ($old, $new, $timeline, $verdict) = @_;
	my $release = first { $_->{min_hold} && $_->{outcome} eq 'ok' } @{ $old->{calls} } or return;
	return if any { $_->{kind} eq 'force_release' && $_->{start} < $new->{got} } @{ $old->{calls} };
	$verdict->judged('min_hold');
	$verdict->violation('min_hold', 'the lock was granted during a min_hold',
		$old->{acquire}, $release, $new->{acquire})
	  if $new->{got} < earliest_end($old->{attempts}[0], $old->{asked} + $release->{min_hold}, $timeline);
	return;
}

sub _check_delay_of_failure
{
	my ($old, $new, $timeline, $verdict) = @_;
	my $fail = first { $_->{kind} eq 'release' && $_->{delay} && $_->{outcome} eq 'ok' } @{ $old->{calls} } or return;
	$verdict->judged('delay');
	$verdict->violation('delay', 'the lock was granted during the delay of a failure', $fail, $new->{acquire})
	  if $new->{got} < earliest_end($fail, $fail->{start} + $fail->{delay}, $timeline);
	return;
}

sub _check_delay
{
	my ($old, $new, $timeline, $verdict) = @_;
	my $delay = $old->{acquire}{delay} or return;
	return if any { $_->{kind} eq 'release' && $_->{outcome} ne 'no' } @{ $old->{calls} };
	$verdict->judged('delay');
	$verdict->violation('delay', "the lock was granted during its policy's delay",
		@{ $old->{calls} }, $new->{acquire})
	  if $new->{got} < earliest_end($old->{acquire}, $old->{live_until} + $delay, $timeline);
	return;
}

1;
