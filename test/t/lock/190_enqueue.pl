# Places that outlast their calls: their order, their grants, and withdraw.

use strict;
use warnings FATAL => 'all';

use JSON::PP            ();
use List::Util          qw(shuffle);
use Lockfence::Requests qw(request ask_for start_asking withdraw);
use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $server = Lockfence::Server->new;
my $client = $server->session;
my $TOKEN  = qr/\A\d+\z/;

sub holders {
	my ($name) = @_;
	return $server->run(q{SELECT string_agg(holder, ' ' ORDER BY token) FROM lockfence.grants WHERE name = $1}, $name);
}

sub has_full_lease {
	my ($name) = @_;
	return $server->run(q{SELECT expires_in > '11 seconds' FROM lockfence.locks WHERE name = $1}, $name);
}

sub ends_of {
	my ($name) = @_;
	return $server->run(q{SELECT string_agg(holder || ' ' || reason, ', ') FROM lockfence.history WHERE name = $1}, $name);
}

subtest 'one order for blocking and queued waiters, across killed keepers' => sub {
	my $token  = $server->hold('line');
	my %queued = (
		plain  => request('plain',  'line'),
		set    => request('set',    [qw(other line)]),
		reader => request('reader', 'line', shared => JSON::PP::true),
		last   => request('last',   [qw(line)], count => 1),
	);
	my $keep_places = sub { ask_for($server->session, values %queued) };
	my $pass_on     = sub {
		$keep_places->();
		$server->terminate($server->keeper);
		$server->run(q{SELECT lockfence.force_release(name) FROM unnest('{other,line}'::text[]) AS name});
		return holders('line');
	};

	is(ask_for($client, $queued{plain}), 'place 1', 'the first waits');
	my $blocked = $server->enqueue('line', 'blocked');
	is(ask_for($client, @queued{qw(plain set reader)}), 'place 1, place 3, place 4', 'a set has its worst place');
	my $blocked_reader =
		$server->enqueue_with($server->session, q{SELECT lockfence.acquire_shared('line', 'blocked_reader', '1 hour', '1 hour')});
	ask_for($client, $queued{last});
	is($server->queue('line'), 'plain blocked set reader blocked_reader last', 'the view has them all');
	is($server->run(q{SELECT count(pid) FROM lockfence.waiters WHERE name = 'line'}), 2, 'with no pid between calls');
	is($server->run(q{SELECT value FROM lockfence.metrics WHERE name = 'lockfence_waiters'}), 6, 'each counts once');
	is($server->run(q{SELECT lockfence.try_acquire('other', 'jumper')}), 'NULL', 'nobody jumps the set');

	for my $expected ('plain', 'blocked', 'set', 'reader blocked_reader', 'last') {
		is($pass_on->(), $expected, "then it is the turn of $expected");
		delete @queued{ split q{ }, $expected };
	}
};

subtest 'a turn that comes between calls' => sub {
	my $token   = $server->hold('between');
	my $request = request('waiter', 'between', grace => 60);
	my $watcher = $server->session;

	ask_for($client, $request);
	$server->release('between', $token);
	is(has_full_lease('between'), 'f',    'is granted only until the place would lapse');
	is($server->holder('between'), 'NULL', 'and is no news for a watcher');
	$server->await_sleep($watcher->start(q{SELECT token FROM lockfence.watch('between', NULL, '1 hour')}), 'Extension');

	like($token = ask_for($server->session, $request), $TOKEN, 'the next call claims it, on any connection');
	is(has_full_lease('between'), 't',    'with its full lease');
	is($watcher->finish,          $token, 'and the watcher hears');
	is($server->run(q{SELECT grace FROM lockfence.grants WHERE name = 'between'}), '00:01:00', 'it has its grace');

	my $brief = request('brief', 'between', ttl => 1);
	ask_for($client, $brief);
	$server->release('between', $token);
	ask_for($client, $brief);
	is($server->run(q{SELECT count(*) FROM lockfence.locks WHERE name = 'between' AND expires_in > '1 second'}),
		0, 'a short lease is not stretched by the wait for its claim');
};

