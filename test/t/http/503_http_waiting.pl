# Waiting over HTTP: order, hang-ups, the share of connections, and the drain.
use strict;
use warnings;

use IO::Select;
use Lockfence::Processes qw(stop_process);
use Lockfence::Serve     qw(answer_on outcome);
use Lockfence::Test      qw(:all);
use Socket qw(IPPROTO_TCP TCP_INFO);
use Test::More;
use Time::HiRes qw(sleep);

my $TCP_FIN_WAIT2 = 5;

my $node     = new_node('main');
my $database = $node->connstr('postgres');
my @patient  = qw(--timeout 90s --client-timeout 10m);
my $server   = Lockfence::Serve->start($database, @patient);
my $psql     = session($node);

sub await_queue {
	my ($name, @holders) = @_;
	my $query = "SELECT coalesce(string_agg(holder, ' ' ORDER BY place), '') FROM lockfence.waiters WHERE name = '$name'";
	return wait_until("$name is awaited by '@holders'", sub { $psql->run($query) eq "@holders" });
}

sub holder_of {
	my ($name) = @_;
	return $psql->run("SELECT holder FROM lockfence.locks WHERE name = '$name'");
}

# Queues a request for each holder, in that order.
sub queue_up {
	my ($front, $name, @holders) = @_;
	my @sockets;
	for my $last (0 .. $#holders) {
		push @sockets, $front->queue($name, holder => $holders[$last]);
		await_queue($name, @holders[ 0 .. $last ]);
	}
	return @sockets;
}

# Hands the lock on until every waiter has had it; returns their statuses.
sub serve_all {
	my ($front, $name, $token, @sockets) = @_;
	my $pending = IO::Select->new(@sockets);
	my @statuses;

	while ($pending->count) {
		$front->release($name, $token) if $token;
		my ($socket) = $pending->can_read(90) or last;
		$pending->remove($socket);
		my $answer = answer_on($socket);
		push @statuses, $answer->{status};
		$token = $answer->{json}{token};
	}
	return @statuses;
}

subtest 'waiters are served in order' => sub {
	my $token = $server->hold('order', wait => 5);
	is(outcome($server->acquire('order', wait => 0.6)), '409 lock-held', 'a wait ends');

	for my $socket (queue_up($server, 'order', qw(a b c))) {
		$server->release('order', $token);
		my $grant = answer_on($socket)->{json};
		cmp_ok($grant->{token}, '>', $token, 'the next in line gets a higher token');
		$token = $grant->{token};
	}
};

subtest "a waiter's lease starts at its grant" => sub {
	my $token = $server->hold('long');
	my ($socket) = queue_up($server, 'long', 'waiter');
	wait_for_sql($node, q{SELECT waiting_since < now() - interval '1.2 s' FROM lockfence.waiters});
	$server->release('long', $token);

	my $grant = answer_on($socket)->{json};
	my $later = $psql->run(
		q{SELECT extract(epoch FROM expires_in) FROM lockfence.locks WHERE name = 'long'});
	cmp_ok($grant->{expires_in}, '>=', $later, 'the wait is not taken off expires_in');
	cmp_ok($grant->{expires_in}, '<=', 600,    'nor added');
};

subtest 'a client that hangs up' => sub {
	my $token = $server->hold('gone');
	my ($leaver, $stayer) = queue_up($server, 'gone', qw(leaver stayer));
	close $leaver;
	ok(await_queue('gone', 'stayer'), 'leaves the queue');
	$server->release('gone', $token);
	is(outcome(answer_on($stayer)), '201', 'to the one behind it');
};

# With the server stopped, the token and the hang-up both wait for it.
sub hang_up_at_grant {
	my ($name, %field) = @_;
	my $token  = $server->hold($name);
	my $socket = $server->queue($name, %field);

	await_queue($name, 'waiter');
	my $pid = $psql->run("SELECT pid FROM lockfence.waiters WHERE name = '$name'");
	stop_process($server->pid);
	$psql->run("SELECT lockfence.release('$name', $token)");
	wait_for_sql($node, "SELECT state FROM pg_stat_activity WHERE pid = $pid", 'idle');
	is(holder_of($name), 'waiter', 'the lock is granted');
	shutdown $socket, 1;
	wait_until('the hang-up has arrived',
		sub { ord(getsockopt $socket, IPPROTO_TCP, TCP_INFO) == $TCP_FIN_WAIT2 });
	kill 'CONT', $server->pid;
	is(outcome(answer_on($socket)), '0', 'to a client that has left');
	return;
}

