# Measures what it costs to keep many places in the queues, on a new server, and makes their table.
package Bench::Waiters;

use strict;
use warnings;

use Bench::Calls    qw(renewing);
use Bench::Deadline qw(attempt_case);
use Bench::Format   qw(whole milliseconds);
use Bench::Load;
use Bench::Postgres;
use Bench::Tools qw(read_file process_figure cpu_seconds now progress);
use Carp         qw(croak);
use Digest::MD5  qw(md5_hex);
use List::Util   qw(max pairkeys pairvalues sum0);
use POSIX        qw(ceil);
use Time::HiRes  qw(sleep);

my $CONNECTIONS = 3;

# The longest retry_in, which is what a queue that stands still comes to.
my $PASS_SECONDS = 3;

# Together they outlast a place that is not kept.
my $PASSES = 4;

my $PER_CALL = 1000;
my @CASES    = ({ waiters => 10_000 }, { waiters => 100_000 }, { waiters => 100_000, own_locks => 1 });

my $ENQUEUE = q{SELECT count(*), sum(place) FROM lockfence.enqueue($1) WHERE state = 'waiting'};

# Takes the locks, and returns the calls that wait for them.  Names and holders are as long as the
# load driver's, and an id is as long as a UUID.
sub prepare_calls {
	my ($session, $case) = @_;
	my @waiters = 1 .. $case->{waiters};
	my (@calls, %is_held);

	while (my @numbers = splice @waiters, 0, $PER_CALL) {
		my @names = map { 'jobs.billing.shard' . md5_hex($case->{own_locks} ? $_ : 0) } @numbers;
		my @free  = grep { !$is_held{$_}++ } @names;
		my @requests =
		  map { sprintf '{"id":"%036d","names":["%s"],"holder":"waiter-%023d"}', $numbers[$_], $names[$_], $numbers[$_] }
		  keys @numbers;

		$session->run(q{SELECT lockfence.acquire_all($1, 'holder', '1 hour')}, '{' . join(q{,}, @free) . '}') if @free;
		push @calls, { requests => '[' . join(q{,}, @requests) . ']', size => scalar @numbers };
	}
	return @calls;
}

# Nobody is granted a lock, so a call's places must stay what they first were.
sub check_answer {
	my ($session, $call) = @_;
	my $answer = $session->finish;

	$call->{first_answer} //= $answer;
	croak "$call->{size} waiters got the count and sum of places $answer, at first $call->{first_answer}"
	  if $answer !~ /^$call->{size}\|/ || $answer ne $call->{first_answer};
	return;
}

# Makes each call once, on the sessions in turn, spread evenly over the time of a pass.
sub pass {
	my ($sessions, $calls) = @_;
	my $began = now();
	my @open;

	for my $i (keys @{$calls}) {
		check_answer(@{ shift @open }) if @open == @{$sessions};
		push @open, [ $sessions->[ $i % @{$sessions} ]->start($ENQUEUE, $calls->[$i]{requests}), $calls->[$i] ];
		sleep max(0, $began + $PASS_SECONDS * ($i + 1) / @{$calls} - now());
	}
	check_answer(@{$_}) for @open;
	return;
}

# Bytes of dynamic shared memory, of the part of it that the keeper has touched, and of the keeper's
# own.  The kernel allocates a segment whole.
sub memory {
	my ($keeper) = @_;
	my @segments = read_file("/proc/$keeper/smaps") =~ m{/dev/shm/PostgreSQL[.]\d+\nSize:\s*(\d+).*?^Rss:\s*(\d+)}gms
	  or croak 'the keeper has no segment in /dev/shm';
	return map { 1024 * $_ } sum0(pairkeys @segments), sum0(pairvalues @segments),
	  process_figure($keeper, 'status', 'RssAnon');
}

sub describe_latency {
	my ($result) = @_;
	return join ', ', map { milliseconds($_) } @{$result}{qw(p50 p99 worst)};
}

sub measure {
	my ($case, $options) = @_;
	my $postgres  = Bench::Postgres->start(nodes => 1, set => $options->{set});
	my @sessions  = map { $postgres->session->keep_statements } 1 .. $CONNECTIONS;
	my @calls     = prepare_calls($sessions[0], $case);
	my $bystander = Bench::Load->start($postgres->load_options, renewing('lockfence'), yield => undef);
	my $keeper    = $postgres->keeper_pid;
	my $at_rest   = $bystander->measure($PASSES * $PASS_SECONDS);
	my @before    = memory($keeper);

	# The first pass queues the waiters, which is as much the bystander's concern as the others.
	$bystander->begin($PASSES * $PASS_SECONDS);
	pass(\@sessions, \@calls) for 1 .. $PASSES;
	my $meanwhile = $bystander->result;
	$bystander->stop;

	my @pids = ($keeper, map { $_->pid } @sessions);
	my $cpu  = -sum0(map { cpu_seconds($_) } @pids);
	pass(\@sessions, \@calls);
	$cpu += sum0(map { cpu_seconds($_) } @pids);

	my @after = memory($keeper);
	my ($shared, $touched, $private) = map { ($after[$_] - $before[$_]) / $case->{waiters} } keys @after;
	my $places = $postgres->sql('SELECT count(*) FROM lockfence.waiters');
	croak "$case->{waiters} waiters have $places places" if $places != $case->{waiters};

	return [
		describe_latency($at_rest),
		describe_latency($meanwhile),
		sprintf('%.1f', 1e6 * $cpu / $case->{waiters}),
		map { sprintf '%s (%s + %s)', whole($_ + $private), whole($_), whole($private) } $shared, $touched,
	];
}

sub run {
	my ($report, $options) = @_;

	return if !($options->{rows}{waiters} && $options->{nodes}{1} && $options->{sides}{lockfence});
	$report->add_table(
		'Many waiters',
		'Waiters', 'Waiting for',
		'A renewal at rest: p50, p99, slowest ms',
		'Meanwhile',
		'CPU µs to keep a place',
		'Bytes a place (shared + keeper)',
		'Of these, in use',
	);
	for my $case (@CASES) {
		my $waiters = ceil($case->{waiters} * $options->{scale});
		my @line    = (whole($waiters), $case->{own_locks} ? 'a lock each' : 'one lock');
		my $cells   = attempt_case("$line[0] waiters for $line[1]",
			$options, sub { measure({ %{$case}, waiters => $waiters }, $options) });

		push @line, @{ $cells // ['failed'] };
		progress(join ' | ', 'waiters', @line);
		$report->add_lines(\@line);
		$report->save;
	}
	return;
}

1;
