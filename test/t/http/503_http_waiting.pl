# Waiting over HTTP: order, hang-ups, the share of connections, and the drain.
use strict;
use warnings;

use IO::Select;
use IPC::Run ();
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
my $server   = Lockfence::Serve->start("$database application_name=main", @patient);
my $small    = Lockfence::Serve->start("$database application_name=small", @patient, qw(--pool 2));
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

# For a server that is stopped.
sub hang_up {
	my ($socket) = @_;
	shutdown $socket, 1;
	return wait_until('the hang-up has arrived',
		sub { ord(getsockopt $socket, IPPROTO_TCP, TCP_INFO) == $TCP_FIN_WAIT2 });
}

# Stops the server at a moment when the condition holds for the lock's waiter.
sub stop_server_when {
	my ($front, $name, $condition) = @_;
	return wait_until(
		"the server is stopped while $condition",
		sub {
			stop_process($front->pid);
			return 1 if $psql->run("SELECT $condition FROM lockfence.waiters WHERE name = '$name'") eq 't';
			kill 'CONT', $front->pid;
			return 0;
		});
}

# With the server stopped, the token and the hang-up both wait for it.  Returns the token.
sub hang_up_at_grant {
	my ($name, %field) = @_;
	my $token  = $server->hold($name);
	my $socket = $server->queue($name, %field);

	await_queue($name, 'waiter');
	stop_server_when($server, $name, 'pid IS NOT NULL');
	$psql->run("SELECT lockfence.release('$name', $token)");
	$token = wait_until('the lock is granted', sub { $psql->run("SELECT token FROM lockfence.grants WHERE name = '$name'") });
	hang_up($socket);
	kill 'CONT', $server->pid;
	is(outcome(answer_on($socket)), '0', 'the client has left');
	return $token;
}

subtest 'a hang-up at the moment of the grant' => sub {
	hang_up_at_grant('race');
	is(holder_of('race'), q{}, 'so the lock is free again');

	my $token = hang_up_at_grant('keyed', key => 'k');
	is(answer_on($server->queue('keyed', key => 'k'))->{json}{token},
		$token, 'unless it had a key: then the retry gets the grant');
};

subtest 'a hang-up after a grant that no call has claimed' => sub {
	my @locks = qw(unclaimed unclaimed-keyed);
	my %token = map { $_ => $small->hold($_) } @locks;
	my @sockets = ($small->queue($locks[0]), $small->queue($locks[1], key => 'k'));
	my $unclaimed = q{SELECT string_agg(name, ' ' ORDER BY name) FROM lockfence.grants WHERE name ~ '^unclaimed' AND expires_in < '20 s'};

	await_queue($_, 'waiter') for @locks;
	wait_until(
		'the server is stopped between calls',
		sub {
			stop_process($small->pid);
			return 1 if $psql->run(<<~'SQL') eq 't';
				SELECT bool_and(state = 'idle') AND max(state_change) > clock_timestamp() - interval '0.1 s'
				       AND min(clock_timestamp() - waiting_since) > '0.1 s'
				FROM pg_stat_activity, lockfence.waiters WHERE application_name = 'small'
				SQL
			kill 'CONT', $small->pid;
			return 0;
		});
	$psql->run("SELECT lockfence.release('$_', $token{$_})") for @locks;
	wait_for_sql($node, $unclaimed, "@locks");
	hang_up($_) for @sockets;
	kill 'CONT', $small->pid;
	answer_on($_) for @sockets;
	is(holder_of($locks[0]),   q{},       'ends it');
	is($psql->run($unclaimed), $locks[1], 'or with a key leaves it to lapse');
};

subtest 'many clients that hang up' => sub {
	my $token   = $server->hold('left');
	my @sockets = map { $server->queue('left', $_ % 2 ? (key => "k$_") : ()) } 1 .. 40;

	await_queue('left', ('waiter') x 40);
	shutdown $_, 1 for @sockets;
	answer_on($_) for @sockets;
	is($psql->run(q{SELECT count(*) FROM lockfence.waiters WHERE name = 'left'}), 0, 'leave no place');
	$server->release('left', $token);
	is(outcome($server->acquire('left')), '201', 'and no grant');
};

