# The ends that need a clock or a second session: their history, and a policy's delay.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

my %ends = (
	expired => sub {
		my ($name) = @_;
		$server->run(q{SELECT lockfence.acquire($1, 'first', '1 second')}, $name);
	},
	disconnected => sub {
		my ($name) = @_;
		$server->session->run(q{SELECT lockfence.acquire($1, 'first', '1 hour', ephemeral => true)}, $name);
	},
	withdrawn => sub {
		my ($name) = @_;
		my $token  = $server->hold($name);
		my $leaver = $server->enqueue($name, 'first');

		$server->freeze($leaver->pid);
		$server->release($name, $token);
		$server->run('SELECT pg_cancel_backend($1)', $leaver->pid);
		$server->thaw($leaver->pid);
		$leaver->finish;
	},
);

$server->run(q{SELECT lockfence.set_policy('delayed ', delay => '1500 ms')});
for my $reason (sort keys %ends) {
	my $name = "delayed $reason";

	$ends{$reason}->($name);
	$server->run(q{SELECT lockfence.acquire($1, 'second', '1 hour', '1 hour')}, $name);
	is(
		$server->run(
			q{SELECT history.holder, reason, ended_by, grants.acquired_at - ended_at >= '1500 ms'
			  FROM lockfence.history JOIN lockfence.grants USING (name) WHERE name = $1}, $name),
		"first|$reason|NULL|t",
		"$reason is on record, and the next grant waits for the delay");
}

subtest 'a guard tells of an expiry' => sub {
	my $token   = $server->run(q{SELECT lockfence.acquire('late', 'x', '2 seconds')});
	my $session = $server->session;

	$server->run(q{SELECT lockfence.renew('late', $1)}, $token);
	$server->await(q{SELECT count(*) = 0 FROM lockfence.locks WHERE name = 'late'});
	$session->outcome(q{SELECT lockfence.guard('late', $1)}, $token);
	my $at_once = $session->error;

	$server->await(q{SELECT count(*) = 1 FROM lockfence.history WHERE name = 'late'});
	my ($ended, $renewed) = split /[|]/,
		$server->run(q{SELECT ended_at, renewed_at FROM lockfence.history WHERE name = 'late'});
	$session->outcome(q{SELECT lockfence.guard('late', $1)}, $token);
	like($_, qr/expired at \Q$ended\E, and was last renewed at \Q$renewed\E/, 'with the times of the history')
		for $at_once, $session->error;
};

subtest 'a policy binds a call that is already waiting' => sub {
	my $token  = $server->hold('tightened');
	my $waiter = $server->enqueue('tightened', 'waiter');

	$server->run(q{SELECT lockfence.set_policy('tightened', max_ttl => '1 minute')});
	$server->release('tightened', $token);
	is($waiter->finish, 'ERROR 22023', 'it is refused when its turn comes');
};

subtest 'a lease that runs out while the server is down' => sub {
	my $row = q{SELECT * FROM lockfence.history WHERE name LIKE 'unseen%'};

	$server->hold('unseen, but live');
	$server->release('unseen, but released', $server->hold('unseen, but released'));
	$server->await_sweep;
	$server->run(q{SELECT lockfence.acquire('unseen', 'x', '1 second')});
	$server->restart('immediate');
	$server->await("SELECT EXISTS ($row)");
	my $shown = $server->run($row);

	like($shown, qr/\Aunseen\|exclusive\|x\|\N*\|expired\|NULL\z/, 'shows');
	is($server->keeper, q{}, 'with no keeper');
	$server->run('SELECT lockfence.ping()');
	$server->await(q{SELECT count(*) = 1 FROM lockfence.ended_grants WHERE name = 'unseen'});
	is($server->run($row), $shown, 'just as the keeper then records it');
};

subtest 'no end shows that may not stand' => sub {
	my $rows   = q{SELECT name FROM lockfence.history WHERE name LIKE 'unsure%'};
	my $end_in = q{UPDATE lockfence.leases SET expires_at = lockfence.lease_clock() + $2 WHERE name = $1};
	my $graced = $server->session(options => '-c lockfence.grace=1h');

	$server->hold('unsure');
	$graced->run(q{SELECT lockfence.acquire($1, 'x', '1 second')}, "unsure, $_ grace") for 'with', 'past its';
	$server->restart('immediate');

	# The updates stand for the passing of time, and for a renewal.
	my $reader = $server->session;
	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ');
	$server->run($end_in, 'unsure', '0');
	$reader->run('SELECT 1');
	$server->run($end_in, 'unsure', '1 hour');
	is($reader->run($rows), q{}, 'for a lease that was renewed after the snapshot');
	$reader->run('COMMIT');

	$server->run($end_in, 'unsure, past its grace', '-2 hours');
	$server->await(q{SELECT NOT EXISTS (SELECT FROM lockfence.grants WHERE name = 'unsure, with grace')});
	is($server->run($rows), 'unsure, past its grace', 'or that a late standby could still save by its grace');

	$server->run('SELECT lockfence.ping()');
	like($server->run($rows), qr/past its/, "the keeper's start takes no row away");
	$server->await(q{SELECT count(*) = 2 FROM lockfence.ended_grants WHERE name LIKE 'unsure%'});
};

subtest 'the bound' => sub {
	my $force = q{SELECT lockfence.force_release($1, lockfence.acquire($1, 'x', '1 hour'))};
	my $names = q{SELECT coalesce(string_agg(name, ' ' ORDER BY token), '') FROM lockfence.history};

	$server->run('ALTER DATABASE postgres SET lockfence.history_rows = 2');
	$server->await('SELECT count(*) = 2 FROM lockfence.history');
	my $session = $server->session(options => '-c lockfence.history_rows=50');
	$session->run($force, $_) for qw(a b c);
	is($server->run($names), 'b c', 'the oldest go first, whatever a session sets');

	$server->crash;
	$server->run($force, 'd');
	is($server->run($names), 'c d', 'also after a crash');

	$server->run('ALTER DATABASE postgres SET lockfence.history_rows = 0');
	$server->await('SELECT count(*) = 0 FROM lockfence.history');
	$server->run($force, 'e');
	is($server->run($names), q{}, '0 keeps none');
};

done_testing();
