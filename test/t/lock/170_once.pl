# Run once, with a second session or a clock.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $server = Lockfence::Server->new;

sub once {
	my ($name, $wait) = @_;
	return "SELECT state FROM lockfence.acquire_once('$name', 'run', 'other', '1 hour', '" . ($wait // 0) . "')";
}

sub completing {
	my ($name, $token) = @_;
	my $session = $server->session;

	$session->run("BEGIN; SELECT lockfence.complete('$name', 'run', $token)");
	return $session;
}

subtest 'an open completion' => sub {
	my $token  = $server->hold('open');
	my $worker = completing('open', $token);
	my $waiter = $server->enqueue_with($server->session, once('open', '1 hour'));
	my $twin   = $server->session->start("SELECT lockfence.complete('open', 'run', $token)");
	my @old    = map { $server->session } 1, 2;

	$old[0]->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$old[1]->run('BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1');
	is($server->run(once('open')),      'held',    'is not yet done');
	is($server->run(once('elsewhere')), 'granted', 'and stalls no other lock');

	$server->await_sleep($twin, 'Lock');
	$worker->run('COMMIT');
	is($waiter->finish, 'done',        'a waiter hears of the commit, though the lock is still held');
	is($twin->finish,   'ERROR LF005', 'a second completion under the same token fails');
	for my $session (@old) {
		is($session->outcome(once('open')), 'done', 'an older snapshot is told done');
		is($session->outcome("SELECT lockfence.complete('open', 'run', $token)"),
			'ERROR LF005', 'and cannot complete');
	}
};

subtest 'a completion that is overtaken' => sub {
	my $worker = completing('slow', $server->hold('slow'));
	my $next   = $server->enqueue_with($server->session, once('slow', '1 hour'));

	$server->run(q{SELECT lockfence.force_release('slow')});
	is($next->finish, 'granted', 'the run goes to the next');
	$next->run(q{SELECT lockfence.complete(name, 'run', token) FROM lockfence.grants WHERE name = 'slow'});
	isnt($worker->sqlstate('COMMIT'), '00000', 'the first never commits');
	is($server->run(q{SELECT holder FROM lockfence.runs WHERE name = 'slow'}), 'other', 'one record stands');
};

subtest 'a lock on the records' => sub {
	my $locker = $server->session;

	$locker->run('BEGIN; LOCK lockfence.completed_runs');
	my $waiter = $server->enqueue_with($server->session, once('locked'));
	like($server->hold('plain'), qr/^\d+$/, 'stalls no other call');
	$locker->run('COMMIT');
	is($waiter->finish, 'granted', 'and acquire_once goes on after it');

	my $call  = q{SELECT * FROM lockfence.acquire_once('retried', 'run', 'me', '1 hour', request_id => 'id')};
	my $first = $server->run($call);
	$locker->run('BEGIN; LOCK lockfence.completed_runs');
	my $retry = $server->session->start($call);
	wait_until('the retry is decided or waits',
		sub { !$retry->busy || $server->queue('retried') });
	$locker->run('COMMIT');
	is($retry->finish,      'ERROR LF004', 'a retry is not told that its own grant holds the lock');
	is($server->run($call), $first,        'and finds that grant afterwards');
};

subtest 'records go after keep' => sub {
	my $token = $server->hold('brief');

	$server->run(
		q{SELECT count(lockfence.complete('brief', run, $1, '1 second'))
		  FROM (SELECT generate_series(1, 2500)::text UNION ALL SELECT 'run') AS runs (run)}, $token);
	$server->release('brief', $token);
	$server->await(q{SELECT count(*) = 0 FROM lockfence.completed_runs WHERE name = 'brief'});
	is($server->run(once('brief')), 'granted', 'the run can happen again');

	$server->crash;
	is($server->run(once('open')), 'done', 'the others stay, also through a crash');
};

done_testing();
