# Waiters are served in arrival order, one wake-up and one commit at a time.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $connections = 120;
my $server      = Lockfence::Server->new("max_connections = $connections");

# Releases the token, and lets each waiter take its turn. Returns the holders.
sub serve {
	my ($name, $token, @waiters) = @_;
	my @holders;

	for my $waiter (@waiters) {
		$server->release($name, $token);
		push @holders, $server->holder($name);
		$token = $waiter->finish;
	}
	$server->release($name, $token);
	return "@holders";
}

subtest 'arrival order' => sub {
	my @sessions = map { $server->session } 1 .. 4;
	my @calls    = (
		q{SELECT lockfence.acquire('job', 'd', '1 hour', '3 hours')},
		q{CALL lockfence.wait_for('job', 'a', '1 hour')},
		q{SELECT lockfence.try_acquire('job', 'c', '1 hour', '1 hour', durable => false)},
		q{SELECT lockfence.acquire('job', 'b', '1 hour', '2 hours', ephemeral => true)}
	);
	my $token = $server->hold('job');

	# Not the order of their pids, their holders or their deadlines.
	my @waiters =
		map { $server->enqueue_with($sessions[ 3 - $_ ], $calls[$_]) } 0 .. 3;
	is(
		$server->run(
			q{SELECT string_agg(place || holder, ' ' ORDER BY waiting_since),
			         bool_and(waiting_since BETWEEN now() - interval '10 minutes' AND now() + '1 s')
			  FROM lockfence.waiters WHERE name = 'job'}
		),
		'1d 2a 3c 4b|t',
		'the waiters view'
	);
	is($server->run('SELECT waiters FROM lockfence.locks'), 4, 'the locks view');

	$server->await_sleep($waiters[0], 'Extension');
	like(
		$server->run('SELECT wait_event FROM pg_stat_activity WHERE pid = $1', $waiters[0]->pid),
		$server->node->pg_version >= 17 ? qr/^Lockfence/ : qr/^Extension$/,
		'pg_stat_activity'
	);

	my $elsewhere = $server->new_database('elsewhere');
	is($elsewhere->run('SELECT count(*) FROM lockfence.waiters'),
		0, 'another database sees none of them');
	is(serve('job', $token, @waiters), 'd a c b', 'each is served in turn');
};

subtest 'nobody jumps the queue' => sub {
	my $token   = $server->hold('job');
	my @waiters = map { $server->enqueue('job', $_) } qw(a b);

	is(
		$server->run(
			q{SELECT lockfence.release('job', $1), lockfence.try_acquire('job', 'holder')}, $token
		),
		't|NULL',
		'not the last holder, coming straight back'
	);

	# The frozen keeper finds the release and the newcomers in one batch.
	my ($keeper, $early, $releaser, $late) =
		($server->keeper, map { $server->session } 1 .. 3);
	$token = $waiters[0]->finish;
	$server->freeze($keeper);
	$early->start(q{SELECT lockfence.try_acquire('job', 'early')});
	$releaser->start(q{SELECT lockfence.release('job', $1)}, $token);
	$server->await_sleep($_, 'Extension') for $early, $releaser;
	$late->start(q{SELECT lockfence.try_acquire('job', 'late')});
	$server->await_sleep($late, 'Extension');
	$server->thaw($keeper);
	is(join(q{ }, map { $_->finish } $early, $releaser, $late),
		'NULL t NULL', 'nor a newcomer in the batch of the release');

	$token = $waiters[1]->finish;
	$server->release('job', $token);
};

subtest 'requests in one batch keep their order' => sub {
	my $keeper  = $server->keeper;
	my @waiters = reverse map { $server->session } 1 .. 5;
	my $token   = $server->hold('job');

	$server->freeze($keeper);
	for my $place (1 .. 5) {
		my $waiter = $waiters[ $place - 1 ];
		$waiter->start(q{SELECT lockfence.acquire('job', $1, '1 hour', '1 hour')}, $place);
		$server->await_sleep($waiter, 'Extension');
	}
	$server->thaw($keeper);
	is(serve('job', $token, @waiters), '1 2 3 4 5', 'as they arrived');
};

