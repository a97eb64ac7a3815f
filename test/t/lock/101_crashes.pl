# What a caller was told survives kill -9 and restarts, and no token comes twice.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

my %interruptions = (
	'kill -9'              => sub { $server->crash; },
	'a fast restart'       => sub { $server->restart('fast'); },
	'an immediate restart' => sub { $server->restart('immediate'); }
);

sub locks {
	return $server->run(
		'SELECT name, holder, token, owner, acquired_at, expires_at FROM lockfence.locks ORDER BY name'
	);
}

for my $name (sort keys %interruptions) {
	subtest "across $name" => sub {
		my $released = $server->hold('released');
		my $closed   = $server->hold('closed');
		my $retry    = q{SELECT lockfence.acquire('held', 'a', '1 hour', request_id => 'r')};
		my $held     = $server->run($retry);
		my $expired  = $server->run(q{SELECT lockfence.acquire('expired', 'a', '1 s')});

		$server->run(q{SELECT lockfence.renew('held', $1, '5 hours')},     $held);
		$server->run(q{SELECT lockfence.release('closed', $1, '9 hours')}, $closed);
		$server->release('released', $released);
		$server->await(q{SELECT NOT lockfence.is_held('expired', $1)}, $expired);
		my $before = locks();

		$interruptions{$name}->();

		is(locks(),                         $before, 'the view is the same');
		is($server->is_held('held', $held), 't',     'a grant stands');
		is($server->run($retry),            $held,   'with its request id');
		is(
			$server->run(
				q{SELECT lockfence.try_acquire('held', 'b'), lockfence.try_acquire('closed', 'b')}),
			'NULL|NULL',
			'a lease and a min_hold keep others out'
		);
		is(
			$server->run(
				q{SELECT lockfence.renew('released', $1), lockfence.renew('expired', $2)},
				$released, $expired
			),
			'f|f',
			'ended grants stay ended'
		);
		is(locks(), $before, 'the keeper has shortened nothing');
		cmp_ok($server->hold('released'), '>', $expired, 'tokens go on rising');

		$server->run('SELECT lockfence.force_release(name) FROM lockfence.locks');
	};
}

# Makes the call the last thing before a crash that loses all unflushed WAL,
# from a session that does its best to avoid a flush.
sub crash_after {
	my (@call) = @_;
	my $caller = $server->session(options => '-c synchronous_commit=off');

	$server->freeze_wal_writer;
	$caller->run('BEGIN');
	my $result = $caller->run(@call);
	$server->crash;
	return $result;
}

subtest 'an answer is on disk before it is given' => sub {
	$server->run('ALTER DATABASE postgres SET synchronous_commit = off');
	$server->restart;

	my $token = crash_after(q{SELECT lockfence.acquire('last', 'a', '1 hour')});
	is($server->is_held('last', $token), 't', 'a grant');

	crash_after(q{SELECT lockfence.renew('last', $1, '5 hours')}, $token);
	is($server->run(q{SELECT expires_in > '4 hours' FROM lockfence.locks WHERE name = 'last'}),
		't', 'a renewal');

	crash_after(q{SELECT lockfence.release('last', $1)}, $token);
	is($server->is_held('last', $token), 'f', 'a release');

	$token = $server->hold('last');
	crash_after(q{SELECT lockfence.force_release('last')});
	is($server->is_held('last', $token), 'f', 'a forced release');

	crash_after('SELECT lockfence.advance_tokens(5000000)');
	cmp_ok($server->hold('last'), '>', 5_000_000, 'an advance');
};

subtest 'durable => false' => sub {
	my $quickly = q{SELECT max(lockfence.acquire($1 || n, 'a', '1 hour', durable => false))
	                FROM generate_series(1, $2) AS n};

	# The counts lie on both sides of any likely number of reserved tokens.
	for my $count (1, 40, 2500) {
		my $highest = crash_after($quickly, "$count/", $count);
		cmp_ok($server->run($quickly, "after $count/", 1),
			'>', $highest, "tokens rise across a crash after $count grants");
	}

	# Just after a start, few tokens are reserved, and a grant that reserves more waits for the disk.
	$server->await(q{SELECT lockfence.acquire(gen_random_uuid()::text, 'a', durable => false) + 100
	                        < pg_sequence_last_value('lockfence.tokens')});
	my $durable = $server->hold('mixed');
	my $token =
		crash_after(q{SELECT lockfence.acquire('forgotten', 'a', '1 hour', durable => false)});
	is($server->is_held('forgotten', $token),
		'f', 'the grant waits for no disk, so a crash can forget it');
	is($server->is_held('mixed', $durable), 't', 'unlike a durable one');
	cmp_ok($server->hold('forgotten'), '>', $token, 'the next token is higher');

	$token = $server->run($quickly, 'flushes', 1);
	$server->freeze_wal_writer;
	$server->run(q{SELECT lockfence.renew('flushes1', $1)}, $token);
	$server->release('flushes1', $token);
	is($server->run('SELECT pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()'),
		't', 'its renewal and release wait for no disk either');
	$server->crash;
};

subtest 'a crash frees no ephemeral lock' => sub {
	my $session = $server->session;
	my $token =
		$session->run(q{SELECT lockfence.acquire('tied', 'a', '1 hour', ephemeral => true)});
	my $short =
		$session->run(q{SELECT lockfence.acquire('tied briefly', 'a', '1 s', ephemeral => true)});

	$server->crash;
	$server->session->run(q{SELECT lockfence.is_held('tied', 1)}) for 1 .. 3;
	cmp_ok($server->run(q{SELECT lockfence.acquire('tied briefly', 'b', wait => '1 hour')}),
		'>', $short, 'its lease ends it');
	is($server->is_held('tied', $token), 't', 'and nothing else does');
};

done_testing();
