# lockfence run on a real terminal behaves as flock does, which takes the same tests.
use strict;
use warnings;

use File::Temp        qw(tempdir);
use Lockfence::Client qw(:all);
use Lockfence::Processes qw(hold_process let_go);
use Lockfence::Terminal;
use Lockfence::Test         qw(:all);
use POSIX                   ();
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;

my $node = new_node('main');
use_node($node);

my ($CTRL_C, $CTRL_Z) = ("\cC", "\cZ");
my $dir      = tempdir();
my $terminal = Lockfence::Terminal->new;

sub await_state {
	my ($pid, $state) = @_;
	return wait_until("$pid is in state $state", sub { slurp_file("/proc/$pid/status") =~ /^State:\s+$state/m });
}

my $ask   = q{sh -c 'echo pid $$; read line < /dev/tty; echo "got $line"; exit 3'};
my $sleep = q{perl -le '$| = 1; print "pid $$"; sleep 600'};
my $trap  = q{perl -le '$| = 1; $SIG{INT} = sub { exit 130 }; print "pid $$"; sleep 600'};

sub keys_and_signals {
	my ($run, $pipe) = @_;

	$terminal->launch("$run $ask$pipe");
	ok($terminal->type("hello\n")->expect(qr/got hello/), 'the command reads the terminal');
	is($terminal->status, 3, 'and the shell gets it back, with the exit code');

	my $pid = $terminal->launch("$run $sleep$pipe");
	is($terminal->type($CTRL_Z)->status, 148, 'Ctrl-Z returns to the shell');
	ok(await_state($pid, 'T'), 'with the command suspended');
	$terminal->type("fg\n");
	ok(await_state($pid, 'S'), 'fg resumes it');
	is($terminal->type($CTRL_C)->status, 130, 'Ctrl-C ends it');
	is(is_listed($node, 'a'),            0,   'and the lock is released');

	for my $shell (qw(dash bash)) {
		for my $case ([ dies => $sleep ], [ 'exits with 130' => $trap ]) {
			$terminal->launch(qq{$shell -c '"\$@"$pipe; exit 0' - $run $case->[1]});
			is($terminal->type($CTRL_C)->status, 130, "Ctrl-C ends a $shell script if the command $case->[0]");
			wait_until('the lock is free', sub { !is_listed($node, 'a') });
		}
	}
	return;
}

sub sharing_the_terminal {
	my ($run) = @_;

	# Each reads while the other lives, first the command and then the pager, twice over.
	append_to_file("$dir/prompter", <<~'SH') if !-e "$dir/prompter";
		for turn in 1 2; do
			echo "prompt $turn" > /dev/tty; read line < /dev/tty; echo "$line"; read line < "$1"
		done
		SH
	append_to_file("$dir/pager", <<~'SH') if !-e "$dir/pager";
		while read line; do
			stty -icanon < /dev/tty; echo "page $line"; key=$(head -c1 /dev/tty); stty icanon < /dev/tty
			echo "key $key."; echo > "$1"
		done
		SH
	my $pipeline = "$run sh $dir/prompter $dir/turns | sh $dir/pager $dir/turns";
	for my $line ($pipeline, "dash -c '$pipeline; exit'") {
		$terminal->type("$line\n");
		for my $turn (1, 2) {
			$terminal->expect(qr/prompt $turn/);
			ok($terminal->type("word$turn\n")->expect(qr/page word$turn/), 'the command gets a line');
			ok($terminal->type('q')->expect(qr/key q[.]/),                 'and then the pager a key');
		}
		is($terminal->status, 0, 'and both end well');
	}

	$terminal->type(qq{$run echo last | sh -c 'cat; echo "at the \$0"; read line < /dev/tty; exit \$line' end\n});
	$terminal->expect(qr/at the end/);
	is($terminal->type("7\n")->status, 7, 'a pager outlives the command');

	$terminal->launch(qq{sh -c '"\$@"; read line; echo "script got \$line"' - $run $ask});
	like($terminal->type("one\ntwo\n")->expect(qr/script got \w+\s/), qr/got one.*script got two/s, 'so does a script');
	$terminal->status;

	$terminal->launch("$run $ask &");
	ok($terminal->expect(qr/Stopped/),                     'a background job that reads is suspended');
	ok($terminal->type("fg\nlate\n")->expect(qr/got late/), 'until it is in the foreground');
	is($terminal->status, 3, 'where it ends');
	return;
}

sub without_a_shell {
	my ($run) = @_;
	my $alone = Lockfence::Terminal->new('sh', '-c', "exec $run $ask");

	$alone->expect(qr/pid \d+/);
	$alone->type($CTRL_Z)->expect(qr/\^Z/);
	ok($alone->type("on\n")->expect(qr/got on/), 'Ctrl-Z does nothing where nobody could resume it');
	waitpid $alone->{pid}, 0;
	is($? >> 8, 3, 'the exit code');
	return;
}

POSIX::mkfifo("$dir/turns", oct 600) or die "mkfifo: $!\n";
for my $run ("flock $dir/lock", 'lockfence run --ttl 1h a --') {
	my ($name) = split q{ }, $run;
	subtest "$name alone"               => \&keys_and_signals,     $run, q{};
	subtest "$name in a pipeline"       => \&keys_and_signals,     $run, ' | cat';
	subtest "$name shares the terminal" => \&sharing_the_terminal, $run;
	subtest "$name without a shell"     => \&without_a_shell,      $run;
}

subtest 'each signal arrives once' => sub {
	my ($job, $command) = prepare_job();
	$terminal->type("lockfence run --ttl 1h a -- $command\n");
	$job->await_start;
	my ($run) = sql($node, 'SELECT holder FROM lockfence.locks') =~ /(\d+)\z/;

	# Held, the watchdog cannot pass a key on so soon that the two would merge.
	hold_process($job->{watchdog});
	$terminal->type($CTRL_C);
	wait_until('the key arrives', sub { $job->signals });
	let_go($job->{watchdog});
	kill 'TERM', $run;
	wait_until('the signal arrives', sub { $job->signals =~ /TERM/ });
	is($job->signals, 'INT TERM', 'whether typed or sent');
	$job->finish_command(4);
	is($terminal->status, 4, 'the command decides the exit code');
};

subtest 'a command that makes its own process group' => sub {
	$terminal->launch("lockfence run a -- timeout 600 $sleep");
	is($terminal->type($CTRL_C)->status, 130, 'still gets Ctrl-C');
};

subtest 'queueing' => sub {
	my $holder = start_job('a', qw(--ttl 1h --holder other));
	ok($terminal->type("lockfence run a -- true\n")->expect(qr/waiting for lock "a": "other" holds it/), 'is announced');
	await_waiters($node, 'a', 1);
	is($terminal->type($CTRL_C)->status, 130, 'Ctrl-C ends it');
	ok(await_waiters($node, 'a', 0), 'and the queue is empty');
	$holder->finish_command->code;
};

done_testing();
