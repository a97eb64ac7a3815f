# What one caller can make a batch do is sliced or limited, and its errors are its own.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $server = Lockfence::Server->new('max_connections = 120');

# As a restore would bring them, which is quicker than so many calls.
sub insert_crowds {
	my ($prefix, $locks, $holders, $lease) = @_;

	return $server->run(<<~'SQL', $prefix, $locks, $holders, $lease);
		INSERT INTO lockfence.leases (epoch, ttl_us, last_ttl_us, token, acquired_at, expires_at, owner, released,
			durable, name, holder, shared)
		SELECT lockfence.lease_epoch(), 3600e6, 3600e6, -lock * 100000 - holder - 10000 * ($4 = interval '0')::int, now(), now() + $4, current_user::regrole,
			false, true, $1 || lock, 'reader', true
		FROM generate_series(1, $2::int) AS lock, generate_series(1, $3::int) AS holder
		SQL
}

sub largest_batch_of_ends {
	my ($name) = @_;

	return $server->run(
		'SELECT max(n) FROM (SELECT count(*) AS n FROM lockfence.ended_grants WHERE name = $1 GROUP BY xmin::text) AS batches',
		$name);
}

subtest 'the holders of a lock expire together' => sub {
	insert_crowds('expired', 1, 5000, '0');
	like($server->run(q{SELECT lockfence.acquire('expired1', 'writer')}), qr/\A\d+\z/, 'a call that does not wait gets it');
	is($server->run(q{SELECT count(*) FROM lockfence.history WHERE name = 'expired1'}), 5000, 'after every end');
	cmp_ok(largest_batch_of_ends('expired1'), '<', 1100, 'which took several batches');
};

subtest 'a session with many shared grants of one lock ends' => sub {
	my $session = $server->session;

	$session->run(q{SELECT count(lockfence.acquire_shared('tied', 'reader', '1 hour', ephemeral => true)) FROM generate_series(1, 2500)});
	$session->quit;
	$server->await(q{SELECT count(*) = 2500 FROM lockfence.history WHERE name = 'tied'});
	cmp_ok(largest_batch_of_ends('tied'), '<', 1100, 'in several batches');
};

subtest 'a row that cannot be written' => sub {
	my %token  = map { $_ => $server->hold($_) } qw(before locked after);
	my $keeper = $server->keeper;
	my $waiter = $server->enqueue('after', 'waiter');
	my $locker = $server->session;
	my $draw   = q{SELECT lockfence.acquire($1, 'worker', '1 hour', durable => false)};
	my $drawn  = $server->run($draw, 'first');

	$locker->run(q{BEGIN; SELECT FROM lockfence.leases WHERE name = 'locked' FOR UPDATE});
	$server->freeze($keeper);
	my @renewals = map { $server->session->start('SELECT lockfence.renew($1, $2)', $_, $token{$_}) } qw(before locked after);
	$server->await_sleep($_, 'Extension') for @renewals;
	$server->thaw($keeper);
	is_deeply([ map { $_->finish } @renewals ], [ 't', 'ERROR LF004', 't' ], 'fails one call of the batch');
	is($server->keeper, $keeper, 'and the keeper stays');
	is($server->run($draw, 'second'), $drawn + 1, 'with its block of tokens');
	$locker->run('ROLLBACK');
	$server->release('after', $token{after});
	cmp_ok($waiter->finish, '>', $token{after}, 'with its waiters');
};

subtest 'a release meets a row that cannot be written' => sub {
	my $token   = $server->hold('stuck');
	my @waiters = map { $server->enqueue('stuck', $_) } qw(first second);
	my $locker  = $server->session;

	$locker->run(q{BEGIN; SELECT FROM lockfence.leases WHERE name = 'stuck' FOR UPDATE});
	is($server->outcome(q{SELECT lockfence.release('stuck', $1)}, $token), 'ERROR LF004',  'the release fails');
	is($server->queue('stuck'),                                            'first second', 'and not the waiters');
	$locker->run('ROLLBACK');
	$server->terminate($_->pid) for @waiters;
};

subtest 'a large set and its retry meet such a row' => sub {
	my $acquire = q{SELECT lockfence.acquire_all(ARRAY(SELECT 'twin' || generate_series(1, 101)), 'twin', '1 hour', '1 hour', 'id')};
	my $token   = $server->hold('twin1');
	my $locker  = $server->session;

	# The sweeper may take the spare row before it is locked.
	$locker->run('BEGIN');
	wait_until('a spare row is locked', sub {
		$server->release('twin2', $server->hold('twin2'));
		return $locker->run(q{SELECT name FROM lockfence.leases WHERE name = 'twin2' FOR UPDATE});
	});
	my @twins = map { $server->enqueue_with($server->session, $acquire) } 1, 2;
	$server->release('twin1', $token);
	is($_->finish, 'ERROR LF004', 'each fails in turn') for @twins;
	$locker->run('ROLLBACK');
};

