# Guarantees 4 (lock calls stand outside transactions), 7 (the fence),
# 8 (guards) and 9 (bounded delay). Each lock stands for one resource.
package Chaos::Checker::Transactions;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::Checker::Search qw(highest_below);

our @EXPORT_OK = qw(check_transactions);

# What a call is behind, the promise that bounds its wait, and how that is broken.
my %WAIT = (
	caller => [ 4, 'a stalled transaction held a call up beyond the bound' ],
	writer => [ 9, 'a stalled transaction held a call up beyond the bound' ],
	set => [ sets => 'sets held each other up beyond the bound' ],
	holder => [ watch => 'watch slept through the end of a grant' ]);

sub check_transactions
{
	my ($lock, $verdict) = @_;
	my @succeeded = grep { $_->{outcome} eq 'ok' } @{ $lock->{calls} };
	my @commits = grep { $_->{kind} eq 'write' || $_->{kind} eq 'raise' } @succeeded;
	_check_fence([ grep { $_->{fenced} } @commits ], $verdict);
	_check_counter([ grep { $_->{count} } @commits ], $verdict);
	_check_delay($lock, $_, $verdict) for grep { $_->{behind} } @{ $lock->{calls} };
	for my $call (grep { $_->{kind} eq 'leftovers' } @succeeded)
	{
		$verdict->judged(4);
		$verdict->violation(4, "a lock call committed its caller's write", $call) if $call->{value};
	}
	return;
}

sub _check_fence
{
	my ($commits, $verdict) = @_;
	my $highest_before = highest_below($commits, 'token', 'end');
	for my $write (grep { $_->{kind} eq 'write' } @{$commits})
	{
		my $highest = $highest_before->($write->{start}) or next;
		$verdict->judged(7);
		$verdict->violation(7, 'a write committed after one with a higher token', $highest, $write)
		  if $highest->{token} > $write->{token};
	}
	return;
}

# A counter's versions give the exact order of its commits, overlapping or not.
# Unknown writes between two known ones raise version and count alike.
sub _check_counter
{
	my ($writes, $verdict) = @_;
	$_->{version} //= $_->{value} for @{$writes};
	my $previous;
	for my $write (sort { $a->{version} <=> $b->{version} } @{$writes})
	{
		my $fault = $previous && _counter_fault($previous, $write);
		$verdict->violation($write->{guarded} ? 8 : 7, $fault, $previous, $write) if $fault;
		$previous = $write;
	}
	return;
}

sub _counter_fault
{
	my ($earlier, $later) = @_;
	my $commits = $later->{version} - $earlier->{version};
	return 'a committed write vanished' if $commits == 0;
	return 'a write committed after one with a higher token' if $later->{token} < $earlier->{token};
	return 'an update was lost' if $later->{count} - $earlier->{count} != $commits;
	return;
}

sub _check_delay
{
	my ($lock, $call, $verdict) = @_;
	my ($guarantee, $claim) = @{ $WAIT{ $call->{behind} } };
	$verdict->judged($guarantee) if $call->{outcome} ne 'unknown';
	return if !$lock->{timeline}->exceeds_bound(@{$call}{qw(start end)});
	my ($stalled) =
	  reverse grep { !$_->{behind} && $_->{start} < $call->{start} } @{ $lock->{calls} };
	return $verdict->violation($guarantee, $claim, $stalled // (), $call);
}

1;
