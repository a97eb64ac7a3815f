# The checker: holds a history against the nine guarantees.
#
# It knows only what clients saw and when, and reports a violation only if no
# timing inside the calls and no resolution of the unknown ones explains it.
# Locks are independent but for their tokens, so they are judged one at a time.
package Chaos::Checker;

use strict;
use warnings FATAL => 'all';

use Chaos::Checker::Grants qw(grants_of);
use Chaos::Checker::Leases qw(check_leases);
use Chaos::Checker::Queue qw(check_queue);
use Chaos::Checker::Timeline;
use Chaos::Checker::Tokens qw(check_tokens);
use Chaos::Checker::Transactions qw(check_transactions);
use Chaos::Checker::Verdict;
use Chaos::History qw(parse_line);

# $bound is how many seconds of working time a call may be kept waiting.
sub new
{
	my ($class, %options) = @_;
	return bless {
		lines => {},
		timeline => Chaos::Checker::Timeline->new($options{bound}),
	}, $class;
}

sub add_line
{
	my ($self, $line) = @_;
	my ($lock, $end, $outcome) = $line =~ /\A\S+ \S+ (\S+) .*?=> (\S+) (ok|no|unknown) \S+\z/
	  or die "malformed history line: $line\n";
	return $self->{timeline}->add_window(parse_line($line)) if $lock eq '-';
	$self->{timeline}->add_success($end) if $outcome eq 'ok';
	push @{ $self->{lines}{$lock} }, $line;
	return;
}

sub verdict
{
	my ($self) = @_;
	my $timeline = $self->{timeline};
	my $verdict = Chaos::Checker::Verdict->new($timeline);
	my @issued;
	for my $name (sort keys %{ $self->{lines} })
	{
		my @calls =
		  sort { $a->{start} <=> $b->{start} }
		  map { parse_line($_) } @{ delete $self->{lines}{$name} };
		$verdict->count_calls(\@calls);
		_discount_deposed($timeline, \@calls);
		my $lock =
		  { calls => \@calls, grants => grants_of(\@calls, $timeline), timeline => $timeline };
		check_leases($lock, $verdict);
		check_queue($lock, $verdict);
		check_transactions($lock, $verdict);
		push @issued, map { +{ %{$_}{qw(token asked got lines)} } } @{ $lock->{grants} };
	}
	check_tokens(\@issued, $verdict);
	return $verdict;
}

# A deposed primary answers without a quorum when it refuses, and for grants
# that are not durable. Such answers describe a past that its successor has left.
sub _discount_deposed
{
	my ($timeline, $calls) = @_;
	for my $call (grep { $_->{outcome} eq 'no' || $_->{volatile} } @{$calls})
	{
		$call->{outcome} = 'unknown' if $timeline->was_deposed($call);
	}
	return;
}

1;
