# The checker: holds a history against the guarantees and the other promises.
#
# It knows only what clients saw and when, and reports a violation only if no
# timing inside the calls and no resolution of the unknown ones explains it.
# Locks are independent but for their tokens, so they are judged one at a time.
package Chaos::Checker;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);

use Chaos::Checker::Attempts qw(check_attempts);
use Chaos::Checker::Blocks qw(blocks_of);
use Chaos::Checker::Calls qw(call_on);
use Chaos::Checker::Exclusion qw(check_exclusion);
use Chaos::Checker::Grants qw(grants_of);
use Chaos::Checker::Leases qw(check_leases);
use Chaos::Checker::Observations qw(check_observations);
use Chaos::Checker::Places qw(queued_requests check_withdrawals);
use Chaos::Checker::Queue qw(check_queue);
use Chaos::Checker::Refusals qw(check_refusals);
use Chaos::Checker::Runs qw(check_runs);
use Chaos::Checker::Timeline;
use Chaos::Checker::Tokens qw(tokens_issued check_tokens);
use Chaos::Checker::Transactions qw(check_transactions);
use Chaos::Checker::Verdict;
use Chaos::History qw(parse_line read_lines);

our @EXPORT_OK = qw(check_history);

my @RULES = (
	\&check_exclusion, \&check_leases, \&check_queue, \&check_refusals,
	\&check_transactions, \&check_runs, \&check_observations, \&check_withdrawals,
	\&check_attempts);

# The libraries have locks of their own, whose renewals and releases the history does not show.
my @LIBRARY_RULES = (\&check_exclusion, \&check_transactions, \&check_runs);

sub check_history
{
	my ($directory, $patience, $min_success) = @_;
	my $checker = __PACKAGE__->new(bound => $patience / 3, min_success => $min_success);
	read_lines($directory, sub { $checker->add_line(@_) });
	return $checker->verdict;
}

# $bound is how many seconds of working time a call may be kept waiting.
sub new
{
	my ($class, %options) = @_;
	my $timeline = Chaos::Checker::Timeline->new($options{bound});
	return bless {
		lines => {},
		rows => {},
		timeline => $timeline,
		verdict => Chaos::Checker::Verdict->new($timeline, $options{min_success}),
	}, $class;
}

sub add_line
{
	my ($self, $line) = @_;
	my ($start, $kind, $locks, $end, $outcome) =
	  $line =~ /\A(\S+) (\S+) (\S+) .*?=> (\S+) (ok|no|unknown) \S+\z/
	  or die "malformed history line: $line\n";
	return $self->{timeline}->add_window(parse_line($line)) if $locks eq '-';
	return push @{ $self->{rows}{$locks} }, parse_line($line) if $kind eq 'row';
	$self->{verdict}->count_call($kind, $outcome);
	if ($outcome eq 'ok')
	{
		$self->{timeline}->add_success($end);
		if (my ($library) = $line =~ / library=(\S+)/)
		{
			$self->{verdict}->count_work($library, $kind) if $kind eq 'transaction' || $line =~ / checked=/;
		}
		$self->{timeline}->add_confirmation($start, $end) if $kind eq 'acquire' && $line !~ / volatile=/;
	}
	push @{ $self->{lines}{$_} }, $line for split /,/, $locks;
	return;
}

sub verdict
{
	my ($self) = @_;
	my ($timeline, $verdict) = @{$self}{qw(timeline verdict)};
	my @issued;
	for my $name (sort keys %{ $self->{lines} })
	{
		my @calls =
		  sort { $a->{start} <=> $b->{start} }
		  map { call_on($name, $_) } @{ delete $self->{lines}{$name} };
		my @acquires = grep { $_->{kind} eq 'acquire' } @calls;

		# A deposed primary answers without a quorum when it refuses, in a view, and
		# for grants that are not durable. Its successor has left that past behind.
		$_->{outcome} = 'unknown' for grep { _needs_no_quorum($_) } $timeline->calls_during(deposed => \@calls);
		push @issued, tokens_issued(\@acquires);

		# A lagging standby's promotion, or a restored snapshot, may undo anything but the order of tokens.
		$_->{outcome} = 'unknown' for $timeline->calls_during(lost => \@calls);

		my %lock = (calls => \@calls, acquires => \@acquires, timeline => $timeline, rows => $self->{rows}{$name} // []);
		my $is_library = $calls[0]{library};
		$lock{grants} = $is_library ? blocks_of(\@acquires, $timeline) : grants_of(\@calls, $timeline);
		$lock{requests} = queued_requests(\@calls, $timeline);
		$_->(\%lock, $verdict) for $is_library ? @LIBRARY_RULES : @RULES;
	}
	check_tokens(\@issued, $verdict);
	return $verdict;
}

sub _needs_no_quorum
{
	my ($call) = @_;
	return $call->{outcome} eq 'no' && !$call->{done} || $call->{volatile} || $call->{kind} =~ /\A(?:history|job)\z/;
}

1;
