# lockfence run --retries and --retry-delay.
use strict;
use warnings;

use File::Temp        qw(tempdir);
use List::Util        qw(uniq);
use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);

# In the script, $try counts the tries that it has had, on all machines.
sub start_tries {
	my ($machines, $name, $options, $script) = @_;
	my $log     = tempdir() . '/tries';
	my @command = (qw(sh -c), "echo >>$log; try=\$(wc -l <$log); $script");
	return map { start_lockfence('run', $name, split(q{ }, $options), '--', @command) } 1 .. $machines;
}

sub start_one { my (@arguments) = @_; return (start_tries(1, @arguments))[0] }

# The exit code, and the words of the output.
sub result {
	my ($run) = @_;
	return join q{ }, $run->code, split q{ }, $run->out;
}

sub await_delay {
	my ($run) = @_;
	wait_until('a try has failed', sub { $run->err =~ /trying again/ });
	return $run;
}

sub is_kept_back {
	my ($name) = @_;
	return sql($node, "SELECT token IS NULL AND expires_in > '50 minutes' FROM lockfence.locks WHERE name = '$name'") eq 't';
}

subtest 'three machines' => sub {
	my @machines = start_tries(3, 'night', '--once k --retries 4 --retry-delay 400ms', 'echo $LOCKFENCE_TOKEN; [ $try = 5 ] || exit $try');

	is(join(q{}, map { $_->code } @machines), '000', 'one success ends all');
	my @tokens = uniq sort { $a <=> $b } map { split q{ }, $_->out } @machines;
	is(
		sql($node, q{SELECT token, outcome, detail FROM lockfence.attempts WHERE name = 'night' ORDER BY token}),
		join("\n", (map { "$tokens[$_ - 1]|failed|exit status $_" } 1 .. 4), "$tokens[4]|completed|"),
		'each try is an attempt with its own token'
	);
	is(sql($node, <<~'SQL'), 4, 'and begins at least the delay after the one before has ended');
		SELECT count(*) FROM (SELECT started_at - lag(ended_at) OVER (ORDER BY token) AS gap
		                      FROM lockfence.attempts WHERE name = 'night') AS gaps WHERE gap >= '400 ms'
		SQL
};

subtest 'exit codes' => sub {
	my $run = start_one('failing', '--retries 2 --retry-delay 0', 'echo $try; exit $((try + 10))');
	is(result($run), '13 1 2 3', "without --once too, the last try's");
	is($run->err, join(q{}, map { qq{lockfence: try $_ of 3 under lock "failing" failed (exit status 1$_): trying again in 0s\n} } 1, 2),
		'the others are told');

	my @cases = (
		[ 'a success ends the tries',       '0 1 2',   q{},                       '[ $try = 2 ]' ],
		[ 'a killed command is retried',    '137 1 2 3', q{},                     'kill -9 $$' ],
		[ 'its own delay is no busy lock',  '1 1 2 3', '-n --retry-delay 200ms',  'false' ],
		[ 'nor does it use up -w',          '1 1 2 3', '-w 50ms --retry-delay 200ms', 'false' ],
		[ 'each try has its --max-time',    '0 1 2',   '--max-time 2s',           '[ $try = 2 ] || exec sleep 600' ],
		[ 'each has a progress file',       '0 1 2',   '--progress-timeout 1h',   'test -f $LOCKFENCE_PROGRESS_FILE -a $try = 2' ],
		[ 'its own complete ends the tries', '0 1',    '--once k',
			q{psql -Xq -o /dev/null -c "SELECT lockfence.complete('$LOCKFENCE_NAME', 'k', $LOCKFENCE_TOKEN)"; exit 9} ],
	);
	my @runs = map { start_one($_->[0], "--retries 2 --retry-delay 0 $_->[2]", "echo \$try; $_->[3]") } @cases;
	is(result($runs[$_]), $cases[$_][1], $cases[$_][0]) for 0 .. $#cases;
};

subtest 'a lock that is busy at the next try' => sub {
	my $first = start_job('taken', qw(-n -E 0 --ttl 1h --retries 1 --retry-delay 200ms));
	my $other = queue_job('taken', qw(--ttl 1h));

	await_waiters($node, 'taken', 1);
	is($first->finish_command(3)->code,           3, 'does not hide the failure');
	is($other->await_start->finish_command->code, 0, 'the machine that queued has taken over');
};