subtest 'a blocking retry and an enqueue share a place' => sub {
	my $token   = $server->hold('mixed');
	my $request = request('twin', 'mixed');
	my $blocked = $server->enqueue_with($server->session, q{SELECT lockfence.acquire('mixed', 'twin', '1 hour', '1 hour', 'twin')});

	is(ask_for($client, request('later', 'mixed'), $request), 'place 2, place 1', 'the repeat has the first place');
	$server->terminate($blocked->pid);
	is($server->queue('mixed'), 'twin later', 'which outlasts the blocking call');
	is(ask_for($client, { %{$request}, run => 'another' }), 'refused 22023', 'it cannot turn into another kind of request');
	is(ask_for($client, { %{$request}, queue => JSON::PP::false }), 'held', 'a last try is refused');
	is($server->queue('mixed'), 'later', 'and gives the place up');
	withdraw($client, request('later', 'mixed'));
};

subtest 'withdraw' => sub {
	my $token = $server->hold('given up');
	my ($placed, $unclaimed, $claimed, $seen) = map { request($_, 'given up', grace => 60) } qw(placed unclaimed claimed seen);

	$server->run(q{SELECT lockfence.set_policy('given up', delay => '1 hour')});
	ask_for($client, $placed, $unclaimed, $claimed, $seen);
	is(withdraw($client, $placed), 't', 'gives up a place');
	$server->release('given up', $token);
	is(holders('given up'),            'unclaimed',           'so the next has its turn');
	is(withdraw($client, $unclaimed), 't',                   'it ends an unclaimed grant');
	is(ends_of('given up'),            'unclaimed withdrawn', 'as withdrawn');
	like($token = ask_for($client, $claimed), $TOKEN, "with no policy's delay");
	is(withdraw($client, $claimed),          $token, 'it names a grant that was reported');
	is($server->is_held('given up', $token), 't',    'which stands');

	$server->release('given up', $token);
	$token = $server->run(q{SELECT token FROM lockfence.locks WHERE name = 'given up'});
	is($server->is_held('given up', $token), 't',    'is_held confirms an unclaimed token from the view');
	is(has_full_lease('given up'),           'f',    'and starts no lease');
	is($server->run(q{SELECT grace FROM lockfence.grants WHERE name = 'given up'}), '00:01:00', 'nor takes its grace');
	is(withdraw($client, $seen),             $token, 'but that grant stands too');
	$server->release('given up', $token);

	withdraw($client, request('unknown', 'given up'));
	$server->terminate($server->keeper);
	is(ask_for($client, $placed, $unclaimed, $claimed, request('unknown', 'given up')),
		join(', ', ('refused 55000') x 4), 'late calls are refused, also by the next keeper');
	like(ask_for($client, request('placed', 'another lock')), $TOKEN, 'the same id for another lock is not');
};

subtest 'withdraw ends the calls that sleep on a request' => sub {
	$server->hold('slept on');
	my @sleepers = (
		$server->enqueue_with($server->session, q{SELECT lockfence.acquire('slept on', 'a', '1 hour', '1 hour', 'a')}),
		$server->enqueue_with($server->session, q{SELECT lockfence.try_acquire('slept on', 'b', '1 hour', '1 hour', 'b')}),
	);
	my $other = $server->enqueue_with($server->session, q{SELECT lockfence.acquire_all('{slept on,x}', 'b', '1 hour', '1 hour', 'b')});

	$server->run('CREATE ROLE stranger; GRANT USAGE ON SCHEMA lockfence TO stranger');
	my $stranger = $server->session;
	$stranger->run('SET ROLE stranger');
	withdraw($stranger, request('a', 'slept on'));
	is($server->queue('slept on'), 'a b b', 'not those of another role');

	is(withdraw($client, map { request($_, 'slept on') } qw(a b)), 't, t', 'both are withdrawn');
	is_deeply([ map { $_->finish } @sleepers ], [ 'ERROR 55P03', 'NULL' ], 'and end without a grant');
	is($server->queue('slept on'), 'b', 'a request for other names stays');
	$server->terminate($other->pid);
};

