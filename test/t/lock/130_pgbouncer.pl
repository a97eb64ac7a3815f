# Locks through PgBouncer in transaction mode.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use IPC::Run        ();
use Lockfence::Test qw(wait_until);
use PostgreSQL::Test::Utils;
use Test::More;

my $server    = Lockfence::Server->new;
my $directory = PostgreSQL::Test::Utils::tempdir_short();
my ($host, $port) = ($server->node->host, $server->node->port);
my $user = $server->run('SELECT current_user');

append_to_file("$directory/pgbouncer.ini", <<~"INI");
	[databases]
	postgres = host=$host port=$port user=$user
	single = host=$host port=$port user=$user dbname=postgres pool_size=1

	[pgbouncer]
	unix_socket_dir = $directory
	listen_port = $port
	auth_type = any
	admin_users = $user
	pool_mode = transaction
	INI
my $pgbouncer =
	IPC::Run::start([ 'pgbouncer', "$directory/pgbouncer.ini" ], '>&', "$directory/pgbouncer.log");
END { local $? = $?; $pgbouncer->kill_kill if $pgbouncer; }
wait_until('PgBouncer listens', sub { -S "$directory/.s.PGSQL.$port" });

sub pooled {
	my ($pool) = @_;
	return $server->session(host => $directory, dbname => $pool // 'postgres');
}

# Keeps the server connection that was used last from every other client.
sub occupy_a_connection {
	my $occupier = pooled();

	$occupier->run('BEGIN');
	return $occupier;
}

subtest 'one grant over several server connections' => sub {
	my $client = pooled();
	my ($token, $pid) = split /[|]/,
		$client->run(q{SELECT lockfence.acquire('job', 'a', '1 hour'), pg_backend_pid()});
	my %pids = ($pid => 1);
	my @occupiers;

	is($client->run(q{SELECT lockfence.try_acquire('job', 'a')}),
		'NULL', 'the connection that took it cannot take it again');
	for my $call (qw(renew is_held release)) {
		push @occupiers, occupy_a_connection();
		(my $result, $pid) = split /[|]/,
			$client->run("SELECT lockfence.$call('job', $token), pg_backend_pid()");
		is($result, 't', $call);
		$pids{$pid} = 1;
	}
	is(scalar keys %pids, 4, 'each ran on a connection of its own');
	$_->run('COMMIT') for @occupiers;
};

subtest 'waiting' => sub {
	my $token = $server->hold('job');
	my ($dead, $waiter) = (pooled(), pooled());
	my $queue_length = 'SELECT count(*) = $1 FROM lockfence.waiters';

	$dead->start(q{CALL lockfence.wait_for('job', 'dead', '1 hour')});
	$server->await($queue_length, 1);
	$waiter->start(q{CALL lockfence.wait_for('job', 'waiter', '1 hour')});
	$server->await($queue_length, 2);
	$dead->hang_up;
	$server->await($queue_length, 1);
	is($server->queue('job'), 'waiter', 'a client that dies leaves the queue');
	$server->release('job', $token);
	is($server->release('job', $waiter->finish), 't', 'the other is served');
};

subtest 'use_token leaks to no other client' => sub {
	my ($writer, $other) = (pooled('single'), pooled('single'));

	$server->run(
		q{CREATE TABLE report (body text, fence_token bigint); SELECT lockfence.protect('report')});
	for my $end (qw(COMMIT ROLLBACK)) {
		my $pid = $writer->run('SELECT pg_backend_pid()');
		$writer->run($_)
			for 'BEGIN', 'SELECT lockfence.use_token(7)', q{INSERT INTO report VALUES ('fenced')},
			$end;
		is($other->run('SELECT pg_backend_pid()'), $pid, 'the clients share a connection');
		is($other->outcome(q{INSERT INTO report VALUES ('leaked')}),
			'ERROR LF002', "which has no token after $end");
	}
	is($server->run('SELECT * FROM report'), 'fenced|7', 'only the fenced write is there');
};

subtest 'ephemeral ties a lock to the server connection' => sub {
	my $client = pooled('single');
	my ($token, $pid) = split /[|]/,
		$client->run(
		q{SELECT lockfence.acquire('job', 'a', '1 hour', ephemeral => true), pg_backend_pid()});

	$client->quit;
	$client = pooled('single');
	is($client->run(q{SELECT lockfence.is_held('job', $1), pg_backend_pid()}, $token),
		"t|$pid", 'it outlives its client');

	my $next = $server->enqueue('job', 'next');
	$server->node->safe_psql(
		'pgbouncer',
		'RECONNECT single',
		connstr => "host=$directory port=$port dbname=pgbouncer"
	);
	cmp_ok($next->finish, '>', $token, 'and ends when the pooler closes the connection');
};

done_testing();
