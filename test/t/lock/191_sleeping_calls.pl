# When a call of enqueue sleeps, and when it returns.

use strict;
use warnings FATAL => 'all';

use JSON::PP            qw(encode_json);
use List::Util          qw(first max);
use Lockfence::Requests qw(request ask_for start_asking withdraw);
use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $server = Lockfence::Server->new('lockfence.max_blocked_calls = 3');
my $client = $server->session;
my $TOKEN  = qr/\A\d+\z/;

sub sleepers {
	return $server->run(
		q{SELECT coalesce(string_agg(DISTINCT holder, ' '), '') FROM lockfence.waiters WHERE pid IS NOT NULL});
}

sub asleep {
	my (@requests) = @_;
	my $session = start_asking($server->session, '5s', @requests);

	$server->await('SELECT count(*) > 0 FROM lockfence.waiters WHERE pid = $1', $session->pid);
	return $session;
}

# The keeper has answered a call by the time that it has answered a later one.
sub is_sent_back {
	my ($session, $what) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$server->run('SELECT lockfence.ping()');
	return is($server->run('SELECT count(*) FROM lockfence.waiters WHERE pid = $1', $session->pid), 0, $what);
}

subtest 'what ends the sleep' => sub {
	my %token    = map { $_ => $server->hold($_) } qw(a b c);
	my @requests = map { request('w', $_) } qw(a b c);
	my $sleeper  = asleep(@requests);

	$server->release('b', $token{b});
	is_sent_back($sleeper, 'a grant');
	like($sleeper->finish, qr/\Aplace 1, \d+, place 1\z/, 'which it reports beside the rest');

	$sleeper = asleep(@requests[ 0, 2 ]);
	ask_for($client, $requests[0]);
	is_sent_back($sleeper, 'a later call that names one of its requests');
	is($sleeper->finish, 'place 1, place 1', 'which all keep their places');

	$sleeper = asleep(@requests[ 0, 2 ]);
	withdraw($client, $requests[2]);
	is_sent_back($sleeper, 'a withdraw');
	is($sleeper->finish, 'place 1, refused 55000', 'of one request');

	is(start_asking($client, '1 day', $requests[0])->finish, 'place 1', 'five seconds, however long the wait');
	withdraw($client, $requests[0]);
};

subtest 'a call that fails withdraws nothing' => sub {
	my $token   = $server->hold('kept');
	my $request = request('first', 'kept');
	my %endings = (
		'a cancel'             => sub { $server->run('SELECT pg_cancel_backend($1)', $_[0]->pid); $_[0]->finish },
		'a terminated backend' => sub { $server->terminate($_[0]->pid) },
		'a dropped connection' => sub { $_[0]->hang_up; $server->await_exit($_[0]->pid) },
	);

	for my $ending (sort keys %endings) {
		$endings{$ending}->(asleep($request));
		is(ask_for($client, request('second', 'kept'), $request), 'place 2, place 1', $ending);
	}

	my $sleeper = asleep($request);
	$server->terminate($server->keeper);
	$server->release('kept', $token);
	$sleeper->finish;
	like(ask_for($client, $request), $TOKEN, 'nor does a killed keeper');
	withdraw($client, request('second', 'kept'));
};

subtest 'only so many calls sleep' => sub {
	$server->hold($_) for qw(line x y z);
	my @line = map { request("p$_", 'line') } 1 .. 4;

	ask_for($client, @line);
	my @sessions = map { asleep($_) } @line[ 3, 2, 0 ];
	push @sessions, asleep($line[1]);
	is(sleepers(), 'p1 p2 p3', 'those nearest the front');
	is(start_asking($client, '5s', request('p5', 'line'))->finish, 'place 5', 'another returns');
	is(sleepers(),                                                 'p1 p2 p3', 'and displaces nobody');

	push @sessions, map { asleep(request($_, $_)) } qw(x y z);
	is(sleepers(), 'x y z', 'among equals, the newer requests');
	start_asking($client, '5s', $line[0])->finish;
	is(sleepers(), 'x y z', 'even if an older one calls again');
	withdraw($client, @line, request('p5', 'line'), map { request($_, $_) } qw(x y z));
};

subtest 'a call with more requests than a window' => sub {
	my @names    = map { "many $_" } 1 .. 600;
	my @requests = map { request('w', $_) } @names;
	my $token    = $server->run(q{SELECT lockfence.acquire_all($1, 'holder', '1 hour')}, \@names);
	my $sleeper  = start_asking($server->session, '5s', @requests);

	$server->await('SELECT count(*) = 600 FROM lockfence.waiters WHERE pid = $1', $sleeper->pid);
	$server->release('many 1', $token);
	is_sent_back($sleeper, 'wakes for any of them');
	like($sleeper->finish, qr/\A\d+(?:, place 1){599}\z/, 'and reports its grant');
	withdraw($client, @requests);
};

subtest 'retry_in' => sub {
	my $retry_in = sub {
		split /\n/, $client->run('SELECT retry_in FROM lockfence.enqueue($1, $2)', encode_json($_[0]), $_[1] // '0');
	};
	my @requests = map { request("w$_", 'still') } 1 .. 400;

	$server->hold('still');
	my @first = $retry_in->(\@requests);
	cmp_ok($first[0], '>=', 0.01, 'starts at 10 ms');
	cmp_ok($first[0], '<',  $first[200], 'is longer further back');
	is($first[-1], 3, 'and 3 s at most');
	wait_until('it has grown', sub { ($retry_in->([ $requests[0] ]))[0] > 0.1 });
	is(($retry_in->([ $requests[0] ], '10ms'))[0], 0.01, 'a call that could sleep comes straight back');
	withdraw($client, @requests);
};

subtest "waiters share the holder's pool" => sub {
	my @pool    = map { $server->session } 1 .. 4;
	my $token   = $server->hold('pooled');
	my @waiters = map { request("task $_", 'pooled') } 1 .. 12;
	my @ready   = @waiters;
	my $most_asleep = 0;
	my (%serves, @turns);

	my $free_session = sub {
		for my $session (grep { $serves{$_} && !$_->busy } @pool) {
			my ($request, $answer) = (delete $serves{$session}, $session->finish);

			if ($answer =~ $TOKEN) { push @turns, $request->{holder}; $token = $answer; }
			else                   { push @ready, $request; }
		}
		return first { !$serves{$_} } @pool;
	};

	# The holder gets a connection only after every waiter has had one, and would keep it for 5 s.
	ask_for($client, @waiters);
	wait_until('each has had its turn', sub {
		for my $request (splice @ready) {
			my $session = wait_until('a connection is free', $free_session);
			start_asking($session, '5s', $serves{$session} = $request);
		}
		wait_until('a connection is free', $free_session)->run(q{SELECT lockfence.release('pooled', $1)}, $token);
		$most_asleep = max($most_asleep, scalar(() = sleepers() =~ /task/g));
		return @turns == @waiters;
	});
	is_deeply(\@turns, [ map { $_->{holder} } @waiters ], 'in order');
	cmp_ok($most_asleep, '<=', 3, 'with a connection left');
};

done_testing();
