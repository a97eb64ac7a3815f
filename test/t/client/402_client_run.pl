# lockfence run while all is well: the command's world, its exit code, the queue and signals.
use strict;
use warnings;

use File::Basename          qw(dirname);
use File::Temp              qw(tempdir);
use Lockfence::Client       qw(:all);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;

my $node = new_node('main');
use_node($node);
my $dir  = tempdir();
my @long = qw(--ttl 1h);

sub run_script {
	my ($script, @options) = @_;
	return lockfence('run', @long, @options, qw(a -- sh -c), $script);
}

sub shell_output {
	my ($script) = @_;
	my $shell = Lockfence::Client::shell($script);
	return $shell->code . q{:} . $shell->out . $shell->err;
}

subtest 'exit codes' => sub {
	is(run_script("exit $_")->code, $_,  "exit $_") for 0, 1, 75, 255;
	is(run_script('kill -9 $$')->code, 137, 'killed by a signal');
	is(lockfence('run', @long, 'a', '--', "$dir/none")->code, 127, 'not found');
	is(lockfence('run', @long, 'a', '--', $dir)->code,        126, 'not executable');
	mkdir "$dir/closed", 0 or die "mkdir: $!\n";
	append_to_file("$dir/plain", q{});
	local $ENV{PATH} = "$dir/closed:$dir:$ENV{PATH}";
	is(lockfence('run', @long, qw(a -- none))->code,  127, 'not found, past an unreadable directory');
	is(lockfence('run', @long, qw(a -- plain))->code, 126, 'found, but not executable');
	rmdir "$dir/closed";
	is(shell_output(q{env --ignore-signal=CHLD lockfence run a -- sh -c 'exit 3'}),
		'3:', 'under a parent that ignores SIGCHLD');
	is(is_listed($node, 'a'), 0, 'the lock is released every time');
};

subtest 'what the command inherits' => sub {
	is(shell_output(q{printf 'in\0put' | lockfence run a -- sh -c 'cat; echo error >&2'}),
		"0:in\0puterror\n", 'the standard streams');
	for my $probe ('ls /proc/self/fd', 'ls /proc/self/fd <&- 2>&-', 'grep -E "^Sig(Blk|Ign)" /proc/self/status') {
		is(shell_output("nohup lockfence run a -- $probe"), shell_output("nohup $probe"), "the same: $probe");
	}

	my $job = start_job('a', @long);
	like(
		sql($node, 'SELECT token, holder FROM lockfence.locks'),
		qr/^$job->{token}\|.+:$job->{pid}$/,
		'the token, and the default holder'
	);
	is($job->finish_command->code . $job->err, '0', 'nothing is said');

	local $ENV{PGOPTIONS} = '-c work_mem=77MB';
	like(
		run_script(q{echo $LOCKFENCE_TOKEN; psql -XAt -c 'SHOW lockfence.token' -c 'SHOW work_mem'}, '--pgoptions')->out,
		qr/\A(\d+)\n\1\n77MB\n\z/,
		'--pgoptions adds to PGOPTIONS'
	);
	is(run_script('echo $PGOPTIONS')->out, "-c work_mem=77MB\n", 'and only if asked');
};

