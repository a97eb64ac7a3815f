# What the checker found: violations, and whether the run proved enough.
package Chaos::Checker::Verdict;

use strict;
use warnings FATAL => 'all';

use List::Util qw(max min pairkeys sum0 uniq);

my @PROMISES = (
	1 => 'one holder',
	2 => 'tokens only rise',
	3 => 'a returned token is already safe',
	4 => 'lock calls stand outside the transaction',
	5 => "leases run on the server's clock",
	6 => 'waiters are served in order',
	7 => 'no write after a higher token',
	8 => 'no guarded commit after the next grant',
	9 => 'a stalled transaction delays by a bounded time',
	refusals => 'a free lock is granted',
	min_hold => 'nobody gets in before it ends',
	watch => 'it tells the present state, and wakes',
	sets => 'one token, and no deadlock',
	shared => 'never more than max_holders',
	grace => 'a lease outlives an outage, and only that',
	once => "a run's work commits exactly once",
	attempts => 'they agree with runs and with the clients',
	jobs => 'they show the last completed run',
	history => 'each end is there once, with its reason',
	delay => 'nobody gets in before it ends',
	withdraw => 'no orphan, and no reported grant is ended',
	places => "a dead waiter's grant ends with its place");
my %DESCRIPTION = @PROMISES;

# A service that refuses everything breaks no guarantee, so these must succeed.
my @VITAL_KINDS = qw(acquire renew release guard write acquire_all acquire_any renew_all
  release_all acquire_shared acquire_once complete finish fail forget watch enqueue withdraw prune);
my @LIBRARIES = qw(threads asyncio node);
my @LIBRARY_KINDS = qw(hold once lead share_out transaction);
my $MIN_SUCCESS_SHARE = 0.25;

my $MAX_FAULTS_SHOWN = 4;

sub new
{
	my ($class, $timeline, $min_success) = @_;
	return bless {
		timeline => $timeline,
		min_success => $min_success // $MIN_SUCCESS_SHARE,
		outcomes => {},
		work => {},
		judged => {},
		violations => {},
	}, $class;
}

sub count_call
{
	my ($self, $kind, $outcome) = @_;
	$self->{outcomes}{$kind}{$outcome}++;
	return;
}

# Notes a library's commit, or a block of its in which a check has passed.
sub count_work
{
	my ($self, $library, $kind) = @_;
	$self->{work}{$library}{$kind}++;
	return;
}

sub operations
{
	my ($self) = @_;
	return sum0 map { values %{$_} } values %{ $self->{outcomes} };
}

# Notes an occasion on which the guarantee could have been seen to fail.
sub judged
{
	my ($self, $guarantee) = @_;
	$self->{judged}{$guarantee}++;
	return;
}

# Of each sort of violation, on each family of lock names, the example that
# spans the least time is kept.
sub violation
{
	my ($self, $guarantee, $claim, @calls) = @_;
	my ($from, $to) = (min(map { $_->{start} } @calls), max(map { $_->{end} } @calls));
	my ($family) = $calls[-1]{lock} =~ /(\w+)/;
	my $sort = $self->{violations}{$guarantee}{"$claim, on $family"} //= { count => 0 };
	@{$sort}{qw(from to calls)} = ($from, $to, \@calls)
	  if !$sort->{count}++ || $to - $from < $sort->{to} - $sort->{from};
	return;
}

sub violated
{
	my ($self) = @_;
	return grep { $self->{violations}{$_} } pairkeys @PROMISES;
}

# The reasons for which the run proves too little.
sub shortfalls
{
	my ($self) = @_;
	my @reasons = map { 'nothing put ' . _title($_) . ' to the test' }
	  grep { !$self->{judged}{$_} } pairkeys @PROMISES;
	for my $kind (@VITAL_KINDS, $self->{outcomes}{hold} ? @LIBRARY_KINDS : ())
	{
		my ($ok, @others) = $self->_outcomes($kind);
		my $all = sum0($ok, @others);
		push @reasons, "only $ok of $all $kind calls succeeded" if $ok <= $self->{min_success} * $all;
	}
	for my $library ($self->{outcomes}{hold} ? @LIBRARIES : ())
	{
		push @reasons, map { "nothing worked in $_ with $library" } grep { !$self->{work}{$library}{$_} } @LIBRARY_KINDS;
	}
	return @reasons;
}

# Those of them that a longer run would mend.
sub untested
{
	my ($self) = @_;
	return grep { /\A(?:nothing|only 0) / } $self->shortfalls;
}

sub report
{
	my ($self) = @_;
	my @kinds = sort keys %{ $self->{outcomes} };
	my $row = "%-14s %9s %9s %9s\n";
	my $text = sprintf $row, qw(call ok refused unknown);
	$text .= sprintf $row, $_, $self->_outcomes($_) for @kinds;
	$text .= sprintf "%d operations\n\n", $self->operations;

	$row = "%-8s %-46s %9s %10s\n";
	$text .= sprintf $row, 'promise', '', qw(checks violations);
	for my $promise (pairkeys @PROMISES)
	{
		$text .= sprintf $row, $promise, $DESCRIPTION{$promise}, $self->{judged}{$promise} // 0,
		  sum0 map { $_->{count} } values %{ $self->{violations}{$promise} // {} };
	}
	for my $promise ($self->violated)
	{
		$text .= $self->_counterexample($promise, $_) for sort keys %{ $self->{violations}{$promise} };
	}
	return join '', $text, map { "\nTOO LITTLE SUCCEEDED: $_\n" } $self->shortfalls;
}

sub _title
{
	my ($promise) = @_;
	return $promise =~ /\d/ ? "guarantee $promise" : $promise;
}

sub _outcomes
{
	my ($self, $kind) = @_;
	my $counts = $self->{outcomes}{$kind} // {};
	return map { $counts->{$_} // 0 } qw(ok no unknown);
}

sub _counterexample
{
	my ($self, $guarantee, $claim) = @_;
	my $sort = $self->{violations}{$guarantee}{$claim};
	my @faults = $self->{timeline}->overlapping('fault', @{$sort}{qw(from to)});
	splice @faults, $MAX_FAULTS_SHOWN if @faults > $MAX_FAULTS_SHOWN;
	my @lines =
	  uniq map { $_->{line} } sort { $a->{start} <=> $b->{start} } @{ $sort->{calls} }, @faults;
	return join '', "\nVIOLATION of ", _title($guarantee), ": $claim (1 of $sort->{count})\n",
	  map { "  $_\n" } @lines;
}

1;
