# A command that exits with 0 has not done its job if it was told to stop, or if it left work behind.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);

my $COMPLETE = q{psql -Xq -o /dev/null -c "SELECT lockfence.complete(\$\$$LOCKFENCE_NAME\$\$, \$\$k\$\$, $LOCKFENCE_TOKEN)"};
my $TIDY     = 'trap "exit 0" HUP INT QUIT TERM ALRM USR1; echo ready; while :; do sleep 0.1; done';

sub start_script {
	my ($at_terminal, $name, $options, $script) = @_;
	my $lock = "$name-$at_terminal";
	my $job  = start_line($at_terminal, "ulimit -c 0; exec lockfence run $options $lock -- sh -c '$script'");

	$job->{lock} = $lock;
	return $job;
}

sub await_ready {
	my ($job) = @_;
	wait_until('the command is ready', sub { $job->out =~ /ready/ });
	return $job;
}

# The exit code, and what the database has of the job.
sub outcome {
	my ($job) = @_;
	return join q{ }, $job->code,
	  sql($node, "SELECT 'recorded' FROM lockfence.runs WHERE name = '$job->{lock}'") || (),
	  is_listed($node, $job->{lock}) ? 'held' : ();
}

sub told_to_stop {
	my ($at_terminal) = @_;
	my %code = (HUP => 129, INT => 130, QUIT => 131, ALRM => 142, TERM => 143);
	my $stop = sub {
		my ($signal, $name, $options, $script) = @_;
		return await_ready(start_script($at_terminal, $name, $options, $script // $TIDY))->signal($signal);
	};

	for my $signal (sort keys %code) {
		my $job = $stop->($signal, $signal, '--once k');
		is(outcome($job), $code{$signal}, "$signal: nothing is recorded");
		like($job->err, qr/told to stop, so lockfence does not record run "k"/, 'and that is said');
	}
	is(outcome($stop->('USR1', 'USR1',  '--once k')),                      '0 recorded',   'USR1 is no request to stop');
	is(outcome($stop->('TERM', 'self',  '--once k', "$COMPLETE; $TIDY")), '143 recorded', 'a record of its own stays');
	is(outcome($stop->('TERM', 'plain', '--min-hold 1h')), 0, 'without --once the exit code is its own, but no hold is kept');
	return;
}

sub leftovers {
	my ($at_terminal) = @_;
	my $is_held = q{psql -XAtc "SELECT lockfence.is_held(\$\$$LOCKFENCE_NAME\$\$, $LOCKFENCE_TOKEN)"};
	my $started = 'until [ -s DIR/beats -a -s DIR/started ]; do sleep 0.1; done';
	my %job     = map { $_->[0] => start_script($at_terminal, @{$_}) } (
		[ brief    => '--once k --progress-timeout 2s', "(sleep 2.5; $is_held) &" ],
		[ endless  => '--once k',                       "timeout 600 JOB & setsid -f sleep 600; $started" ],
		[ hopping  => '--once k',                       'perl -e "for (1 .. 100) { fork && exit } print 1"' ],
		[ failing  => '--once k',                       "JOB & $started; exit 4" ],
		[ plain    => q{},                              "JOB & $started" ],
		[ daemon   => '--once k',                       "setsid -f JOB; $started" ],
		[ killed   => '--once k',                       "setsid -f JOB; $started; kill -9 \$\$" ],
		[ revoked  => '--once k --ttl 3s',              "JOB & $started; lockfence release --force \$LOCKFENCE_NAME" ],
	);
	$_->await_start for @job{ grep { !/brief|hopping/ } keys %job };
	my $next = start_lockfence('run', $job{plain}{lock}, qw(-- ps -o pid= -p), "$job{plain}{group},$job{plain}{child}");

	is(outcome($job{brief}) . " @{[ $job{brief}->out ]}" . $job{brief}->err, "0 recorded t\n", 'brief work ends under the lock');
	is(outcome($job{hopping}) . q{ } . $job{hopping}->out, '0 recorded 1', 'so does work that keeps changing its process');
	is(outcome($job{endless}) . $job{endless}->states, 74, 'endless work is stopped, and the run is not recorded');
	like($job{endless}->err, qr/left running: timeout \(pid \d+\), perl\S* \(pid $job{endless}{group}\), perl\S* \(pid \d+\)\n.*does not record/,
		'it is named, and a daemon is not');
	is(outcome($job{failing}) . $job{failing}->signals, '4TERM', 'a failure keeps its exit code');
	is($job{plain}->code,                               0,       'and so does a command without --once');
	like($job{plain}->err, qr/left running: perl/, 'whose leftovers are named too');
	is($next->code . $next->out, 1, 'the next holder finds none of them');
	is(outcome($job{daemon}) . $job{daemon}->err . $job{daemon}->signals, '0 recorded', 'a daemon is left alone');
	like($job{daemon}->states, qr/\A[RSD]{2}\z/, 'and runs on');
	$job{daemon}->finish_command;
	is(outcome($job{killed}) . $job{killed}->states,   137, 'but not if the command was killed');
	is(outcome($job{revoked}) . $job{revoked}->states, 76,  'leftovers stop when the lock is lost');
	return;
}

for my $at_terminal (0, 1) {
	my $where = $at_terminal ? 'at a terminal' : 'without a terminal';
	subtest "told to stop, $where" => \&told_to_stop, $at_terminal;
	subtest "leftovers, $where"    => \&leftovers,    $at_terminal;
}

subtest 'Ctrl-C' => sub {
	my $job = await_ready(start_script(1, 'key', '--once k', $TIDY));
	$job->{terminal}->type("\cC");
	is(outcome($job), 130, 'is a request to stop too');
};

done_testing();
