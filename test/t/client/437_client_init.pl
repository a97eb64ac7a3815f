# The program as pid 1 of a container.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Terminal;
use Lockfence::Test qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);

# What a command prints when it is run in the container from outside, as by "kubectl exec".
sub enter {
	my ($container, $script) = @_;
	my $shell = Lockfence::Client::shell(
		"nsenter --target $container->{init} --user --pid --mount --preserve-credentials sh -c '$script'");
	$shell->code == 0 or BAIL_OUT($shell->err);
	return $shell->out;
}

sub reaps_orphans {
	my ($container) = @_;
	my ($orphan)    = enter($container, 'sleep 600 & echo $!') =~ /(\d+)/;

	like(enter($container, "ps -o ppid= -p $orphan; kill $orphan"), qr/^ *1$/, 'an orphan becomes its child');
	return ok(wait_until('the orphan is gone', sub { !enter($container, "ps -o stat= -p $orphan || true") }), 'and is reaped');
}

subtest 'watch' => sub {
	my %code = (TERM => 143, INT => 130, HUP => 129);
	for my $signal (sort keys %code) {
		my $watch = start_as_init(qw(lockfence watch a));
		wait_until('it watches', sub { $watch->out });
		reaps_orphans($watch) if $signal eq 'TERM';
		kill $signal, $watch->{init};
		is($watch->code, $code{$signal}, "$signal ends it");
	}
};

subtest 'run' => sub {
	my $job = start_as_init(qw(lockfence run --ttl 1h --once key a -- sh -c), 'trap "echo stopping; exit 0" TERM; echo started; sleep 600 & wait');
	wait_until('the command runs', sub { $job->out });
	my $queued = start_as_init(qw(lockfence run a -- echo ran));
	await_waiters($node, 'a', 1);
	reaps_orphans($_) for $job, $queued;

	kill 'TERM', $queued->{init};
	is($queued->code . $queued->out, 143, 'TERM ends a wait');
	enter($job, 'sleep 600 &');
	kill 'TERM', $job->{init};
	is($job->code . $job->out, "143started\nstopping\n", 'and reaches the command');
	like($job->err, qr/does not record run/, 'whose run is not recorded');
	is(is_listed($node, 'a'), 0, "the lock is released, though a stranger's process is left");

	is(start_as_init(qw(lockfence run a -- sh -c), 'exit 3')->code, 3, "the command's code is the container's");
	is(start_as_init(qw(env --ignore-signal=CHLD lockfence run --no-such))->code, 64, 'even if SIGCHLD was ignored');
};

subtest 'serve' => sub {
	my $server = start_as_init(qw(lockfence serve --no-auth --listen 127.0.0.1:0));
	wait_until('it listens', sub { $server->err =~ /listening/ });
	reaps_orphans($server);
	kill 'TERM', $server->{init};
	is($server->code, 0, 'TERM shuts it down in order');
};

subtest 'at a terminal' => sub {
	my $script = '$| = 1; $SIG{INT} = sub { print ++$n, " typed\n" }; print "ready\n"; <STDIN>; print "$n in all\n"';
	my $terminal = Lockfence::Terminal->new(as_init(qw(lockfence run --ttl 1h b --), $^X, '-e', $script));

	$terminal->expect(qr/ready/);
	$terminal->type("\cC")->expect(qr/$_ typed/) for 1 .. 5;
	like($terminal->type("\n")->expect(qr/in all/), qr/\b5 in all/, 'the command reads it, and gets each Ctrl-C once');
};

done_testing();