subtest 'a retry with the same key' => sub {
	my $token = $server->hold('again');
	my @claim = ('again', holder => 'retrier', key => 'k');

	is(outcome(answer_on($server->queue(@claim, wait => 0.1))), '409 lock-held', 'after a wait that ran out');
	is($psql->run(q{SELECT count(*) FROM lockfence.waiters WHERE name = 'again'}), 0, 'which leaves no place');
	my $socket = $server->queue(@claim);
	await_queue('again', 'retrier');
	shutdown $socket, 1;
	answer_on($socket);

	my $original = $server->queue(@claim);
	ok(await_queue('again', 'retrier'), 'and after a hang-up, queues again');
	my $next = $server->queue('again', holder => 'next');
	await_queue('again', qw(retrier next));
	my $retry = $server->send_in_turn($server->waiting_request(@claim));
	is(outcome(answer_on($server->queue(@claim, wait => $_))), '409 lock-held', "a retry that waits for $_ s") for 0, 0.1;
	shutdown $original, 1;
	answer_on($original);
	is($psql->run(q{SELECT holder FROM lockfence.waiters WHERE name = 'again' AND place = 1}),
		'retrier', 'leaves the place to one that stays, and so does the original');

	my $elsewhere = $small->send_in_turn($small->waiting_request(@claim));
	$server->release('again', $token);
	$token = answer_on($retry)->{json}{token};
	is(answer_on($elsewhere)->{json}{token}, $token, 'two servers tell of one grant');
	is(answer_on($small->queue(@claim))->{json}{token}, $token, 'which a later retry gets, past those who wait for it');
	is(outcome(answer_on($small->queue(@claim, key => 'other', wait => 0.1))), '409 lock-held', 'another key does not');
	is_deeply([ serve_all($server, 'again', $token, $next) ], [201], 'and the waiter follows');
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

subtest 'waiters whose database connections break' => sub {
	my $token   = $server->hold('broken');
	my @sockets = queue_up($server, 'broken', qw(a b));
	my $blocked = session($node);
	my $places  = q{SELECT holder, waiting_since FROM lockfence.waiters WHERE name = 'broken' ORDER BY place};

	$blocked->start(q{SELECT lockfence.acquire('broken', 'sql', '1 hour', '90 s')});
	await_queue('broken', qw(a b sql));
	my $before  = $psql->run($places);
	my $sleeper = q{SELECT pid FROM lockfence.waiters WHERE name = 'broken' AND holder = 'a'};
	my $pid     = wait_until('a call sleeps', sub { my $found = $psql->run($sleeper); $found ne 'NULL' && $found });
	$psql->run(q{SELECT pg_terminate_backend(pid, 90000) FROM pg_stat_activity WHERE application_name = 'main'});
	$psql->await("SELECT ($sleeper) <> $pid");

	is($psql->run($places), $before, 'keep their places');
	is_deeply([ serve_all($server, 'broken', $token, @sockets) ], [ 201, 201 ], 'and are served');
	$psql->run(q{SELECT lockfence.force_release('broken')});
	like($blocked->finish, qr/^\d+$/, 'before one who came later');
};

subtest 'hundreds of waiters on two connections' => sub {
	my $token   = $small->hold('crowd');
	my @holders = map { "w$_" } 1 .. 300;
	my (@sockets, %renewals);

	for my $holder (@holders) {
		push @sockets, $small->queue('crowd', holder => $holder);
		$renewals{ outcome($small->renew('crowd', $token)) }++;
		$psql->await(q{SELECT count(*) = $1 FROM lockfence.waiters WHERE name = 'crowd'}, scalar @sockets);
	}
	is_deeply(\%renewals, { 200 => 300 }, 'the holder renews throughout');
	is(outcome($small->acquire('free', wait => 90)),   '201',           'a free lock is granted');
	is(outcome($small->acquire('crowd', wait => 0.3)), '409 lock-held', 'a wait in line ends');
	ok(await_queue('crowd', @holders), 'all have their places in the database');
	cmp_ok($psql->run(q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'small'}),
		'<=', 2, 'on two connections');

	# A waiter that was served out of turn would never be released.
	my @statuses;
	for my $socket (@sockets) {
		$small->release('crowd', $token);
		my $answer = answer_on($socket);
		push @statuses, $answer->{status};
		$token = $answer->{json}{token};
	}
	is_deeply(\@statuses, [ (201) x 300 ], 'and are served in order');
};

