# What the checker found: violations, and whether the run proved enough.
package Chaos::Checker::Verdict;

use strict;
use warnings FATAL => 'all';

use List::Util qw(max min sum0 uniq);

my @GUARANTEES = (
	undef,
	'one holder',
	'tokens only rise',
	'a returned token is already safe',
	'lock calls stand outside the transaction',
	"leases run on the server's clock",
	'waiters are served in order',
	'no write after a higher token',
	'no guarded commit after the next grant',
	'a stalled transaction delays by a bounded time');

# A service that refuses everything breaks no guarantee, so these must succeed.
my @VITAL_KINDS = qw(acquire renew release guard write);
my $MIN_SUCCESS_SHARE = 0.25;

my $MAX_FAULTS_SHOWN = 4;

sub new
{
	my ($class, $timeline) = @_;
	return bless { timeline => $timeline, outcomes => {}, judged => [], violations => [] }, $class;
}

sub count_calls
{
	my ($self, $calls) = @_;
	$self->{outcomes}{ $_->{kind} }{ $_->{outcome} }++ for @{$calls};
	return;
}

# Notes an occasion on which the guarantee could have been seen to fail.
sub judged
{
	my ($self, $guarantee) = @_;
	$self->{judged}[$guarantee]++;
	return;
}

# Of each sort of violation, the example that spans the least time is kept.
sub violation
{
	my ($self, $guarantee, $claim, @calls) = @_;
	my ($from, $to) = (min(map { $_->{start} } @calls), max(map { $_->{end} } @calls));
	my $sort = $self->{violations}[$guarantee]{$claim} //= { count => 0 };
	@{$sort}{qw(from to calls)} = ($from, $to, \@calls)
	  if !$sort->{count}++ || $to - $from < $sort->{to} - $sort->{from};
	return;
}

sub violated
{
	my ($self) = @_;
	return grep { $self->{violations}[$_] } 1 .. $#GUARANTEES;
}

# The reasons for which the run proves too little.
sub shortfalls
{
	my ($self) = @_;
	my @reasons = map { "nothing put guarantee $_ to the test" }
	  grep { !$self->{judged}[$_] } 1 .. $#GUARANTEES;
	for my $kind (@VITAL_KINDS)
	{
		my ($ok, @others) = $self->_outcomes($kind);
		my $all = sum0($ok, @others);
		push @reasons, "only $ok of $all $kind calls succeeded" if $ok <= $MIN_SUCCESS_SHARE * $all;
	}
	return @reasons;
}

sub report
{
	my ($self) = @_;
	my @kinds = sort keys %{ $self->{outcomes} };
	my $row = "%-14s %9s %9s %9s\n";
	my $text = sprintf $row, qw(call ok refused unknown);
	$text .= sprintf $row, $_, $self->_outcomes($_) for @kinds;
	$text .= sprintf "%d operations\n\n", sum0 map { $self->_outcomes($_) } @kinds;

	$row = "%-49s %9s %10s\n";
	$text .= sprintf $row, qw(guarantee checks violations);
	for my $number (1 .. $#GUARANTEES)
	{
		$text .= sprintf $row, "$number $GUARANTEES[$number]", $self->{judged}[$number] // 0,
		  sum0 map { $_->{count} } values %{ $self->{violations}[$number] // {} };
	}
	for my $number ($self->violated)
	{
		$text .= $self->_counterexample($number, $_)
		  for sort keys %{ $self->{violations}[$number] };
	}
	return join '', $text, map { "\nTOO LITTLE SUCCEEDED: $_\n" } $self->shortfalls;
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
	my $sort = $self->{violations}[$guarantee]{$claim};
	my @faults = $self->{timeline}->overlapping('fault', @{$sort}{qw(from to)});
	splice @faults, $MAX_FAULTS_SHOWN if @faults > $MAX_FAULTS_SHOWN;
	my @lines =
	  uniq map { $_->{line} } sort { $a->{start} <=> $b->{start} } @{ $sort->{calls} }, @faults;
	return join '', "\nVIOLATION of guarantee $guarantee: $claim (1 of $sort->{count})\n",
	  map { "  $_\n" } @lines;
}

1;
