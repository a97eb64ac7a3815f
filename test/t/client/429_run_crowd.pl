# More queued runs than there are connections: the holder keeps its lock, and each gets its turn.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

# The holder has a sixth of its lease for each login, and the crowd's logins may be ahead of it.
my $TTL     = 9;
my $WAITERS = 40;
my $node    = new_node('main', conf => 'max_connections = 30');
my $watcher = session($node);
use_node($node);
sql($node, 'CREATE ROLE worker LOGIN; GRANT USAGE ON SCHEMA lockfence TO worker');

sub queue_for {
	my (@names) = @_;
	my @waiters = map { start_lockfence('run', $_, qw(-- printenv LOCKFENCE_TOKEN)) } @names;

	wait_until('all are queued', sub { $watcher->run('SELECT count(*) FROM lockfence.waiters') == @names });
	return @waiters;
}

# Its connection is dropped, so it has to find a free one among the waiters.
sub holder_survives {
	my ($holder, $name) = @_;
	my $drop = q{SELECT bool_or(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query LIKE 'SELECT $1::text, lockfence.renew%'};

	wait_until('its connection is dropped', sub { $watcher->run($drop) eq 't' });
	await_renewal($watcher, $name) for 1 .. 2;
	is($holder->finish_command->code . $holder->signals . $holder->err, 0, 'the holder is not disturbed');
	return;
}

sub each_gets_its_turn {
	my (@waiters) = @_;

	is(join(q{}, map { $_->code . $_->err } @waiters), '0' x @waiters, 'every waiter ends well, and silently');
	my %tokens = map { $_->out => 1 } @waiters;
	is(scalar keys %tokens, scalar @waiters, 'each has run with a token of its own');
	return;
}

sub operator_can_connect {
	is(lockfence('list')->code, 0, 'an operator can connect, with no reserved connection');
	return;
}

subtest 'one lock, without a pooler' => sub {
	local $ENV{PGUSER} = 'worker';
	my $holder  = start_job('direct', '--ttl', $TTL);
	my @waiters = queue_for(('direct') x $WAITERS);

	operator_can_connect();
	holder_survives($holder, 'direct');
	each_gets_its_turn(@waiters);
};

subtest 'each at the front of another lock' => sub {
	local $ENV{PGUSER} = 'worker';
	my @names = map { "lock $_" } 1 .. $WAITERS;
	my $token = $watcher->run(q{SELECT lockfence.acquire_all(string_to_array($1, ','), 'other', '1 hour')}, join q{,}, @names);
	my $holder  = start_job('apart', '--ttl', $TTL);
	my @waiters = queue_for(@names);

	holder_survives($holder, 'apart');
	operator_can_connect();
	$watcher->run(q{SELECT lockfence.release_all(string_to_array($1, ','), ARRAY[$2::bigint])}, join(q{,}, @names), $token);
	each_gets_its_turn(@waiters);
};

# The poolers keep the connections that they have opened.
$node->append_conf('postgresql.conf', 'max_connections = 100');
$node->restart;
$watcher = session($node);

for my $case ([ 'at its defaults' ], [ 'in transaction mode', 'pool_mode = transaction' ]) {
	my ($how, @settings) = @{$case};

	subtest "through PgBouncer $how" => sub {
		local $ENV{PGHOST} = start_pooler($node, @settings);
		my $holder  = start_job($how, '--ttl', $TTL);
		my @waiters = queue_for(($how) x $WAITERS);

		holder_survives($holder, $how);
		each_gets_its_turn(@waiters);
	};
}

done_testing();
