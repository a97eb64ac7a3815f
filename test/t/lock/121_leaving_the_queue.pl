# However a waiter leaves, it leaves at once, and never with the lock.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

my %calls = (
	acquire  => q{SELECT lockfence.acquire('job', 'leaver', '1 hour', '1 hour')},
	wait_for => q{CALL lockfence.wait_for('job', 'leaver', '1 hour')}
);

my %departures = (
	cancelled    => sub { $server->run('SELECT pg_cancel_backend($1)',    shift->pid); },
	terminated   => sub { $server->run('SELECT pg_terminate_backend($1)', shift->pid); },
	'hung up on' => sub { shift->hang_up; }
);

my %failures = (cancelled => 'ERROR 57014', terminated => 'ERROR 08000', 'hung up on' => 'ERROR 08000');

sub await_queue {
	my ($length) = @_;
	return $server->await('SELECT count(*) = $1 FROM lockfence.waiters', $length);
}

# Releases the lock that has gone, or is about to go, to the next waiter.
sub next_is_served {
	my ($next, $test) = @_;
	return is($server->release('job', $next->finish), 't', $test);
}

for my $call (sort keys %calls) {
	for my $how (sort keys %departures) {
		subtest "$call is $how" => sub {
			my $token  = $server->hold('job');
			my $first  = $server->enqueue('job', 'first');
			my $leaver = $server->enqueue_with($server->session, $calls{$call});
			my $next   = $server->enqueue('job', 'next');

			$departures{$how}->($leaver);
			is($leaver->finish, $failures{$how}, 'the call fails');
			await_queue(2);
			is($server->run('SELECT place, holder FROM lockfence.waiters ORDER BY place'),
				"1|first\n2|next", 'the queue closes up');
			$server->release('job', $token);
			$server->release('job', $first->finish);
			next_is_served($next, 'the lock passes it by');
		};

		subtest "$call is $how between its grant and its return" => sub {
			my $token  = $server->hold('job');
			my $leaver = $server->enqueue_with($server->session, $calls{$call});
			my $next   = $server->enqueue('job', 'next');

			$server->freeze($leaver->pid);
			$server->release('job', $token);
			is($server->run('SELECT holder FROM lockfence.locks'), 'leaver', 'the grant is made');
			$departures{$how}->($leaver);
			$server->thaw($leaver->pid);
			is($leaver->finish, $failures{$how}, 'the call fails');
			next_is_served($next, 'the grant is withdrawn');
		};
	}
}

subtest 'a grant is withdrawn though its keeper has gone' => sub {
	my $token  = $server->hold('job');
	my $leaver = $server->enqueue('job', 'leaver');

	$server->freeze($leaver->pid);
	$server->release('job', $token);
	$server->terminate($server->keeper);
	$departures{cancelled}->($leaver);
	$server->thaw($leaver->pid);
	is($leaver->finish, 'ERROR 57014', 'the call fails');
	next_is_served($server->session->start($calls{acquire}), 'the lock is free');
};

subtest 'a waiter leaves while the keeper is frozen' => sub {
	for my $how (sort keys %departures) {
		my $token  = $server->hold('job');
		my $leaver = $server->enqueue('job', 'leaver');
		my $next   = $server->enqueue('job', 'next');
		my ($keeper, $releaser) = ($server->keeper, $server->session);

		$server->freeze($keeper);
		$releaser->start(q{SELECT lockfence.release('job', $1)}, $token);
		$server->await_sleep($releaser, 'Extension');
		$departures{$how}->($leaver);
		$leaver->finish;
		$leaver->quit;
		$server->await_exit($leaver->pid);
		$server->thaw($keeper);
		$releaser->finish;
		next_is_served($next, "$how, it waits for no keeper and gets no lock");
	}
};

subtest 'timeouts' => sub {
	my $token  = $server->hold('job');
	my $leaver = $server->session;
	my $start  = $server->run('SELECT clock_timestamp()');

	is($leaver->outcome(q{SELECT lockfence.acquire('job', 'leaver', wait => '300 ms')}),
		'ERROR 55P03', 'wait ends acquire');
	like(
		$leaver->error,
		qr/"holder" holds it for 3\d{3} more seconds/,
		'which says who holds the lock'
	);
	is($server->run(q{SELECT clock_timestamp() >= $1::timestamptz + '300 ms'}, $start),
		't', 'no sooner than it should');
	is($server->queue('job'), q{}, 'and has left the queue');

	$leaver->run('SET statement_timeout = 100');
	is($leaver->outcome($calls{$_}), 'ERROR 57014', "statement_timeout ends $_")
		for sort keys %calls;
	await_queue(0);

	# Catching the cancel leaves the transaction running.
	$leaver->run('RESET statement_timeout; BEGIN');
	$server->enqueue_with(
		$leaver,
		q{DO $$ BEGIN PERFORM lockfence.acquire('job', 'leaver', '1 hour', '1 hour');
		  EXCEPTION WHEN query_canceled THEN NULL; END $$}
	);
	$departures{cancelled}->($leaver);
	is($leaver->finish, q{}, 'a cancel may be caught');
	$server->release('job', $token);
	is($server->holder('job'), 'NULL', 'none of them is left with the lock');
};

subtest 'a wait that ends between the grant and the return' => sub {
	my $token  = $server->hold('job');
	my $leaver = $server->enqueue_with($server->session,
		q{SELECT lockfence.try_acquire('job', 'leaver', '1 hour', '2 s')});

	$server->freeze($leaver->pid);
	$server->release('job', $token);
	$server->run('SELECT pg_sleep(2)');
	$server->thaw($leaver->pid);
	my $told = $leaver->finish;
	is($server->run(q{SELECT token FROM lockfence.watch('job', NULL, '0')}),
		$told, 'holds the lock exactly if it was told so');
	$server->run(q{SELECT lockfence.force_release('job')});
};

subtest 'waits that end at about the moment of their grant' => sub {
	is($server->pgbench(<<~'SQL', '--client=8', '--transactions=250'), q{}, 'eight clients race');
		\set wait random(0, 3000)
		SELECT coalesce(lockfence.try_acquire('raced', 'client', '1 hour', :wait * interval '1 us'), 0) AS token \gset
		SELECT 1 / (lockfence.release('raced', :token) = (:token > 0))::int;
		SQL
	is($server->holder('raced'), 'NULL', 'and leave no grant behind');
};

subtest 'a client that sends its next statement early has not hung up' => sub {
	my $token  = $server->hold('job');
	my $waiter = $server->enqueue('job', 'eager');

	$waiter->send_flush;
	$server->run('SELECT pg_sleep(0.2)');
	is($server->queue('job'), 'eager', 'it keeps its place');
	$server->release('job', $token);
	next_is_served($waiter, 'and gets the lock');
};

done_testing();