subtest 'a call that sleeps holds up no other' => sub {
	my $front = Lockfence::Serve->start("$database application_name=asleep", @patient, qw(--pool 3));
	my $token = $front->hold('asleep');
	my ($socket) = queue_up($front, 'asleep', 'waiter');

	stop_server_when($front, 'asleep', q{(SELECT query LIKE '%$2)' FROM pg_stat_activity AS call WHERE call.pid = waiters.pid)});
	my $pid = $psql->run(q{SELECT pid FROM pg_stat_activity WHERE application_name = 'asleep' AND query LIKE '%$2)' ORDER BY query_start DESC LIMIT 1});
	stop_process($pid);
	kill 'CONT', $front->pid;
	my $other = $front->hold('awake', wait => 90);
	my ($newcomer) = queue_up($front, 'awake', 'newcomer');
	is(outcome($front->renew('asleep', $token)), '200', 'not a renewal');
	is_deeply([ serve_all($front, 'awake', $other, $newcomer) ], [201], 'nor a new waiter');
	kill 'CONT', $pid;
	is_deeply([ serve_all($front, 'asleep', $token, $socket) ], [201], 'and its own waiter follows');
	$front->stop;
};

subtest "a waiter for a run, and the holder's CREATE INDEX CONCURRENTLY" => sub {
	my $token  = $server->hold('migrate', run => 'v2');
	my $socket = $server->queue('migrate', run => 'v2');
	my $holder = session($node);

	$holder->run('CREATE TABLE migrated (id integer)');
	$psql->await(q{SELECT count(*) = 1 FROM lockfence.waiters WHERE name = 'migrate' AND pid IS NOT NULL});
	is($holder->sqlstate('CREATE INDEX CONCURRENTLY ON migrated (id)'), '00000', 'the index is built');
	is(outcome($server->complete('migrate', $token, 'v2')), '204',              'the run is completed');
	is(outcome(answer_on($socket)),                         '409 run-complete', 'and the waiter is told');
};

subtest 'a database with few connections to give' => sub {
	$psql->run('CREATE ROLE few LOGIN CONNECTION LIMIT 2; GRANT USAGE ON SCHEMA lockfence TO few');
	my $front   = Lockfence::Serve->start("$database user=few", @patient, qw(--pool 3));
	my $token   = $front->hold('scarce');
	my @sockets = queue_up($front, 'scarce', qw(a b));

	wait_until('the limit is met', sub { $front->output =~ /too many connections/ });
	is(outcome($front->renew('scarce', $token)), '200', 'a renewal gets through');
	is_deeply([ serve_all($front, 'scarce', $token, @sockets) ], [ (201) x 2 ], 'and all are served');
	$front->stop;
};