subtest 'a busy lock' => sub {
	my $holder = start_job('a', @long, '--holder', "evil\e[2J");
	my $busy   = run_script('echo ran', '-n');
	is($busy->code . $busy->out, 75, '--no-wait');
	like($busy->err, qr/"a" is held: "evil\\x1b\[2J" holds it/, 'names the holder, escaped');
	is(run_script('true', qw(-w 200ms))->code, 75, '--wait');
	is(run_script('true', @{$_})->code, 75, "flock's @{$_}") for ['--nonblock'], [qw(--timeout 0.2)];
	my $since = sql($node, q{SELECT to_char(acquired_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"') FROM lockfence.locks});
	like(run_script('true', qw(-n), @{$_})->err, qr/ holds it, since $since \(\d+[sm] ago\)[.]$/, "since when it is held: @{$_}")
	  for [], [qw(--also b)];
	is(run_script('true', qw(-n -E 9))->code,  9,  '-E');
	$busy = run_script('echo ran', qw(-n -E 0));
	is($busy->code . $busy->out . $busy->err, 0, '-E 0 is silent');

	my @queue;
	for my $place (1 .. 4) {
		push @queue, start_lockfence(qw(run a -- sh -c), "echo $place >> $dir/order");
		await_waiters($node, 'a', $place);
	}
	is($queue[1]->signal('INT')->code, 130, 'a signal ends the wait');
	await_waiters($node, 'a', 3);
	$holder->finish_command;
	is($_->code . $_->err,       0,           'a waiter runs, silently') for @queue[ 0, 2, 3 ];
	is(slurp_file("$dir/order"), "1\n3\n4\n", 'in order of arrival');
};

subtest 'signals are passed on' => sub {
	my $job   = start_job('a', @long);
	my @names = qw(HUP INT QUIT TERM USR1 USR2 ALRM WINCH);
	for my $name (@names) {
		$job->signal($name);
		wait_until("$name arrives", sub { $job->signals =~ /$name$/ });
	}
	is($job->signals,                 "@names", 'once each');
	is(is_listed($node, 'a'),         1,        'the lock is kept meanwhile');
	is($job->finish_command(5)->code, 5,        'the command decides the exit code');
	is(is_listed($node, 'a'),         0,        'and the lock is released');
};

subtest '--verbose' => sub {
	my $holder = start_job('a', @long, qw(--holder other));
	my $waiter = start_lockfence(qw(run -v --once k a -- true));
	await_waiters($node, 'a', 1);
	$holder->finish_command;

	is($waiter->code . $waiter->err =~ s/since .*[)]|(?<=token )\d+/X/gr, <<~'LOG', 'tells each step');
		0lockfence: waiting for lock "a": "other" holds it, X.
		lockfence: starting the command under lock "a", with token X
		lockfence: the command ended with status 0
		lockfence: recorded run "k" of lock "a"
		lockfence: released lock "a"
		LOG
	like(run_script('echo ran', qw(--verbose --once k))->err, qr/\A\N*run "k" of lock "a" is already complete\n\z/, 'and a skip');
};

subtest '--max-time' => sub {
	my $job = start_job('a', qw(--ttl 6s --max-time 3s --once slow --min-hold 1h));

	is($job->code,    124,    'a command that takes too long is stopped');
	is($job->signals, 'TERM', 'politely at first');
	like($job->err, qr/--max-time of 3s is over.*status 137/s, 'with the reason and its status');
	ok($job->group_is_gone, 'with its group');
	is(is_listed($node, 'a'), 0, 'the lock is released');
	is(run_script('trap "exit 0" TERM; sleep 600 & wait', qw(--max-time 1s --once slow))->code, 124, 'also if it exits with 0');
	is(run_script('exit 3', qw(--max-time 1h --once slow))->code, 3, 'neither is recorded, and a quick one keeps its exit code');
};

subtest '--min-hold' => sub {
	is(run_script('exit 1', qw(--min-hold 1h))->code, 1, 'a failure');
	is(is_listed($node, 'a'),                         0, 'leaves the lock free');
	my @machines = map { start_lockfence(qw(run -n --min-hold 1h once -- echo ran)) } 1 .. 3;
	is(join(q{ }, sort map { $_->code . $_->out } @machines), "0ran\n 75 75", 'of three, one runs');
	my $late = lockfence(qw(run -n once -- true));
	like($late->code . $late->err, qr/\A75\N*"once" is held\N*\n\N*min_hold/, 'a latecomer does not, and is told why');
};

subtest '--progress-timeout' => sub {
	my $touch = 'cd /; echo $LOCKFENCE_PROGRESS_FILE; '
	  . 'for i in $(seq 20); do touch -d 2001-01-01 "$LOCKFENCE_PROGRESS_FILE"; sleep 0.2; done';
	my $busy  = start_lockfence(qw(run --progress-timeout 3s busy -- sh -c), $touch);
	my $stuck = start_job('stuck', qw(--progress-timeout 2s));

	is($stuck->code,    76,     'a stuck command is stopped');
	is($stuck->signals, 'TERM', 'politely at first');
	like($stuck->err, qr/no progress for 2s.*status 137/s, 'with the reason and its status');
	ok($stuck->group_is_gone, 'with its group');
	is(is_listed($node, 'stuck'), 0, 'and the lock is released');
	is($busy->code,               0, 'one that touches the file outlasts the timeout');
	ok(!-e dirname($busy->out), 'the file is removed');

	local $ENV{TMPDIR} = "$dir/none";
	is(run_script('true', qw(--progress-timeout 1))->code, 71, 'no place for the file');
};

done_testing();
