# lockfence run on a real terminal, under an interactive shell.
use strict;
use warnings;

use IO::Pty;
use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use POSIX             ();
use Test::More;

my $node = new_node('main');
use_node($node);

my ($CTRL_C, $CTRL_Z) = ("\cC", "\cZ");
my $pty    = IO::Pty->new;
my $screen = q{};
my $shell  = fork // die "fork: $!\n";
if ($shell == 0) {
	local @SIG{qw(HUP INT QUIT TSTP TTIN TTOU)} = ('DEFAULT') x 6;
	local @ENV{qw(PS1 TERM HISTFILE)}           = ('[status $?] ', 'dumb', '/dev/null');
	$pty->make_slave_controlling_terminal;
	POSIX::dup2(fileno $pty->slave, $_) for 0 .. 2;
	close $pty or POSIX::_exit(98);
	exec qw(bash --norc --noediting -i) or POSIX::_exit(98);
}
$pty->blocking(0);
END { kill 'HUP', $shell if $shell }

sub type {
	my ($keys) = @_;
	syswrite $pty, $keys;
	return;
}

# Waits for the pattern, and returns what was shown up to its end.
sub expect {
	my ($pattern) = @_;
	my $shown = eval {
		wait_until(
			"the terminal shows $pattern",
			sub {
				sysread $pty, $screen, 4096, length $screen;
				return $screen =~ s/\A(.*?$pattern)//s ? $1 : undef;
			}
		);
	};
	return $shown // die "$@The terminal shows: $screen\n";
}

sub prompt_status {
	return expect(qr/\[status \d+\] /) =~ /(\d+)\] \z/ ? $1 : undef;
}

# Enters a line whose command prints "group N", and returns N.
sub launch {
	my ($line) = @_;
	type("$line\n");
	return expect(qr/group \d+\s/) =~ /(\d+)\s\z/ ? $1 : undef;
}

sub await_state {
	my ($group, $state) = @_;
	return wait_until("the group is in state $state", sub { join(q{}, processes($group)) =~ /^$state+$/ });
}

my $ask   = q{sh -c 'echo group $$; read line < /dev/tty; echo "got $line"; exit 3'};
my $sleep = q{perl -le '$| = 1; print "group $$"; sleep 600'};
my $run   = 'lockfence run --ttl 1h a --';
prompt_status();

for my $way ([ 'alone', q{} ], [ 'in a pipeline', ' | cat' ]) {
	my ($name, $pipe) = @{$way};
	subtest $name => sub {
		type("set -o pipefail\n");
		prompt_status();
		launch("$run $ask$pipe");
		type("hello\n");
		ok(expect(qr/got hello/), 'the command reads the terminal');
		is(prompt_status(), 3, 'and the shell gets it back, with the exit code');

		my $group = launch("$run $sleep$pipe");
		type($CTRL_Z);
		is(prompt_status(), 148, 'Ctrl-Z returns to the shell');
		ok(await_state($group, 'T'), 'with the command suspended');
		type("fg\n");
		ok(await_state($group, 'S'), 'fg resumes it');
		type($CTRL_C);
		is(prompt_status(),       130, 'Ctrl-C ends it');
		is(is_listed($node, 'a'), 0,   'and the lock is released');

		launch(qq{bash -c '"\$@"$pipe; echo went $name on' - $run $sleep});
		type($CTRL_C);
		is(prompt_status(), 130, 'Ctrl-C also ends a script around it');
	};
}

subtest 'the terminal is shared' => sub {
	launch(qq{$run $sleep | sh -c 'head -1; read line < /dev/tty; echo "pager got \$line"'});
	type("q\n");
	ok(expect(qr/pager got q/), 'with a pager');
	type($CTRL_C);
	prompt_status();

	launch(qq{sh -c '"\$@"; read line; echo "script got \$line"' - $run $ask});
	type("one\ntwo\n");
	like(expect(qr/script got \w+\s/), qr/got one.*script got two/s, 'with a script that goes on');
	prompt_status();

	type("set -b\n");
	prompt_status();
	launch("$run $ask &");
	ok(expect(qr/Stopped/), 'a background job that reads is suspended');
	type("fg\nlate\n");
	ok(expect(qr/got late/), 'until it is in the foreground');
	is(prompt_status(), 3, 'where it ends');
};

subtest 'queueing' => sub {
	my $holder = start_job('a', qw(--ttl 1h --holder other));
	type("$run true\n");
	ok(expect(qr/waiting for lock "a": "other" holds it/), 'is announced');
	await_waiters($node, 'a', 1);
	type($CTRL_C);
	is(prompt_status(), 130, 'Ctrl-C ends it');
	ok(await_waiters($node, 'a', 0), 'and the queue is empty');
	$holder->finish_command->code;
};

subtest 'suspended past the lease' => sub {
	my $group = launch("lockfence run --ttl 3s a -- $sleep");
	type($CTRL_Z);
	is(prompt_status(), 148, 'Ctrl-Z');
	ok(wait_until('the group is gone', sub { !processes($group) }), 'the command is stopped meanwhile');
	type("fg\n");
	is(prompt_status(), 76, 'and fg reports the loss');
};

done_testing();