subtest 'a database that refuses a connection while the others are in use' => sub {
	$psql->run('CREATE ROLE single LOGIN CONNECTION LIMIT 1; GRANT USAGE ON SCHEMA lockfence TO single');
	my $front   = Lockfence::Serve->start("$database user=single options='-c post_auth_delay=1'", qw(--timeout 10m --pool 3));
	my $blocker = session($node);

	# The server's first probe has the role's one slot, and is most likely still logging in.
	$psql->await(
		q{SELECT EXISTS (SELECT FROM pg_locks WHERE classid = 'pg_database'::regclass AND pid NOT IN (SELECT pid FROM pg_stat_activity))
			OR EXISTS (SELECT FROM pg_stat_activity WHERE usename = 'single')});
	ok(my $token = $front->hold('borrowed'), 'an acquire waits for the one that is being opened');

	$blocker->run(q{BEGIN; ALTER VIEW lockfence.stats RENAME TO blocked});
	my $slow = $front->send_raw("GET /metrics HTTP/1.0\r\n\r\n");
	$psql->await(q{SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = 'single' AND wait_event_type = 'Lock'});
	my $offset  = -s $node->logfile;
	my $renewal = $front->send_raw($front->raw_request(PUT => '/v1/locks/borrowed', { token => $token }));
	$node->wait_for_log(qr/too many connections for role "single"/, $offset);
	$blocker->run('ROLLBACK');
	is(outcome(answer_on($renewal)), '200', 'a renewal takes the one that comes back');
	answer_on($slow);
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

subtest 'a hang-up while slow calls have the other connections' => sub {
	my $front = Lockfence::Serve->start("$database application_name=crowded", qw(--timeout 10m --client-timeout 10m --pool 3));
	my $token = $front->hold('crowded');
	my ($stayer, $leaver) = queue_up($front, 'crowded', qw(stayer leaver));
	my $blocker = session($node);

	$blocker->run(q{BEGIN; ALTER VIEW lockfence.stats RENAME TO blocked});
	my $slow = $front->send_raw("GET /metrics HTTP/1.0\r\n\r\n");
	$psql->await(q{SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'crowded' AND wait_event_type = 'Lock'});
	$psql->await(q{SELECT count(pid) = 2 AND count(DISTINCT pid) = 1 FROM lockfence.waiters WHERE name = 'crowded'});
	shutdown $leaver, 1;
	is(outcome(answer_on($leaver)), '0', 'is noticed');
	is_deeply([ serve_all($front, 'crowded', $token, $stayer) ], [201], 'and holds up no other waiter');
	$blocker->run('ROLLBACK');
	answer_on($slow);
	$front->stop;
};

subtest 'more clients than descriptors' => sub {
	my $front = Lockfence::Serve->start_command(qw(prlimit --nofile=72 lockfence serve --no-auth -d),
		$database, @patient, qw(--pool 2));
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

subtest 'more than a thousand waiters' => sub {
	IPC::Run::run([ 'prlimit', "--pid=$$", '--nofile=4096:' ]) or BAIL_OUT('this test needs 4,096 open files');
	my $front = Lockfence::Serve->start_command(qw(prlimit --nofile=4096 lockfence serve --no-auth -d),
		$database, @patient, qw(--pool 2));
	my ($clients, $waiters) = $front->output =~ /only (\d+) clients, of which (\d+) may wait/;
	my $token   = $front->hold('throng');
	my @sockets = map { $front->queue('throng') } 1 .. $waiters;

	is($clients - $waiters, 1000, 'leave a thousand connections to the others');
	$psql->await(q{SELECT count(*) = $1 FROM lockfence.waiters WHERE name = 'throng'}, $waiters);
	is(outcome($front->acquire('throng', wait => 600)), '429 too-many-waiters', 'one more is refused');
	$front->disconnect;
	is(outcome($front->renew('throng', $token)), '200', 'a holder can still connect');
	$front->release('throng', $token);
	IO::Select->new(@sockets)->can_read(90);
	kill 'TERM', $front->pid;

	my %count;
	$count{ outcome(answer_on($_)) }++ for @sockets;
	is_deeply(\%count, { 201 => 1, '503 shutting-down' => $waiters - 1 }, 'each is answered');
	is($front->await_exit, 0, 'the server exits cleanly');
};

subtest 'SIGTERM drains' => sub {
	my $front = Lockfence::Serve->start($database, @patient);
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
	is($psql->run(q{SELECT count(*) FROM lockfence.waiters WHERE name = 'drained'}), 0, 'the queue is empty');
	is(holder_of('drained'), 'stays', 'and locks stay with their holders');
};

is($_->stop, 0, 'the server exits cleanly') for $server, $small;
done_testing();