subtest 'a waiting set meets such a row, beside a large renewal' => sub {
	my $names = q{ARRAY(SELECT '%s' || generate_series(1, 200))};
	my $token = $server->run(sprintf qq{SELECT lockfence.acquire_all($names, 'renewer', '1 hour')}, 'renewed');

	$server->hold('wanted1');
	my $waiter = $server->enqueue_with($server->session,
		sprintf qq{SELECT lockfence.acquire_all($names, 'waiter', wait => '1 hour')}, 'wanted');
	my ($locker, $renewer) = map { $server->session } 1, 2;
	my $keeper = $server->keeper;

	# The next keeper's first batch has the renewal, and finds that lease over.
	$server->freeze($keeper);
	$server->run(q{UPDATE lockfence.leases SET expires_at = now() WHERE name = 'wanted1'});
	$locker->run(q{BEGIN; SELECT FROM lockfence.leases WHERE name = 'wanted1' FOR UPDATE});
	$server->await_sleep($renewer->start(sprintf "SELECT count(*) FROM lockfence.renew_all($names, '{$token}')", 'renewed'), 'Extension');
	$server->run('SELECT pg_terminate_backend($1)', $keeper);
	$server->thaw($keeper);
	is($renewer->finish, 200, 'the renewal goes on');
	is($waiter->finish, 'ERROR LF004', 'and the set fails');
	$locker->run('ROLLBACK');
};

subtest 'crowded locks have yet to be read' => sub {
	my $batches = q{SELECT count(DISTINCT xmin::text) FROM lockfence.ended_grants WHERE name LIKE $1 || '%'};
	my $ends    = q{SELECT count(*) = 4 FROM lockfence.ended_grants WHERE name LIKE $1 || '%'};
	my $keeper  = $server->keeper;

	# In each case the expired grants are on one page.
	for my $prefix (qw(swept asked)) {
		my @sessions = map { $server->session } $prefix eq 'asked' ? 1 .. 4 : ();

		$server->freeze($keeper);
		insert_crowds($prefix, 4, 6000, '1 hour');
		insert_crowds($prefix, 4, 1,    '0');
		$server->await_sleep($sessions[$_]->start('SELECT lockfence.is_held($1, 1)', $prefix . ($_ + 1)), 'Extension')
			for keys @sessions;
		$server->thaw($keeper);
		$server->await($ends, $prefix);
		is($server->run($batches, $prefix), 4, "those that are $prefix are read one in each batch");
	}
};

subtest 'the queues are full' => sub {
	my $wait = q{SELECT lockfence.acquire_all(ARRAY(SELECT 'n' || generate_series(1, $1::int)), 'waiter', wait => '1 hour')};

	$server->hold('n1');
	my @waiters = map { $server->session->start($wait, 10_000) } 1 .. 100;
	$server->await(q{SELECT count(*) = 100 FROM pg_stat_activity WHERE wait_event_type = 'Extension' AND query ~ 'acquire_all'});
	$server->await(q{SELECT count(*) = 1000000 FROM lockfence.read_waiters()});
	is($server->outcome($wait, 1), 'ERROR 53400', 'a call that would have to wait is refused');
	is($server->outcome(q{SELECT lockfence.try_acquire('n1', 'other')}), 'NULL', 'one that will not wait is answered');
	like($server->hold('free'), qr/\A\d+\z/, 'and a free lock is granted');

	$_->hang_up for @waiters;
	$server->await(q{SELECT lockfence.try_acquire('n2', 'other') IS NOT NULL});
	is($server->outcome(q{SELECT lockfence.try_acquire('n1', 'other', wait => '10ms')}), 'NULL', 'places are given back');
};

subtest 'the crowded locks are full' => sub {
	my $join = q{SELECT lockfence.acquire_shared($1, 'late')};

	insert_crowds('crowd', 10_000, 100, '1 hour');
	$server->run(q{SELECT count(*) FROM lockfence.renew_all(ARRAY(SELECT 'crowd' || generate_series(1, 10000)), '{0}')});
	is($server->outcome($join, 'crowd1'), 'ERROR 53400', 'another holder of one is refused');
	like($server->outcome($join, 'roomy'), qr/\A\d+\z/, 'another lock is granted');

	$server->run(q{DELETE FROM lockfence.leases WHERE name ~ '^crowd' AND name <> 'crowd1'});
	like($server->outcome($join, 'crowd1'), qr/\A\d+\z/, 'rows that have gone no longer count');
};

done_testing();
