# Policies bind those who are already waiting, and grants that did not ask to be durable.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

$server->run('CREATE ROLE outsider LOGIN; CREATE ROLE team LOGIN; GRANT USAGE ON SCHEMA lockfence TO outsider, team');

subtest 'a waiter that a new policy bars' => sub {
	$server->hold('held');
	my $outsider =
	  $server->enqueue_with($server->session(user => 'outsider'), q{CALL lockfence.wait_for_all('{held,team/a}', 'x')});
	my $member = $server->enqueue_with($server->session(user => 'team'), q{CALL lockfence.wait_for('team/a', 'x')});

	$server->run(q{SELECT lockfence.set_policy('team/', roles => '{team}')});
	is($outsider->sqlstate, '42501', 'is refused');
	is($member->sqlstate,   '00000', 'and keeps no member from a free lock');
};

my %bars = (
	'sets a policy' => q{SELECT lockfence.set_policy('handed/', roles => '{team}')},
	'revokes a role' => 'REVOKE team FROM outsider',
);
for my $how (sort keys %bars) {
	subtest "the releasing transaction $how" => sub {
		my $name = "handed/$how";

		$server->run(q{SELECT lockfence.drop_policy('handed/'); REVOKE team FROM outsider});
		$server->run(q{GRANT team TO outsider; SELECT lockfence.set_policy('handed/', roles => '{team}')})
			if $how =~ /role/;
		my $token    = $server->hold($name);
		my $outsider = $server->enqueue_with($server->session(user => 'outsider'), q{CALL lockfence.wait_for($1, 'x')}, $name);

		$server->run("BEGIN; $bars{$how}; SELECT lockfence.release('$name', $token); COMMIT");
		is($outsider->sqlstate, '42501', 'the barred waiter does not get the lock');
	};
}

subtest 'durable => false under a delay' => sub {
	$server->run(q{SELECT lockfence.set_policy('slow', delay => '1 hour')});
	$server->run(q{SELECT lockfence.acquire('reserves-tokens', 'x', durable => false)});
	$server->freeze_wal_writer;
	$server->run(q{SELECT lockfence.acquire('slow', 'x', '1 hour', durable => false)});
	$server->crash;
	is($server->run(q{SELECT lockfence.try_acquire('slow', 'rival')}), 'NULL', 'a crash does not free the lock');
};

done_testing();
