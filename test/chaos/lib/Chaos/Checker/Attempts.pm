# What the views attempts and runs hold at the end must be what the clients did and
# were told. And finish records a run unless complete was called under its token.
#
# The rules are about a token's story, which has:
#   calls      every call that returned or named it
#   told       the first of them that gave it to a client, for a run
#   grant      as Grants has it, unless only withdraw returned the token
#   attempts   its rows in attempts
#   record     its row in runs
#   recorders  the calls that may have recorded its run
#   forgets    the calls that may have removed that record
package Chaos::Checker::Attempts;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first);

use Chaos::Checker::Grants qw(latest_end);
use Chaos::Checker::Observations qw(has_met_full_disk);

our @EXPORT_OK = qw(check_attempts);

sub check_attempts
{
	my ($lock, $verdict) = @_;
	return if !@{ $lock->{rows} } && !any { $_->{run} } @{ $lock->{acquires} };
	my ($audit) = $lock->{timeline}->overlapping('audit', 0, 'Inf');
	my %requests;
	push @{ $requests{ $_->{holder} // $_->{request} } }, $_ for grep { $_->{run} } @{ $lock->{acquires} };

	for my $story (_stories($lock, \%requests))
	{
		my @faults = map { _finish_fault($story, $_) } _calls($story, 'finish');
		push @faults, _record_fault($story), _attempt_fault($lock, $story, \%requests, $audit) if $audit;
		my @rows = (@{ $story->{attempts} }, $story->{record} // ());
		$verdict->judged('attempts') if @rows;
		$verdict->violation('attempts', $_, @{ $story->{calls} }, @rows) for grep { $_ } @faults;
	}
	return;
}

sub _stories
{
	my ($lock, $requests) = @_;
	my (%stories, %forgets);
	my $story_of = sub { my ($of) = @_; return $stories{ $of->{token} } //= { calls => [], attempts => [] } };
	push @{ $story_of->($_)->{calls} }, $_ for grep { $_->{token} } @{ $lock->{calls} };
	push @{ $story_of->($_)->{attempts} }, $_ for grep { $_->{view} eq 'attempts' } @{ $lock->{rows} };
	$story_of->($_)->{record} = $_ for grep { $_->{view} eq 'runs' } @{ $lock->{rows} };
	$story_of->($_)->{grant} = $_ for @{ $lock->{grants} };
	push @{ $forgets{ $_->{run} } }, $_ for grep { $_->{kind} eq 'forget' && $_->{outcome} ne 'no' } @{ $lock->{calls} };

	for my $story (values %stories)
	{
		$story->{told} = first { $_->{outcome} eq 'ok' && $requests->{ $_->{holder} // $_->{request} } }
		  _calls($story, 'acquire'), _calls($story, 'withdraw');
		my ($first) = my @recorders = grep { _may_record($story, $_) } @{ $story->{calls} };
		$story->{recorders} = \@recorders;
		$story->{forgets} =
		  [ grep { $_->{outcome} eq 'unknown' || $_->{end} > $first->{start} } $first ? @{ $forgets{ $first->{run} } // [] } : () ];
	}
	return values %stories;
}

sub _calls
{
	my ($story, $kind) = @_;
	return grep { $_->{kind} eq $kind } @{ $story->{calls} };
}

sub _may_record
{
	my ($story, $call) = @_;
	return 0 if $call->{outcome} eq 'no' || !$call->{run};
	return $call->{kind} eq 'write' if $call->{kind} ne 'finish';
	return !any { $_->{outcome} eq 'ok' && $_->{end} < $call->{start} } _calls($story, 'complete');
}

sub _was_recorded
{
	my ($story) = @_;
	return @{ $story->{recorders} } && any { $_->{outcome} eq 'ok' } @{ $story->{recorders} }, _calls($story, 'finish');
}

sub _finish_fault
{
	my ($story, $finish) = @_;
	return !@{ $story->{recorders} } && 'finish recorded a run whose work was rolled back' if $finish->{outcome} eq 'ok';
	return if $finish->{outcome} ne 'no' || $finish->{value} ne '-';
	return 'finish said false though complete was never called' if !_calls($story, 'complete');
	return !@{ $story->{forgets} }
	  && (any { $_->{outcome} eq 'ok' && $_->{end} < $finish->{start} } @{ $story->{recorders} })
	  && 'finish said false of a run that was recorded';
}

sub _record_fault
{
	my ($story) = @_;
	my ($attempt, $record) = ($story->{attempts}[0], $story->{record});
	my $is_completed = $attempt && $attempt->{value} eq 'completed';
	return !@{ $story->{forgets} } && ($is_completed || _was_recorded($story)) && 'a completed run has no record' if !$record;
	return 'a run has a record that no call can have made' if !@{ $story->{recorders} };
	return $attempt
	  && (!$is_completed || any { $attempt->{$_} ne $record->{$_} } qw(run holder))
	  && 'an attempt disagrees with its record';
}

sub _attempt_fault
{
	my ($lock, $story, $requests, $audit) = @_;
	my ($told, $attempt, @more) = ($story->{told}, @{ $story->{attempts} });
	return $told && !_may_be_missing($lock, $story, $audit) && 'a grant for a run has no attempt' if !$attempt;
	return 'a grant has several attempts' if @more;

	my @asked = grep { $_->{run} eq $attempt->{run} } @{ $requests->{ $attempt->{holder} } // [] };
	return 'an attempt has the wrong holder or run' if !@asked || $told && !any { $_->{request} eq $told->{request} } @asked;
	return 'a grant that nobody was told of has an attempt' if !$told && !any { $_->{outcome} eq 'unknown' } @asked;

	my $ending = join ' ', $attempt->{value}, $attempt->{detail} // ();
	return if any { $_ eq $ending } _possible_endings($lock, $story, $audit);
	return $ending eq 'running' ? 'an attempt is running after its grant' : 'an attempt has the wrong outcome or detail';
}

# The release from which the cluster was upgraded kept no attempts.
sub _may_be_missing
{
	my ($lock, $story, $audit) = @_;
	my $told = $story->{told};
	return 1 if $told->{token} <= $audit->{whole_above};
	return 1 if any { $_->{name} eq 'upgrade' } $lock->{timeline}->overlapping('fault', $told->{start}, 'Inf');
	my $grant = $story->{grant} // { %{$story}, token => $told->{token}, acquire => $lock->{requests}{ $told->{request} }[0] };
	return has_met_full_disk($lock, $grant, $audit);
}

# Each is an outcome, and then the detail if there is one. No client forces the end of a run's grant.
sub _possible_endings
{
	my ($lock, $story, $audit) = @_;
	my @releases = grep { $_->{outcome} ne 'no' } _calls($story, 'release');
	my $certain = first { $_->{outcome} eq 'ok' } @releases;
	my @details = map { $_->{detail} ? " $_->{detail}" : '' } $certain // @releases;
	my @completed = @{ $story->{recorders} } ? map { "completed$_" } @details, $certain ? () : '' : ();

	# A record that is forgotten before the keeper has seen it leaves no trace.
	return @completed if _was_recorded($story) && !any { !$certain || $_->{start} < $certain->{end} } @{ $story->{forgets} };
	my @endings = (@completed, map { "failed$_" } @details);
	return @endings if $certain;

	my $grant = $story->{grant} or return @endings, 'running', 'lost expired';
	push @endings, 'lost expired' if $audit->{end} >= $grant->{live_until};
	push @endings, 'running' if $grant == $lock->{grants}[-1] && $audit->{start} <= latest_end($grant, $audit, $lock->{timeline});
	return @endings;
}

1;
