# A token that reaches a client is committed, and a client that stalls blocks nobody.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Carp qw(croak);
use IO::Socket::UNIX;
use Test::More;

my $server = Lockfence::Server->new;

# No driver leaves a statement half finished, so this speaks the protocol itself.
sub message {
	my ($type, $body) = @_;
	return $type . pack('N', 4 + length $body) . $body;
}

sub read_until {
	my ($socket, $wanted) = @_;

	while (read($socket, my $header, 5) == 5) {
		my ($type, $length) = unpack 'aN', $header;
		read $socket, my $body, $length - 4;
		croak "the server says $body" if $type eq 'E';
		return $body                  if $type eq $wanted;
	}
	croak 'the server hung up';
}

# Sends the messages, and returns the socket and the first value of the result.
sub send_and_stall {
	my (@messages) = @_;
	my $node       = $server->node;
	my $user       = $server->run('SELECT current_user');
	my $socket     = IO::Socket::UNIX->new(Peer => $node->host . '/.s.PGSQL.' . $node->port)
		or croak "could not connect: $!";

	$socket->print(message(q{}, pack('nn', 3, 0) . "user\0$user\0database\0postgres\0\0"));
	read_until($socket, 'Z');
	$socket->print(@messages);
	return ($socket, unpack 'x2 N/a', read_until($socket, 'D'));
}

sub execute_without_sync {
	my ($sql) = @_;
	return (
		message('P', pack 'Z* Z* n',   q{}, $sql, 0),
		message('B', pack 'Z* Z* nnn', q{}, q{},  0, 0, 0),
		message('E', pack 'Z* N',      q{}, 0),
		message('H', q{})
	);
}

# Each takes a lock, and returns the stalled connection and its token.
my %stalls = (
	'in an open transaction' => sub {
		my ($call) = @_;
		my $session = $server->session;
		$session->run('BEGIN');
		return ($session, $session->run("SELECT $call"));
	},
	'before Sync' => sub {
		my ($call) = @_;
		return send_and_stall(execute_without_sync("SELECT $call"));
	},
	'in a long result' => sub {
		my ($call) = @_;
		my $sql = "WITH taken AS MATERIALIZED (SELECT $call)
		           SELECT *, repeat('x', 8192) FROM taken, generate_series(1, 10000)";
		return send_and_stall(message('Q', "$sql\0"));
	}
);

for my $how (sort keys %stalls) {
	subtest "a client that stalls $how" => sub {
		my ($client, $token) =
			$stalls{$how}->(q{lockfence.acquire('job', 'stalled', '1 s')});
		my $next = $server->run(q{SELECT lockfence.acquire('job', 'next', '1 hour', '1 hour')});
		cmp_ok($next, '>', $token, 'loses the lock when its lease ends');

		my ($renewer) = $stalls{$how}->("lockfence.renew('job', $next)");
		is($server->release('job', $next), 't', 'blocks no release by renewing');

		$server->freeze_wal_writer;
		my ($holder, $told) =
			$stalls{$how}->(q{lockfence.acquire('job', 'stalled', '1 hour')});
		is($server->run(q{SELECT token FROM lockfence.locks WHERE name = 'job'}),
			$told, 'has a token that all can see');

		close $_ for grep { $_->isa('IO::Socket') } $client, $renewer, $holder;
		$server->crash;
		is($server->release('job', $told), 't', 'and that survives a crash');
	};
}

subtest 'a backend that stops in the middle of a call' => sub {
	my $token   = $server->hold('job');
	my $stopped = $server->enqueue_with($server->session,
		q{SELECT lockfence.acquire('job', 'stopped', '1 s', '1 hour')});
	my $next = $server->enqueue('job', 'next');

	$server->freeze($stopped->pid);
	$server->release('job', $token);
	cmp_ok($next->finish, '>', $token, 'holds up the queue for one lease only');

	$server->thaw($stopped->pid);
	$stopped->finish;
	is($server->holder('job'), 'next', 'and takes nothing back when it wakes');
};

done_testing();