subtest "a dead holder's lock" => sub {
	my $token = $server->hold('job');
	my $dead  = $server->enqueue_with($server->session,
		q{SELECT lockfence.acquire('job', 'dead', '1 s', '1 hour')});
	my @waiters  = map { $server->enqueue('job', $_) } qw(a b);
	my $released = $server->run('SELECT clock_timestamp()');

	$server->release('job', $token);
	my $dead_token = $dead->finish;
	$dead->hang_up;
	$token = $waiters[0]->finish;
	cmp_ok($token, '>', $dead_token, 'passes on with no one else calling');
	is(
		$server->run(
			q{SELECT acquired_at > $1::timestamptz + '900 ms', expires_at - acquired_at, waiters
			  FROM lockfence.locks}, $released
		),
		't|01:00:00|1',
		'to one waiter, whose lease starts when the other ended'
	);

	$server->run(q{SELECT lockfence.force_release('job')});
	is($server->release('job', $waiters[1]->finish), 't', 'force_release passes it on too');
};

subtest 'a hundred waiters' => sub {
	my $token      = $server->hold('job');
	my @waiters    = map { $server->enqueue('job', $_) } 1 .. 100;
	my @bystanders = map { $_->pid } @waiters[ 10 .. 99 ];
	my $commits    = 'SELECT commits, pg_snapshot_xmax(pg_current_snapshot()) FROM lockfence.stats';

	$server->await_sweep;
	$server->await_sleep($waiters[-1], 'Extension');
	my @before  = split /[|]/, $server->run($commits);
	my $wakeups = $server->wakeups(@bystanders);
	for (1 .. 10) {
		$server->release('job', $token);
		$token = (shift @waiters)->finish;
	}
	my @after = split /[|]/, $server->run($commits);
	is($after[0] - $before[0], 10, 'ten handoffs count ten commits');
	is($after[1] - $before[1], 10, 'and use ten transaction ids');

	# Long enough for a waiter that polls to give itself away.
	$server->run('SELECT pg_sleep(1.2)');
	cmp_ok(
		$server->wakeups(@bystanders) - $wakeups,
		'<',
		scalar @bystanders,
		'the other ninety sleep through them'
	);

	$server->terminate($server->keeper);
	is(
		serve('job', $token, @waiters),
		join(q{ }, 11 .. 100),
		'and keep their order when the keeper is terminated'
	);
};

subtest 'waiters bring a terminated keeper back' => sub {
	my $token = $server->hold('job');
	my $brief = $server->enqueue_with($server->session,
		q{SELECT lockfence.acquire('job', 'brief', '1 s', '1 hour')});
	my $waiter = $server->enqueue_with(
		$server->session(options => '-c lockfence.timeout=2s'),
		q{CALL lockfence.wait_for('job', 'a', '1 hour')}
	);

	# Having waited for longer than its timeout is no reason to give up.
	$server->run('SELECT pg_sleep(2)');
	$server->release('job', $token);
	$brief->finish;
	$server->terminate($server->keeper);
	is($server->release('job', $waiter->finish), 't', 'with no one else calling');
};

for my $locks (1, $connections - 1) {
	subtest "every connection waits, on $locks lock(s)" => sub {
		my @tokens = map { $server->hold($_) } 0 .. $locks - 1;

		$server->await(
			q{SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'});
		my @waiters = map { $server->session } 1 .. $connections - 1;
		$waiters[$_]
			->start(q{SELECT lockfence.release($1, lockfence.acquire($1, 'w', '1 hour', '1 hour'))},
			$_ % $locks)
			for 0 .. $#waiters;
		$server->await('SELECT count(*) = $1 FROM lockfence.waiters', scalar @waiters);
		my $room = eval { $server->session };
		ok(!$room, 'the server is full');

		is($server->run(q{SELECT lockfence.renew('0', $1)}, $tokens[0]), 't', 'a holder renews');
		$server->release($_, $tokens[$_]) for 0 .. $#tokens;
		is(
			scalar(grep { $_->finish eq 't' } @waiters),
			scalar @waiters,
			'and releases, and all are served'
		);
	};
}

done_testing();
