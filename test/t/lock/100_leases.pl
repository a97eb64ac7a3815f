# Leases end on the server's clock, tokens rise, and the counters count.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

sub await_end {
	my ($name) = @_;
	return $server->await('SELECT count(*) = 0 FROM lockfence.locks WHERE name = $1', $name);
}

sub counters {
	return $server->run(
		'SELECT grants, refusals, renewals, releases, expirations, quorum_failures
		 FROM lockfence.stats'
	);
}

subtest 'the stats view' => sub {
	is(counters(),      '0|0|0|0|0|0', 'all zero before the first call');
	is($server->keeper, q{},           'reading it starts no keeper');

	my $token = $server->hold('counted');
	is($token,     1,             'the first token is 1');
	is(counters(), '1|0|0|0|0|0', 'a grant');

	$server->outcome(q{SELECT lockfence.acquire('counted', 'b')});
	$server->run(q{SELECT lockfence.try_acquire('counted', 'b', wait => $1)}, $_) for '0', '20 ms';
	is(counters(), '1|3|0|0|0|0', 'refusals, at once or after a wait');

	$server->run(q{SELECT lockfence.renew('counted', $1)}, $_) for 1, 1, 7;
	$server->release('counted', $_)                            for 7, 1, 1;
	is(counters(), '1|3|2|1|0|0', 'only the renewals and releases that stood');

	$server->run(q{SELECT lockfence.acquire('counted', 'a', '1 s')});
	$server->await('SELECT count(*) = 0 FROM lockfence.leases');
	is(counters(), '2|3|2|1|1|0', 'an expiry that no call asked about');
	cmp_ok($server->run('SELECT commits FROM lockfence.stats'),
		'>=', 5, 'a commit for each change');

	$server->terminate($server->keeper);
	is(counters(), '2|3|2|1|1|0', 'the counters outlive the keeper');

	my $elsewhere = $server->new_database('elsewhere');
	is($elsewhere->run(q{SELECT lockfence.acquire('counted', 'a')}),
		1, 'another database has its own tokens');
	is($elsewhere->run('SELECT grants FROM lockfence.stats'), 1, 'and its own counters');
};

subtest 'an ended lease stays ended' => sub {

	# It ends between two sweeps, so that the calls find its row.
	my $token = $server->run(q{SELECT lockfence.acquire('short', 'a', '1.3 s', request_id => 'r')});
	await_end('short');

	is(
		$server->run(
			q{SELECT lockfence.renew('short', $1, '1 hour'), lockfence.is_held('short', $1),
			         lockfence.release('short', $1, '1 hour'), lockfence.force_release('short')},
			$token
		),
		'f|f|f|f',
		'though nobody else has taken the lock'
	);
	cmp_ok($server->run(q{SELECT lockfence.acquire('short', 'a', '1 hour', request_id => 'r')}),
		'>', $token, 'and a late retry is a new grant');
};

subtest 'a renewed lease outlasts its first end' => sub {
	my $token = $server->run(q{SELECT lockfence.acquire('kept', 'a', '2 s')});
	$server->run(q{SELECT lockfence.renew('kept', $1, '1 hour')}, $token);
	$server->await(
		q{SELECT clock_timestamp() > acquired_at + '2.1 s' FROM lockfence.locks WHERE name = 'kept'}
	);
	is($server->is_held('kept', $token), 't', 'it is still held');
};

subtest 'the age of the transaction does not matter' => sub {
	my $old = $server->session;
	$old->run('BEGIN ISOLATION LEVEL REPEATABLE READ');
	my $token = $server->run(q{SELECT lockfence.acquire('aging', 'a', '1 s')});
	$old->run('SELECT count(*) FROM lockfence.locks');
	await_end('aging');

	is($old->run(q{SELECT count(*) FROM lockfence.locks WHERE name = 'aging'}),
		0, 'the view drops a lease that has ended since now()');
	is($old->run(q{SELECT lockfence.renew('aging', $1)}, $token), 'f', 'which cannot be renewed');

	$old->run(q{SELECT lockfence.acquire('aging', 'a', '1 hour')});
	is(
		$server->run(
			q{SELECT acquired_at > $1::timestamptz + '900 ms', expires_at - acquired_at
			  FROM lockfence.locks WHERE name = 'aging'},
			$old->run('SELECT now()')
		),
		't|01:00:00',
		'a new lease starts at its grant'
	);
};

subtest 'min_hold counts from the grant' => sub {
	my $token   = $server->hold('cron');
	my $granted = $server->run(q{SELECT acquired_at FROM lockfence.locks WHERE name = 'cron'});
	my $next    = $server->enqueue('cron', 'next');

	$server->run(q{SELECT lockfence.release('cron', $1, '700 ms')}, $token);
	cmp_ok($next->finish, '>', $token, 'a waiter gets the lock in the end');
	is(
		$server->run(
			q{SELECT acquired_at >= $1::timestamptz + '700 ms' FROM lockfence.locks WHERE name = 'cron'},
			$granted
		),
		't',
		'and no sooner'
	);
};

subtest 'the sweeper' => sub {
	$server->run(q{SELECT lockfence.release('closed', $1, '1 hour')}, $server->hold('closed'));
	$server->release('swept', $server->hold('swept'));
	$server->await_sweep;
	is(
		$server->run(
			q{SELECT lockfence.try_acquire('closed', 'b'), lockfence.try_acquire('kept', 'b')}),
		'NULL|NULL',
		'leaves a min_hold and a live lease'
	);
};

subtest 'one holder at a time, in token order' => sub {
	$server->run(
		q{CREATE TABLE turns (turn bigserial, token bigint, event text);
		  CREATE TABLE seen (token bigint PRIMARY KEY, highest_before bigint)}
	);

	is($server->pgbench(<<~'SQL', '--client=8', '--transactions=50'), q{}, 'eight clients contend');
		SELECT lockfence.acquire('hot', 'client', '1 hour', '1 hour', durable => random() < 0.7) AS token \gset
		INSERT INTO turns (token, event) VALUES (:token, 'enter');
		INSERT INTO turns (token, event) VALUES (:token, 'leave');
		SELECT lockfence.release('hot', :token);
		SQL
	is(
		$server->run(
			q{SELECT count(DISTINCT token),
			         array_agg(turn ORDER BY turn) = array_agg(turn ORDER BY token, event)
			  FROM turns}
		),
		'400|t',
		'no two turns overlap, and each has a higher token'
	);

	is(
		$server->pgbench(
			<<~'SQL', '--client=8', '--transactions=100'), q{}, 'eight clients take a lock each');
		SELECT coalesce(max(token), 0) AS highest FROM seen \gset
		SELECT lockfence.acquire('own ' || :client_id, 'client', '1 hour', durable => random() < 0.5) AS token \gset
		INSERT INTO seen VALUES (:token, :highest);
		SELECT lockfence.release('own ' || :client_id, :token);
		SQL
	is($server->run('SELECT count(*) FROM seen WHERE token > highest_before'),
		800, 'each token exceeds all that were returned before');
};

subtest 'the highest advance' => sub {
	my $limit = 1 << 52;

	cmp_ok($server->run('SELECT lockfence.advance_tokens($1)', $limit),
		'>=', $limit, 'is accepted');
	my $token = $server->hold('high');
	ok($token > $limit && $token < 2 * $limit, 'and leaves tokens that a double holds exactly');
};

done_testing();
