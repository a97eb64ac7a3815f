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

subtest 'durable => false under a delay' => sub {
	$server->run(q{SELECT lockfence.set_policy('slow', delay => '1 hour')});
	$server->run(q{SELECT lockfence.acquire('reserves-tokens', 'x', durable => false)});
	$server->freeze_wal_writer;
	$server->run(q{SELECT lockfence.acquire('slow', 'x', '1 hour', durable => false)});
	$server->crash;
	is($server->run(q{SELECT lockfence.try_acquire('slow', 'rival')}), 'NULL', 'a crash does not free the lock');
};

done_testing();
