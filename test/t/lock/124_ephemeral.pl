# An ephemeral lock ends with its session, and takes no other grant with it.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

sub tie_lock {
	my ($session, $name) = @_;
	return $session->run(q{SELECT lockfence.acquire($1, 'tied', '1 hour', ephemeral => true)},
		$name);
}

sub await_free {
	my ($name) = @_;
	return $server->await('SELECT count(*) = 0 FROM lockfence.locks WHERE name = $1', $name);
}

my %endings = (
	'a goodbye'            => sub { shift->quit; },
	'a dead client'        => sub { shift->hang_up; },
	'pg_terminate_backend' => sub { $server->terminate(shift->pid); },
	'idle_session_timeout' => sub { shift->run('SET idle_session_timeout = 1'); },
	'a dead client in a transaction that has written' => sub {
		my ($session) = @_;
		$session->run('BEGIN; SELECT pg_current_xact_id()');
		$session->hang_up;
	},
	'a dead client in a failed transaction' => sub {
		my ($session) = @_;
		$session->outcome($_) for 'BEGIN', 'SELECT 1 / 0';
		$session->hang_up;
	},
	'a dead client that waits for another lock' => sub {
		$server->enqueue_with(shift, q{CALL lockfence.wait_for('busy', 'tied')})->hang_up;
	},
	'a goodbye after the keeper was terminated' => sub {
		$server->terminate($server->keeper);
		shift->quit;
	}
);

$server->hold('busy');
for my $ending (sort keys %endings) {
	my $session = $server->session;
	tie_lock($session, 'job');
	my $next = $server->enqueue('job', 'next');

	$endings{$ending}->($session);
	is($server->release('job', $next->finish), 't', "it passes on after $ending");
}

subtest 'with no keeper running and nobody waiting' => sub {
	my $session = $server->session;

	tie_lock($session, 'job');
	$server->terminate($server->keeper);
	$session->quit;
	$server->await_exit($session->pid);
	is($server->holder('job'), 'NULL', 'the lock is freed');
};

subtest 'with the keeper frozen, and the connection slot used again' => sub {
	my ($session, $keeper) = ($server->session, $server->keeper);

	tie_lock($session, 'job');
	$server->freeze($keeper);
	$session->quit;
	$server->await_exit($session->pid);
	my $successor = $server->session->start(
		q{SELECT lockfence.acquire('own', 'successor', '1 hour', ephemeral => true)});
	$server->await_sleep($successor, 'Extension');
	$server->thaw($keeper);

	my $token = $successor->finish;
	await_free('job');
	is($server->release('own', $token), 't', "only the ended session's lock is freed");
};

subtest 'a waiter that is terminated after a watch has reported its token' => sub {
	my $token  = $server->hold('job');
	my $waiter = $server->enqueue_with($server->session,
		q{CALL lockfence.wait_for('job', 'tied', '1 hour', ephemeral => true)});

	$server->freeze($waiter->pid);
	$server->release('job', $token);
	is($server->holder('job'), 'tied', 'has the grant');
	$server->run('SELECT pg_terminate_backend($1)', $waiter->pid);
	$server->thaw($waiter->pid);
	$server->await_exit($waiter->pid);
	is($server->holder('job'), 'NULL', 'and takes it along');
};

subtest 'what the end of a session takes with it' => sub {
	my $session = $server->session;

	$session->run(
		q{SELECT lockfence.acquire('many ' || n, 'tied', '1 hour', ephemeral => true, durable => n % 2 = 0)
		  FROM generate_series(1, 500) AS n}
	);
	$session->run(q{CALL lockfence.wait_for('many more', 'tied', '1 hour', ephemeral => true)});
	my $plain = $session->run(q{SELECT lockfence.acquire('plain', 'a', '1 hour')});

	$server->release('passed on', tie_lock($session, 'passed on'));
	my $successor = $server->hold('passed on');
	$session->run(q{SELECT lockfence.release('closed', $1, '1 hour')},
		tie_lock($session, 'closed'));

	$session->quit;
	$server->await(q{SELECT count(*) = 0 FROM lockfence.locks WHERE name LIKE 'many %'});
	is($server->is_held('plain',     $plain),     't', 'not its plain locks');
	is($server->is_held('passed on', $successor), 't', "not a successor's grant");
	is($server->run(q{SELECT lockfence.try_acquire('closed', 'b')}), 'NULL', 'not a min_hold');
};

subtest 'while the session lives' => sub {
	my $session = $server->session;

	$session->run('BEGIN');
	my $token = tie_lock($session, 'job');
	$session->outcome($_) for 'SELECT 1 / 0', 'ROLLBACK', 'DISCARD ALL';
	$server->terminate($server->keeper);
	is($server->is_held('job', $token),
		't', 'errors, ROLLBACK, DISCARD ALL and a new keeper leave the lock');

	my $renewer = $server->session;
	$renewer->run(q{SELECT lockfence.renew('job', $1)}, $token);
	$renewer->quit;
	$server->await_exit($renewer->pid);
	is($server->is_held('job', $token), 't', 'a renewal does not move the tie');

	my $brief =
		$session->run(q{SELECT lockfence.acquire('brief', 'tied', '1 s', ephemeral => true)});
	cmp_ok($server->run(q{SELECT lockfence.acquire('brief', 'b', wait => '1 hour')}),
		'>', $brief, 'the lease still applies');

	$session->quit;
	await_free('job');
};

done_testing();