subtest 'a grant races with a withdraw and an enqueue' => sub {
	my @sessions = map { $server->session } 1 .. 3;
	my %seen;

	srand 7;
	for my $round (1 .. 60) {
		my $name    = "race $round";
		my $token   = $server->hold($name);
		my $request = request('racer', $name);
		my @moves   = (
			sub { $sessions[0]->start('SELECT lockfence.release($1, $2)', $name, $token) },
			sub { start_asking($sessions[1], '5s', $request) },
			sub { $sessions[2]->start('SELECT token FROM lockfence.withdraw($1)', JSON::PP::encode_json([$request])) },
		);

		ask_for($client, $request) if $round % 2;
		$_->() for shuffle @moves;
		my (undef, $asked, $kept) = map { $_->finish } @sessions;
		my $live = $server->run('SELECT max(token) FROM lockfence.grants WHERE name = $1', $name);

		$seen{ $asked eq 'refused 55000' && $kept eq 'NULL' && $live eq 'NULL' ? 'withdrawn'
			: $asked eq $kept && $kept eq $live ? 'stands'
			:                                     "$asked, $kept, $live" }++;
	}
	is_deeply([ grep { !/\A(?:withdrawn|stands)\z/ } keys %seen ], [], 'either all agree on the token, or there is no grant');
};

subtest 'what happens to a request between its calls' => sub {
	my $token = $server->hold('changed');
	my ($barred, $run, $next) = (request('barred', 'changed'), request('run', 'changed', run => 'r', ttl => 60), request('next', 'changed', ttl => 60));

	ask_for($client, $barred, $run, $next);
	$server->run(q{SELECT lockfence.set_policy('changed', max_ttl => '1 minute')});
	$server->run(q{SELECT lockfence.complete('changed', 'r', $1)}, $token);
	$server->release('changed', $token);
	$server->await(q{SELECT count(*) = 1 FROM lockfence.grants WHERE name = 'changed'});
	is(holders('changed'),              'next',        'neither a barred request nor a finished run gets the lock');
	is(ask_for($client, $barred, $run), 'refused 22023, done', 'and their next call says why');
};

subtest 'a row that cannot be written' => sub {
	my $token  = $server->hold('blocker');
	my $locker = $server->session;
	my $keeper = $server->keeper;

	# The sweeper may take the spare row before it is locked.
	$locker->run('BEGIN');
	wait_until('a spare row is locked', sub {
		$server->release('stuck', $server->hold('stuck'));
		return $locker->run(q{SELECT name FROM lockfence.leases WHERE name = 'stuck' FOR UPDATE});
	});
	like(ask_for($client, request('a', 'stuck'), request('a', 'loose')), qr/\Arefused LF004, \d+\z/, 'refuses its request alone');

	ask_for($client, request('set', [qw(stuck blocker)]), request('next', 'blocker'));
	is($server->release('blocker', $token), 't', 'a release goes on when the next grant meets it');
	$server->await(q{SELECT count(*) = 1 FROM lockfence.grants WHERE name = 'blocker' AND holder = 'next'});
	is($server->keeper, $keeper, 'and so do the queue and the keeper');
	$locker->run('ROLLBACK');
};

subtest 'places in a long queue' => sub {
	my (@queue, @wrong);
	my $made = 0;

	srand 28;
	$server->hold('long');
	for my $round (1 .. 30) {
		push @queue, map { request('w' . ++$made, 'long') } 1 .. rand 60;
		my $places = ask_for($client, @queue);
		push @wrong, $round if @queue && $places ne join ', ', map { "place $_" } 1 .. @queue;
		withdraw($client, map { splice @queue, rand @queue, 1 } 1 .. rand @queue / 8);
	}
	cmp_ok(scalar @queue, '>', 256, 'it has grown past a window');
	is("@wrong", q{}, 'each is exact, whoever has left');
};

done_testing();
