# At a terminal the command shares its process group with bystanders.  All of it is still stopped
# before the lease ends, and none of them is.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Terminal;
use Lockfence::Test qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);

# Returns a job on a terminal of its own.  In $line, RUN stands for lockfence and its command.
sub start_at_terminal {
	my ($name, $options, $line, $wrapper) = @_;
	my ($job, $command) = prepare_job();

	$wrapper //= q{};
	$job->{terminal} = Lockfence::Terminal->new->type($line =~ s/RUN/lockfence run $options $name -- $wrapper $command/r . "\n");
	$job->await_start;
	($job->{run}) = sql($node, "SELECT holder FROM lockfence.locks WHERE name = '$name'") =~ /(\d+)\z/;
	return $job;
}

my $IN_SCRIPT = q{dash -c '{ "$@"; echo "code $?"; } | cat; exit 9' - RUN};

subtest 'the lock is lost' => sub {
	my %jobs = (
		plain    => start_at_terminal('plain',    '--ttl 4s', $IN_SCRIPT),
		orphaned => start_at_terminal('orphaned', '--ttl 4s', $IN_SCRIPT, q{sh -c '("$@" &); exec sleep 600' -}),
		moved    => start_at_terminal('moved',    '--ttl 4s', $IN_SCRIPT, 'timeout 600'),
	);
	sql($node, 'SELECT lockfence.force_release(name) FROM lockfence.locks');
	for my $name (sort keys %jobs) {
		my $job = $jobs{$name};
		like($job->{terminal}->expect(qr/code \d+\s/), qr/code 76/, "$name: the pipeline lives to pass on the exit code");
		is($job->states, q{}, 'the command and its child are gone by then');
		like($job->signals, qr/TERM/, 'SIGTERM came first');
		is($job->{terminal}->status, 9, 'the script goes on');
	}
};

subtest 'kill -9' => sub {
	for my $case ([ $IN_SCRIPT, 'run' ], [ $IN_SCRIPT, 'watchdog' ], [ 'RUN', 'run', 'watchdog' ]) {
		my ($line, @victims) = @{$case};
		my $job = start_at_terminal(join(q{-}, @victims), '--ttl 1h', $line);

		kill 'STOP', @{$job}{@victims} if @victims > 1;
		kill 'KILL', reverse @{$job}{@victims};
		ok($job->await_death, "the command and its child die with: @victims");
		is($job->{terminal}->status, 9, 'and the script does not') if $line eq $IN_SCRIPT;
	}

	for my $case ([ alone => 'RUN' ], [ scripted => $IN_SCRIPT ]) {
		my $job = start_at_terminal($case->[0], '--ttl 1h', $case->[1], 'timeout 600');
		open my $ps, '-|', qw(ps -o pid= --ppid), $job->{run} or die "ps: $!\n";
		my @both = ($job->{run}, 0 + <$ps>);
		close $ps or die "ps failed\n";

		kill $_, @both for qw(STOP KILL);
		ok($job->await_death, "$case->[0]: so does a process group that the command made");
	}
};

subtest 'suspended past the lease' => sub {
	my %jobs = map { $_ => start_at_terminal($_, '--ttl 4s', 'RUN') } qw(key signal);

	is($jobs{key}{terminal}->type("\cZ")->status, 148, 'Ctrl-Z');
	kill 'STOP', $jobs{signal}{run};
	is($jobs{signal}{terminal}->status, 147, 'SIGSTOP for lockfence alone');

	my %end = map { $_ => lease_end($node, $_) } keys %jobs;
	for my $name (sort keys %jobs) {
		$jobs{$name}->await_death;
		cmp_ok($jobs{$name}->last_beat, '<', $end{$name}, "$name: the command is stopped in time");
		is($jobs{$name}{terminal}->type("fg\n")->status, 76, 'and fg reports the loss');
	}
};

done_testing();
