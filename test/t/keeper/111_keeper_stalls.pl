# Whatever stalls the keeper or makes it fail, callers get an answer, and no
# grant is lost or left behind.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;
my $take   = q{SELECT lockfence.acquire('new', 'a', '1 hour')};
my $token  = $server->hold('old');

sub impatient_session {
	return $server->session(options => '-c lockfence.timeout=300ms');
}

sub service_resumes {
	is($server->is_held('old', $token),               't', 'afterwards the old grant stands');
	is($server->release('new', $server->hold('new')), 't', 'and the failed call has left none');
	return;
}

subtest 'a table with other columns is not misread' => sub {
	$server->run('ALTER TABLE lockfence.leases ALTER ttl_us TYPE float8');
	is($server->outcome($take), 'ERROR LF004', 'a call fails');
	is($server->outcome(q{SELECT lockfence.guard('old', $1)}, $token),
		'ERROR 55000', 'and so does a guard');
	$server->run('ALTER TABLE lockfence.leases ALTER ttl_us TYPE bigint');
	service_resumes();
};

subtest 'a frozen keeper' => sub {
	my $keeper = $server->keeper;
	my ($caller, $timed) = (impatient_session(), $server->session);

	$server->freeze($keeper);
	is($caller->outcome($_), 'ERROR LF004', "$_ fails")
		for $take,
		q{SELECT lockfence.try_acquire('new', 'a')},
		q{SELECT lockfence.acquire('new', 'a', wait => '100 ms')},
		"SELECT lockfence.is_held('old', $token)",
		"SELECT lockfence.renew('old', $token)";
	$timed->run('SET statement_timeout = 200');
	is($timed->outcome($take), 'ERROR 57014', 'statement_timeout is obeyed');

	my $terminated = $server->session->start($take);
	$server->await_sleep($terminated, 'Extension');
	$server->terminate($terminated->pid);
	is($server->run('SELECT name FROM lockfence.locks'), 'old', 'the view needs no keeper');

	$server->thaw($keeper);
	service_resumes();
	$caller->run(q{SET lockfence.timeout = '1min'});
	is($caller->outcome(q{SELECT lockfence.is_held('old', 0)}),
		'f', 'no late answer is taken for a later call');
};

subtest 'LOCK TABLE, then a call' => sub {
	my $locker = impatient_session();

	$locker->run('BEGIN; LOCK lockfence.leases; SAVEPOINT locked');
	is($locker->outcome($take), 'ERROR LF004', 'the call fails');
	$locker->run('ROLLBACK TO locked');

	my $patient = $server->session->start(q{SELECT lockfence.renew('old', $1)}, $token);
	$server->await_sleep($patient, 'Extension');
	$server->run('SELECT pg_sleep(1.2)');    # longer than the keeper would wait for a lock
	$locker->run('COMMIT');
	is($patient->finish, 't', 'one with time to spare succeeds');
	service_resumes();
};

subtest "FOR UPDATE on a lock's row" => sub {
	my $locker = $server->session;

	$locker->run(
		q{BEGIN; SELECT FROM lockfence.leases WHERE name = 'old' FOR UPDATE; SAVEPOINT locked});
	is($locker->outcome(q{SELECT lockfence.renew('old', $1)}, $token),
		'ERROR LF004', 'a call on that lock fails');
	is($server->release('new', $server->hold('new')), 't', 'calls on other locks go on');
	$locker->run('ROLLBACK');
	service_resumes();
};

subtest "FOR UPDATE on an ended lease's row" => sub {
	my $locker = $server->session;
	my $ended  = $server->hold('ended');
	my $keeper = $server->keeper;

	$server->await_sweep;
	$server->release('ended', $ended);
	$locker->run(q{BEGIN; SELECT FROM lockfence.leases WHERE name = 'ended' FOR UPDATE});
	$server->release('new', $server->hold('new'));
	$server->await(q{SELECT count(*) = 0 FROM lockfence.leases WHERE name = 'new'});
	is($server->keeper, $keeper, 'does not stop the sweeper');
	$locker->run('ROLLBACK');
	$server->await_sweep;
};

subtest 'an error in the keeper' => sub {
	my $waiter = $server->enqueue('old', 'waiter');

	$server->run('ALTER SEQUENCE lockfence.tokens RENAME TO mislaid');
	$server->terminate($server->keeper);
	is(impatient_session()->outcome($take), 'ERROR LF004', 'fails the call');
	$server->run('ALTER SEQUENCE lockfence.mislaid RENAME TO tokens');
	service_resumes();

	$server->release('old', $token);
	$token = $waiter->finish;
	is($server->holder('old'), 'waiter', 'a waiter has waited through it');
};

subtest 'a keeper that is terminated while it commits' => sub {
	my @slow_commits = ('fsync = on', 'commit_delay = 100000', 'commit_siblings = 0');
	my $caller       = $server->session;

	$server->configure(@slow_commits);
	for my $attempt (1 .. 3) {
		$server->is_held('old', $token);
		$caller->start($take);
		$server->run(q{SELECT pg_sleep(0.03), pg_terminate_backend($1)}, $server->keeper);
		is($server->release('new', $caller->finish), 't', 'neither loses nor repeats the call');
	}
	$server->run($_) for 'ALTER SYSTEM RESET ALL', 'SELECT pg_reload_conf()';
};

subtest "a swept row's place that goes to another lock" => sub {
	$server->release('swept', $server->hold('swept'));
	$server->await_sweep;
	$server->run('VACUUM (INDEX_CLEANUP on) lockfence.leases');
	$server->hold("successor $_") for 1 .. 50;
	is($server->holder('swept'), 'NULL', 'is not taken for the old one');
};

subtest 'rows that move under the keeper' => sub {
	my $renew_all    = q{SELECT count(*) FILTER (WHERE lockfence.renew(name, token)) FROM mine};
	my $old_snapshot = $server->session;

	$server->run(
		q{CREATE TABLE mine AS
		  SELECT n::text AS name, lockfence.acquire(n::text, 'a', '1 hour') AS token
		  FROM generate_series(1, 300) AS n}
	);
	$old_snapshot->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$server->run($renew_all) for 1 .. 2;
	$old_snapshot->run('COMMIT');

	for my $command ('VACUUM', 'VACUUM FULL', 'REINDEX TABLE') {
		$server->run("$command lockfence.leases");
		is($server->run($renew_all), 300, "every lock is found after $command");
	}
	is($server->run('SELECT count(*) FROM lockfence.locks JOIN mine USING (name, token)'),
		300, 'each in one row');

	$server->run('SET enable_seqscan = off');
	is(
		$server->run(
			'SELECT sum((SELECT count(*) FROM lockfence.leases WHERE name = mine.name)) FROM mine'),
		300,
		'which the index leads to'
	);

	$server->run('CREATE EXTENSION amcheck; CREATE INDEX added ON lockfence.leases (expires_at)');
	$server->run($renew_all);
	is($server->outcome(q{SELECT bt_index_check('lockfence.added', heapallindexed => true)}),
		q{}, "an administrator's index is maintained too");
	is(
		$server->run(
			q{SELECT option_value::boolean FROM pg_class, pg_options_to_table(reloptions)
			  WHERE oid = 'lockfence.leases'::regclass AND option_name = 'vacuum_truncate'}
		),
		'f',
		'vacuum never takes the exclusive lock that truncation needs'
	);
};

done_testing();
