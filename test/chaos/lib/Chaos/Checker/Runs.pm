# Run once: a run's work commits once, and once more each time it is forgotten;
# and a run is said to be done exactly when its work, or finish, has committed.
package Chaos::Checker::Runs;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use List::Util qw(any first);

our @EXPORT_OK = qw(check_runs);

sub check_runs
{
	my ($lock, $verdict) = @_;
	my %calls_by_run;
	push @{ $calls_by_run{ $_->{run} } }, $_ for grep { $_->{run} } @{ $lock->{calls} };
	for my $calls (values %calls_by_run)
	{
		my @effective = grep { $_->{outcome} ne 'no' } @{$calls};
		my %run = (
			commits => [ grep { $_->{kind} eq 'write' || $_->{kind} eq 'finish' } @effective ],
			forgets => [ grep { $_->{kind} eq 'forget' } @effective ],
			dones => [ grep { $_->{outcome} eq 'no' && ($_->{done} || $_->{value} eq 'LF005') } @{$calls} ]);
		_check_committed_once(\%run, $_, $verdict) for grep { $_->{outcome} eq 'ok' && $_->{times} } @{ $run{commits} };
		_check_done(\%run, $_, $verdict) for @{ $run{dones} };
		_check_uncommitted(\%run, $_, $verdict) for grep { $_->{kind} eq 'uncommitted' && $_->{outcome} eq 'no' } @{$calls};
		_check_job(\%run, $_, $verdict) for grep { $_->{kind} eq 'job' && $_->{outcome} ne 'unknown' } @{$calls};
		_check_granted(\%run, $_, $verdict)
		  for grep { $_->{kind} eq 'acquire' && $_->{outcome} eq 'ok' } @effective;
	}
	return;
}

# Whether some of the call's effect can lie between the two moments.
sub _may_fall_between
{
	my ($call, $from, $to) = @_;
	return $call->{start} < $to && ($call->{outcome} eq 'unknown' || $call->{end} > $from);
}

# "times" counts the run's commits in the database, the unknown ones included.
sub _check_committed_once
{
	my ($run, $commit, $verdict) = @_;
	$verdict->judged('once');
	$verdict->violation('once', "a run's work was committed again", @{ $run->{commits} })
	  if $commit->{times} > 1 + grep { $_->{start} < $commit->{end} } @{ $run->{forgets} };
	return;
}

sub _check_done
{
	my ($run, $done, $verdict) = @_;
	my ($forget) = reverse grep { $_->{outcome} eq 'ok' && $_->{end} < $done->{start} } @{ $run->{forgets} };
	$verdict->judged('once');
	return if any { _may_fall_between($_, $forget ? $forget->{start} : 0, $done->{end}) } @{ $run->{commits} };
	return $verdict->violation('once',
		$forget ? 'a forgotten run was said to be done' : 'a run was said to be done before it was',
		$forget // (), $done);
}

# Nobody forgets a library's runs, so only a failover explains this, and only of a commit that no standby had.
sub _check_uncommitted
{
	my ($run, $claim, $verdict) = @_;
	my $commit = first { $_->{outcome} eq 'ok' && $_->{token} == $claim->{token} } @{ $run->{commits} };
	$verdict->violation('once', 'confirmed work was said not to have committed', $commit, $claim) if $commit;
	return;
}

# A job that is looked at has one run, which nobody forgets.
sub _check_job
{
	my ($run, $job, $verdict) = @_;
	my @possible = (
		(any { $_->{start} < $job->{end} } @{ $run->{commits} }) ? $job->{run} : (),
		(any { $_->{outcome} eq 'ok' && $_->{end} < $job->{start} } @{ $run->{commits} }) ? () : 'none');
	$verdict->judged('jobs');
	$verdict->violation('jobs', 'a job is missing, or has the wrong last run', @{ $run->{commits} }, $job)
	  if !any { $_ eq $job->{value} } @possible;
	return;
}

# By guarantee 8, a commit under a lower token came before the grant. LF005 is
# no evidence, since no quorum confirms it.
sub _check_granted
{
	my ($run, $grant, $verdict) = @_;
	my @evidence = (
		grep({ $_->{outcome} eq 'ok' && $_->{token} < $grant->{token} } @{ $run->{commits} }),
		grep { $_->{done} && $_->{end} < $grant->{start} } @{ $run->{dones} });
	my $standing = first {
		my $from = $_->{start};
		!any { _may_fall_between($_, $from, $grant->{end}) } @{ $run->{forgets} }
	} @evidence;
	$verdict->violation('once', 'a run that was done was granted again', $standing, $grant) if $standing;
	return;
}

1;