subtest 'a hang-up at the moment of the grant' => sub {
	hang_up_at_grant('race');
	is(holder_of('race'), q{}, 'so it is released again');

	hang_up_at_grant('keyed', key => 'k');
	my $token = $psql->run(q{SELECT token FROM lockfence.locks WHERE name = 'keyed'});
	is(answer_on($server->queue('keyed', key => 'k'))->{json}{token},
		$token, 'unless it had a key: then the retry gets the grant');
};

subtest 'hang-ups that race with the grant' => sub {
	my @stranded;
	for my $round (0 .. 29) {
		my $token = $server->hold("racing$round");
		my ($socket) = queue_up($server, "racing$round", 'waiter');
		my $release = $server->send_raw("DELETE /v1/locks/racing$round?token=$token HTTP/1.0\r\n\r\n");

		sleep $round / 10_000;
		shutdown $socket, 1;
		answer_on($release);
		my $was_told = answer_on($socket)->{status} == 201;
		push @stranded, $round if !$was_told && $server->acquire("racing$round", wait => 90)->{status} != 201;
	}
	is_deeply(\@stranded, [], 'either the client is told, or the lock passes on');
};

subtest 'a waiter whose database connection breaks' => sub {
	my $token = $server->hold('broken');
	my ($socket) = queue_up($server, 'broken', 'waiter');
	$psql->run(q{SELECT pg_terminate_backend(pid, 90000) FROM lockfence.waiters WHERE name = 'broken'});
	await_queue('broken', 'waiter');
	$server->release('broken', $token);
	is(outcome(answer_on($socket)), '201', 'queues again by itself');
};

subtest 'a retry that finds no connection to queue on' => sub {
	my $small = Lockfence::Serve->start($database, @patient, qw(--queue-pool 1));
	my @claim = ('retried', holder => 'owner', key => 'k', wait => 1);
	my $token = answer_on($small->queue(@claim))->{json}{token};
	my ($next) = queue_up($small, 'retried', 'next');

	is(answer_on($small->queue(@claim))->{json}{token}, $token, 'gets its grant, past those who wait for it');
	is(outcome(answer_on($small->queue(@claim, key => 'other'))), '409 lock-held', 'another key does not');
	is_deeply([ serve_all($small, 'retried', $token, $next) ], [201], 'and the waiter follows');
	$small->stop;
};

subtest 'more waiters than connections' => sub {
	my $small = Lockfence::Serve->start("$database application_name=small",
		@patient, qw(--pool 2 --queue-pool 2));
	my $token   = $small->hold('crowd');
	my $other   = $small->hold('other');
	my @sockets = (queue_up($small, 'crowd', qw(a b)), map { $small->queue('crowd') } 1 .. 20);
	my $aside   = $small->queue('other');

	is(outcome($small->renew('crowd', $token)),         '200',           'a renewal gets through');
	is(outcome($small->acquire('free', wait => 90)),    '201',           'a free lock is granted');
	is(outcome($small->acquire('crowd', wait => 0.3)), '409 lock-held', 'a wait in line ends');
	is(outcome($small->release('other', $other)),       '204',           'a release gets through');
	is(outcome(answer_on($aside)), '201', 'and serves a waiter who has no connection');
	is($psql->run(q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'small'}),
		4, 'the connections are bounded');

	close pop @sockets for 1 .. 5;
	is_deeply([ serve_all($small, 'crowd', $token, @sockets) ], [ (201) x 17 ], 'all who stay are served');
	$small->stop;
};