subtest 'what the delay keeps back' => sub {
	is(result(start_one('last', '--retry-delay 1h', 'false')), 1, 'no delay is waited for after the last try');
	ok(is_kept_back('last'), 'but it holds back the others');
	is(result(start_one('last', '-n --retries 1', 'echo ran')), 75, 'for whom the lock is busy');

	is(result(start_one('left', '--also right --also left --retry-delay 1h', 'false')), 1, 'a set');
	ok(is_kept_back($_), "keeps back each lock: $_") for qw(left right);

	is(result(start_one('fine', '--retry-delay 1h', 'true')) . is_listed($node, 'fine'), '00', 'a success keeps nothing back');
	is(result(start_one('held', '--retries 1 --retry-delay 0 --min-hold 1h', 'echo $try; [ $try = 2 ]')), '0 1 2', '--min-hold');
	ok(is_kept_back('held'), 'follows only the success');

	my $shared = start_one('shared', '--shared --retry-delay 1h', 'false');
	is(result($shared) . $shared->err . is_listed($node, 'shared'), '10', 'a shared lock is not kept back');

	sql($node, q{SELECT lockfence.set_policy('short', max_ttl => '1 minute')});
	my $limited = start_one('short', '--once k --retry-delay 1h', 'exit 3');
	like(result($limited) . $limited->err, qr/\A3lockfence: --retry-delay does not hold back other machines: \N*\n\z/, 'past max_ttl it says so');
	is(sql($node, q{SELECT outcome, detail FROM lockfence.attempts WHERE name = 'short'}) . is_listed($node, 'short'),
		'failed|exit status 30', 'and still ends the attempt');

	my $mixed = start_one('short-1', '--also long-1 --also short-2 --also long-2 --retry-delay 1h', 'exit 3');
	like(result($mixed) . $mixed->err, qr/\A3lockfence: --retry-delay does not hold back other machines: \N*\n\z/, 'of a set it says so once');
	is(join(q{}, map { 0 + is_kept_back($_) } qw(short-1 long-1 short-2 long-2)), '0101', 'and keeps back the locks that it can');

	my $forced = start_one('short-3', '--also short-4 --ttl 1m --retries 1 --retry-delay 1h',
		q{psql -Xq -o /dev/null -c "SELECT lockfence.force_release('short-3')"; exit 3});
	wait_until('the try is judged', sub { $forced->err =~ /trying again|was lost/ });
	like($forced->err, qr/"short-3" was lost/, 'the refusal does not hide a forced release') or $forced->signal('TERM');
	is(result($forced) . is_listed($node, 'short-4'), '30', 'which ends the tries');
};

subtest 'signals' => sub {
	like(await_delay(my $run = start_one('default', '--retries 1', 'false'))->err, qr/trying again in 10s/, 'the default delay');
	$run->signal('TERM')->code;

	$run = await_delay(start_one('delayed', '--retries 1 --retry-delay 1h', 'echo $try; false'));
	is(result($run->signal('TERM')), '143 1', 'a signal in the delay ends the tries');
	ok(is_kept_back('delayed'), 'and the delay stands');

	$run = start_one('poked', '--retries 2 --retry-delay 0', 'trap "exit 1" USR1; trap "exit 7" TERM; echo $try; while :; do sleep 0.05; done');
	for my $step ([ 1 => 'USR1' ], [ 2 => 'TERM' ]) {
		wait_until("try $step->[0] has begun", sub { $run->out =~ /$step->[0]/ });
		$run->signal($step->[1]);
	}
	is(result($run), '7 1 2', 'they reach every try, and one that means stop makes it the last');
};

subtest 'every try starts as the first did' => sub {

	# The C library changes signals of its own, above these 28.
	my $state = 'echo $(grep -E "^Sig(Blk|Ign)" /proc/self/status | cut -c 18-) $(ls /proc/self/fd)';
	my $plain = Lockfence::Client::shell("trap '' HUP; $state");
	my $run   = Lockfence::Client::shell("trap '' HUP; ulimit -n 32; lockfence run --retries 20 --retry-delay 0 same -- sh -c '$state; false'");

	$plain->code;
	is($run->code . $run->out, 1 . $plain->out x 21, 'with the signals and files that lockfence was given, of which it leaks none');

	my $typed = start_line(1, q{exec lockfence run --retries 5 --retry-delay 0 typed -- sh -c 'mkdir DIR/once && exit 1; read word </dev/tty; echo $word; exec sleep 600'});
	await_delay($typed)->{terminal}->type("hello\n");
	wait_until('the second try has read the terminal', sub { $typed->out });
	$typed->{terminal}->type("\cC");
	is(result($typed), '130 hello', 'and with the terminal, whose Ctrl-C ends the tries');
};

# A child of lockfence would stay a zombie, and a try that stops it and waits for that would hang.
subtest 'a daemon that an earlier try has left' => sub {
	my $file = tempdir() . '/pid';
	my $run  = start_one('daemon', '--retries 1 --retry-delay 0', <<~"SH");
		if [ \$try = 1 ]; then setsid sleep 600 & echo \$! >$file; exit 1; fi
		daemon=\$(cat $file)
		ps -o ppid= -p \$daemon; ps -o ppid= -p \$PPID; kill \$daemon
		SH
	my ($code, $parent, $lockfence) = split q{ }, result($run);

	is($code, 0, 'is left alone');
	isnt($parent, $lockfence, 'and does not become a child of lockfence');
};

subtest 'a period that ends between tries' => sub {
	my $clock = tempdir() . '/clock';
	my $run   = Lockfence::Client::shell(<<~"SH");
		echo '2026-12-26 12:00:00' >$clock
		export TZ=UTC FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_NO_CACHE=1 FAKETIME_TIMESTAMP_FILE=$clock
		faketime -f +0 env -u FAKETIME lockfence run --once-per day --retries 1 --retry-delay 0 late -- \\
		    sh -c 'echo \$LOCKFENCE_RUN \$(date +%d); echo "2026-12-27 12:00:00" >$clock; false'
		SH
	is(result($run), '1 2026-12-26 26 2026-12-26 27', 'leaves the run the same');
};

subtest 'a release that fails' => sub {
	sql($node, 'CREATE ROLE worker LOGIN; GRANT USAGE ON SCHEMA lockfence TO worker; REVOKE EXECUTE ON FUNCTION lockfence.fail FROM PUBLIC');
	my $run = start_one('stuck', '-d user=worker -n --once k --ttl 3s --retries 1 --retry-delay 0', 'echo $try; [ $try = 2 ]');

	is(result($run), '0 1 2', 'leaves a lease that the next try waits for, even with -n');
	like($run->err, qr/could not release/, 'and is told');
};

done_testing();
