# watch sleeps while a lock's token is the known one, and only then.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

sub watcher {
	my ($known) = @_;
	my $session = $server->session;

	$session->start(q{SELECT * FROM lockfence.watch('leader', $1, '1 hour')}, $known);
	$server->await_sleep($session, 'Extension');

	# The keeper takes requests in order, so after this it has the watch.
	$server->holder('leader');
	return $session;
}

subtest 'what wakes it' => sub {
	my @watchers = map { watcher(undef) } 1 .. 3;
	my $token    = $server->hold('leader', 'a');
	is($_->finish, "$token|a", 'a grant') for @watchers;

	my $watcher = watcher($token);
	$server->release('leader', $token);
	is($watcher->finish, 'NULL|NULL', 'a release');

	$token   = $server->hold('leader', 'a');
	$watcher = watcher($token);
	my $next = $server->enqueue('leader', 'b');
	$server->run(q{SELECT lockfence.force_release('leader')});
	$token = $next->finish;
	is($watcher->finish, "$token|b", 'a handoff');

	$watcher = watcher($token);
	$server->run(q{SELECT lockfence.release('leader', $1, '1 hour')}, $token);
	is($watcher->finish, 'NULL|NULL', 'the start of a min_hold');
	$server->run(q{SELECT lockfence.force_release('leader')});

	$token = $server->run(q{SELECT lockfence.acquire('leader', 'a', '1 s')});
	is($server->run(q{SELECT * FROM lockfence.watch('leader', $1, '1 hour')}, $token),
		'NULL|NULL', 'an expiry, with no one else calling');

	my $leader = $server->session;
	$token = $leader->run(q{SELECT lockfence.acquire('leader', 'a', '1 hour', ephemeral => true)});
	$watcher = watcher($token);
	$leader->quit;
	is($watcher->finish, 'NULL|NULL', "the end of an ephemeral lock's session");
};

subtest 'what does not' => sub {
	my $token   = $server->hold('leader', 'a');
	my $watcher = watcher($token);
	my $wakeups = $server->wakeups($watcher->pid);

	for (1 .. 20) {
		$server->run(q{SELECT lockfence.renew('leader', $1), lockfence.try_acquire('leader', 'b')},
			$token);
		$server->release('other', $server->hold('other'));
	}
	cmp_ok($server->wakeups($watcher->pid) - $wakeups,
		'<', 5, 'renewals, refusals and other locks');
	is(
		$server->run(
			'SELECT waiters, (SELECT count(*) FROM lockfence.waiters) FROM lockfence.locks'),
		'0|0',
		'a watcher is not a waiter'
	);

	$server->terminate($server->keeper);
	$server->is_held('leader', $token);
	ok($watcher->busy, 'a new keeper');
	$server->run(q{SELECT lockfence.release('leader', $1, '1 hour')}, $token);
	is($watcher->finish, 'NULL|NULL', 'which carries the watch on');

	$watcher = watcher(undef);
	$server->run(q{SELECT lockfence.force_release('leader')});
	$token = $server->hold('leader', 'c');
	is($watcher->finish, "$token|c", 'the end of a min_hold');
	$server->release('leader', $token);
};

subtest 'leaving' => sub {
	my ($cancelled, $dead, $stays) = map { watcher(undef) } 1 .. 3;

	$server->run('SELECT pg_cancel_backend($1)', $cancelled->pid);
	is($cancelled->finish, 'ERROR 57014', 'a cancel ends it');
	$dead->hang_up;
	$server->await_exit($dead->pid);

	my $token = $server->hold('leader', 'a');
	is($stays->finish, "$token|a", 'other watchers stay');
	$server->release('leader', $token);
};

subtest 'a change that races with the call is not missed' => sub {
	my $follower = $server->session;
	my $watch    = q{SELECT token FROM lockfence.watch('leader', $1, '1 hour')};
	my $seen     = 0;

	for (1 .. 150) {
		$follower->start($watch, undef);
		my $token = $server->hold('leader');
		$seen++ if $follower->finish eq $token;

		$follower->start($watch, $token);
		$server->release('leader', $token);
		$seen++ if $follower->finish eq 'NULL';
	}
	is($seen, 300, 'in three hundred tries');
};

done_testing();