subtest 'a database with few connections to give' => sub {
	$psql->run('CREATE ROLE few LOGIN CONNECTION LIMIT 5; GRANT USAGE ON SCHEMA lockfence TO few');
	my $front   = Lockfence::Serve->start("$database user=few", @patient, qw(--pool 3));
	my $token   = $front->hold('scarce');
	my @sockets = (queue_up($front, 'scarce', qw(a b)), map { $front->queue('scarce') } 1 .. 4);

	wait_until('the limit is met', sub { $front->output =~ /too many connections/ });
	is(outcome($front->renew('scarce', $token)), '200', 'a renewal gets through');
	is_deeply([ serve_all($front, 'scarce', $token, @sockets) ], [ (201) x 6 ], 'and all are served');
	$front->stop;
};

subtest 'slow calls leave a connection to holders' => sub {
	my $front = Lockfence::Serve->start("$database application_name=clogged", @patient, qw(--pool 2));
	my $token = $front->hold('kept');
	my $busy  = q{FROM pg_stat_activity WHERE application_name = 'clogged' AND state = 'active'};

	# The metrics query waits for this transaction, on every connection that it can get.
	my $blocker = session($node);
	$blocker->run(q{BEGIN; ALTER VIEW lockfence.stats RENAME TO blocked});
	my @sockets = map { $front->send_raw("GET /metrics HTTP/1.0\r\n\r\n") } 1 .. 4;
	wait_for_sql($node, "SELECT count(*) > 0 $busy AND wait_event_type = 'Lock'");
	is(outcome($front->renew('kept', $token)), '200', 'a renewal gets through');
	$blocker->run('ROLLBACK');
	is_deeply([ map { answer_on($_)->{status} } @sockets ], [ (200) x 4 ], 'and the rest follow');
	$front->stop;
};

subtest 'more clients than descriptors' => sub {
	my $front = Lockfence::Serve->start_command(qw(prlimit --nofile=72 lockfence serve --no-auth -d),
		$database, @patient, qw(--pool 2 --queue-pool 2));
	my ($room) = $front->output =~ /room for only (\d+) clients/;
	my $token  = $front->hold('full');
	my @waiting = map { $front->queue('full') } 0 .. $room / 2;

	my ($refused) = IO::Select->new(@waiting)->can_read(90);
	my $answer = answer_on($refused);
	is(outcome($answer),                  '429 too-many-waiters', 'only half of them may wait');
	is($answer->{headers}{'retry-after'}, 1,                      'the rest are told when to ask');

	my @idle = map { $front->send_raw(q{}) } 1 .. $room;
	is(outcome(answer_on($idle[0])), '0', 'the longest idle gives way');
	$front->disconnect;
	is(outcome($front->renew('full', $token)), '200', 'so a holder can still connect');
	is($front->stop,                           0,     'the server exits cleanly');
};

subtest 'SIGTERM drains' => sub {
	my $front = Lockfence::Serve->start($database, @patient, qw(--queue-pool 1));
	my $bytes = $front->waiting_request('late', wait => 0) =~ s/Connection: close/Expect: 100-continue/r;
	my ($head, $body) = split /(?<=\r\n\r\n)/, $bytes;
	my $uploading = $front->send_raw($head);
	read $uploading, my $go_on, length "HTTP/1.1 100 Continue\r\n\r\n";

	$front->hold('drained', holder => 'stays');
	my @waiting = (queue_up($front, 'drained', 'waiter'), $front->queue('drained'));
	my $idle    = $front->send_raw(q{});
	is(outcome($front->acquire('drained', wait => 0.3)), '409 lock-held', 'requests wait');

	kill 'TERM', $front->pid;
	is(outcome(answer_on($_)),    '503 shutting-down', 'a waiter is sent away') for @waiting;
	is(outcome(answer_on($idle)), '0',                 'an idle connection is closed');
	ok(!$front->send_raw(q{}), 'a new one is refused');

	print {$uploading} $body;
	is(outcome(answer_on($uploading)), '201', 'a request that had begun is finished');
	is($front->await_exit,             0,     'the server exits cleanly');
	ok(await_queue('drained'), 'the queue is empty');
	is(holder_of('drained'), 'stays', 'and locks stay with their holders');
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
