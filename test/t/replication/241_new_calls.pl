# Sets, shared locks, runs and the history, when the quorum is lost or the primary fails over.

use strict;
use warnings;

use Lockfence::Calls qw(acquire all_fail_with await_unlocked start_call $IMPATIENT);
use Lockfence::Cluster;
use Lockfence::Server;
use Lockfence::Test qw(session);
use Test::More;

my $cluster = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");
my $primary = $cluster->primary;
my $server  = Lockfence::Server->around($primary);
my $admin   = session($primary);

subtest 'without the quorum' => sub {
	my $token = acquire($admin, 'job');
	my %other = map { $_ => acquire($admin, $_) } qw(noted finished);

	$admin->run("BEGIN; SET LOCAL synchronous_commit = off; SELECT lockfence.complete('job', 'run', $token)");
	$cluster->freeze($cluster->standbys);
	$admin->run('COMMIT');
	all_fail_with(
		'LF003',
		map { $_ => start_call($primary, "SELECT * FROM lockfence.$_", options => $IMPATIENT) }
			q{acquire_all('{lost 1,lost 2}', 'x', '1 hour')},
		q{acquire_any('{lost 3,lost 4}', 'x', 2, '1 hour')},
		q{acquire_shared('lost 5', 'x', '1 hour')},
		q{acquire_once('lost 6', 'run', 'x', '1 hour')},
		q{acquire_once('job', 'run', 'x')},
		"finish('job', 'run', $token)",
		"finish('finished', 'run', $other{finished})",
		"complete('noted', 'run', $other{noted})",
		"renew_all('{job}', '{$token}')",
		"release_all('{other}', '{$token}')"
	);
	await_unlocked($admin, 'lost %');
	is($admin->run(q{SELECT count(*) FROM lockfence.history WHERE reason = 'withdrawn'}),
		6, 'no part of a grant is left');
	is($admin->run('SELECT count(*) FROM lockfence.attempts'), 0, 'and no attempt');
	$cluster->thaw;
};

# A commit that waits for a standby to apply it is stuck, while lock calls need only its flush.
sub stuck_commit {
	my ($statement) = @_;
	my $session = session($primary);

	$session->run("BEGIN; SET LOCAL synchronous_commit = remote_apply; $statement");
	$session->run('CREATE TABLE work_' . $session->pid . ' ()');
	$server->await_sleep($session->start('COMMIT'), 'IPC');
	return $session;
}

sub on_standbys {
	my ($sql) = @_;
	session($_)->run($sql) for $cluster->standbys;
	return;
}

subtest 'a guarded commit that is under way' => sub {
	my $reader = q{SELECT lockfence.acquire_shared($1, 'reader', '1 hour', '1 hour', max_holders => $2)};
	my %token  = (
		doc   => $admin->run($reader, 'doc',  undef),
		pool  => $admin->run($reader, 'pool', 2),
		once  => $admin->run(q{SELECT token FROM lockfence.acquire_once('once', 'run', 'holder', '1 hour')}),
	);

	on_standbys('SELECT pg_wal_replay_pause()');
	my $stuck = stuck_commit("SELECT lockfence.guard('doc', $token{doc}), lockfence.guard('pool', $token{pool}),"
			. "lockfence.complete('once', 'run', $token{once})");
	my $twin = stuck_commit("SELECT lockfence.guard('pool', $token{pool})");
	$admin->run('SELECT lockfence.force_release($1)', $_) for keys %token;

	$server->release('doc', $admin->run($reader, 'doc', undef));
	pass('does not hold up a fellow reader');
	like($admin->run(q{SELECT lockfence.try_acquire_shared('pool', 'reader', '1 hour', max_holders => 2)}),
		qr/^\d+$/, 'two commits under one permit keep one place');

	my %waiters = (
		'a writer'        => $server->enqueue('doc', 'writer'),
		'a third permit'  => $server->enqueue_with(session($primary), $reader, 'pool', 2),
		'the run' => $server->enqueue_with(
			session($primary), q{SELECT state FROM lockfence.acquire_once('once', 'run', 'x')}),
	);
	$admin->run('SELECT lockfence.ping()');
	ok($waiters{$_}->busy, "holds up $_") for sort keys %waiters;

	on_standbys('SELECT pg_wal_replay_resume()');
	is($_->sqlstate, '00000', 'it commits') for $stuck, $twin;
	is($admin->run(q{SELECT outcome FROM lockfence.attempts WHERE name = 'once'}), 'completed', 'and counts, though its grant has ended');
	is(delete($waiters{'the run'})->finish, 'done', 'so the run is done');
	like($_->finish, qr/^\d+$/, 'and the others go on') for values %waiters;
};

subtest 'a failover' => sub {
	my $undone = $admin->run(q{SELECT token FROM lockfence.acquire_once('undone', 'run', 'x', '1 hour')});
	my $everything = join ' UNION ALL ',
		q{SELECT (name, mode, token, max_holders)::text FROM lockfence.grants},
		map { "SELECT $_\::text FROM lockfence.$_" } qw(runs history policies attempts jobs);

	$admin->run(q{SELECT lockfence.set_policy('short', max_ttl => '1 s')});
	$admin->run(q{SELECT lockfence.expect_run('undone', '1 day')});
	my $work = session($primary);
	$work->run("BEGIN; SELECT lockfence.complete('undone', 'run', $undone)");
	my $before = $admin->run("$everything ORDER BY 1");

	$admin = session($cluster->failover);
	is($admin->run("$everything ORDER BY 1"), $before, 'keeps grants, runs, history, policies, attempts and jobs');
	is($admin->run(q{SELECT lockfence.finish('undone', 'run', $1)}, $undone), 'f', 'and the note of a complete that never committed');
	is($admin->run(q{SELECT lockfence.try_acquire_shared('pool', 'x')}),           'NULL', 'a semaphore stays full');
	is($admin->run(q{SELECT state FROM lockfence.acquire_once('once', 'run', 'x')}), 'done', 'a run stays done');
	is($admin->outcome(q{SELECT lockfence.acquire('short', 'x')}), 'ERROR 22023', 'a policy still binds');
};

done_testing();
