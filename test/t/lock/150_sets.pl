# Sets that wait: their order, and that no way of failing leaves a part of one.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

sub enqueue_set {
	my ($names, $holder, $more) = @_;
	return $server->enqueue_with($server->session,
		"SELECT lockfence.acquire_all('{$names}', '$holder', '1 hour', '1 hour'" . ($more // q{}) . ')');
}

sub held_by {
	my ($holder) = @_;
	return $server->run(
		q{SELECT coalesce(string_agg(name, ',' ORDER BY name), '') FROM lockfence.grants WHERE holder = $1},
		$holder);
}

sub release_everything {
	return $server->run('SELECT lockfence.release(name, token) FROM lockfence.grants');
}

subtest 'a waiting set holds nothing, and is not overtaken' => sub {
	my $token = $server->hold('a');
	my $pair  = enqueue_set('b,a', 'set');

	is(held_by('set'), q{}, 'it holds nothing');
	is($server->queue('a') . $server->queue('b'), 'setset', 'it stands in both queues');

	my $late = $server->session;
	is($late->outcome(q{SELECT lockfence.acquire('b', 'late')}), 'ERROR 55P03', 'a later call is refused');
	like($late->error, qr/An earlier call is waiting/, 'and told why');
	is($late->outcome(q{SELECT name FROM lockfence.acquire_any('{a,b,c}', 'late', 3)}),
		'c', 'acquire_any passes it by');

	my $single = $server->enqueue('b', 'single');
	$server->release('a', $token);
	$token = $pair->finish;
	is(held_by('set'), 'a,b', 'the set comes first');
	$server->release('b', $token);
	cmp_ok($single->finish, '>', $token, 'and then the later call');
	release_everything();
};

my %departures = (
	'is cancelled'     => sub { $server->run('SELECT pg_cancel_backend($1)', shift->pid) },
	'loses its client' => sub { shift->hang_up },
);
for my $how (sort keys %departures) {
	subtest "a set $how" => sub {
		my $token  = $server->hold('a');
		my $leaver = enqueue_set('a,b', 'set');
		my $behind = $server->enqueue('b', 'behind');

		$departures{$how}->($leaver);
		like($behind->finish, qr/^\d+$/, 'while it waits: the call behind it gets the free lock');

		$leaver = enqueue_set('a,c,d', 'set');
		$behind = $server->enqueue('d', 'behind');
		$server->freeze($leaver->pid);
		$server->release('a', $token);
		is(held_by('set'), 'a,c,d', 'the next is granted');
		$departures{$how}->($leaver);
		$server->thaw($leaver->pid);
		$behind->finish;
		is(held_by('set'), q{}, 'before it has returned: all of it is withdrawn');
		release_everything();
	};
}

subtest 'a set runs out of time' => sub {
	$server->hold('a');
	is($server->outcome(q{SELECT lockfence.acquire_all('{b,a}', 'set', wait => '50ms')}),
		'ERROR 55P03', 'it is refused');
	is(held_by('set') . $server->queue('b'), q{}, 'and leaves nothing behind');
	release_everything();
};

subtest 'a new keeper keeps the order' => sub {
	my $token   = $server->hold('a');
	my $large   = join q{,}, 'a', map { "n$_" } 1 .. 2000;
	my @waiters = map { enqueue_set(@{$_}) } [ $large, 'first' ], [ "$large,b", 'second' ], [ 'b,c', 'third' ];

	$server->terminate($server->keeper);
	is($server->run(q{SELECT lockfence.try_acquire('c', 'late')}), 'NULL', 'nobody gets in first');
	my @tokens;
	for my $waiter (@waiters) {
		release_everything() if !@tokens;
		push @tokens, $waiter->finish;
		$server->run(
			'SELECT count(*) FROM lockfence.release_all(ARRAY(SELECT name FROM lockfence.grants WHERE token = $1), ARRAY[$1::bigint])',
			$tokens[-1]);
	}
	is_deeply(\@tokens, [ sort { $a <=> $b } @tokens ], 'each is served in its turn');
};

subtest 'a retry takes over a waiting set' => sub {
	my $token    = $server->hold('a');
	my $original = enqueue_set('a,b', 'set', q{, 'id', ephemeral => true});
	my $behind   = $server->enqueue('b', 'behind');
	my $retry    = enqueue_set('a,b', 'set', q{, 'id'});

	is($server->queue('b'), 'set behind', 'it has the same place');
	$server->release('a', $token);
	is($original->finish, $retry->finish, 'both get one token');
	$_->quit for $original, $retry;
	$server->await_exit($_->pid) for $original, $retry;
	is($server->holder($_), 'set', "$_ outlives both sessions") for qw(a b);
	$server->run(q{SELECT lockfence.force_release('b')});
	$behind->finish;
	release_everything();
};

subtest 'acquire_any waits only while nothing is available' => sub {
	my %token = map { $_ => $server->hold($_) } qw(a b c);
	my $any   = $server->enqueue_with($server->session,
		q{SELECT name FROM lockfence.acquire_any('{a,b,c}', 'any', 2, '1 hour', '1 hour')});

	$server->release('c', $token{c});
	is($any->finish,                             'c', 'it returns with the first that comes free');
	is($server->queue('a') . $server->queue('b'), q{}, 'and leaves the other queues');

	$server->run(q{SELECT lockfence.acquire('d', 'dies', '300ms')});
	is($any->outcome(q{SELECT name FROM lockfence.acquire_any('{a,d}', 'any', wait => '1 hour')}),
		'd', 'or whose lease ends');
	release_everything();
};

subtest 'sets that overlap in any order' => sub {
	$server->run('CREATE TABLE accounts AS SELECT n::text AS name, 0 AS visits FROM generate_series(1, 6) AS n');
	is($server->pgbench(<<~'SQL', '--client=8', '--transactions=60'), q{}, 'never deadlock');
		\set x random(1, 6)
		\set y 1 + (:x + random(0, 4)) % 6
		SELECT lockfence.acquire_all(ARRAY[:x, :y]::text[], 'visitor', '1 hour', '1 minute') AS token \gset
		SELECT sum(visits) FILTER (WHERE name = :x::text) AS at_x, sum(visits) FILTER (WHERE name = :y::text) AS at_y FROM accounts \gset
		UPDATE accounts SET visits = 1 + CASE name WHEN :x::text THEN :at_x ELSE :at_y END WHERE name IN (:x::text, :y::text);
		SELECT lockfence.release_all(ARRAY[:x, :y]::text[], ARRAY[:token]);
		SQL
	is($server->run('SELECT sum(visits) FROM accounts'), 2 * 8 * 60, 'and lose no update');
};

subtest 'the view has all waiters, though it copies them in slices' => sub {
	my $wait = q{SELECT lockfence.acquire_all(ARRAY(SELECT lpad(i::text, 200) FROM generate_series(1, 3000) AS i), $1, '1 hour', '1 hour')};

	$server->run($wait, 'holder');
	my @waiters = map { $server->session->start($wait, "w$_") } 1 .. 5;
	$server->await('SELECT count(DISTINCT pid) = 5 FROM lockfence.waiters');
	is($server->run('SELECT count(*) FROM lockfence.waiters'), 15_000, 'each once');
	$_->hang_up for @waiters;
	$server->await('SELECT count(*) = 0 FROM lockfence.waiters');
	release_everything();
};

subtest 'a retry that lists other names too, far back in the queue' => sub {
	my $any = q{SELECT * FROM lockfence.acquire_any($1, $2, 1, '1 hour', '1 hour', $3)};

	$server->hold($_) for qw(other blocker);
	my $blocked  = $server->enqueue_with($server->session, q{CALL lockfence.wait_for_all('{free,blocker}', 'set')});
	my $original = $server->enqueue_with($server->session, $any, '{free,other}',         'me',       'id');
	my $stranger = $server->enqueue_with($server->session, $any, '{free,other}',         'stranger', undef);
	my $retry    = $server->enqueue_with($server->session, $any, '{other,blocker,free}', 'me',       'id');

	$server->run('SELECT pg_cancel_backend($1)', $blocked->pid);
	is($retry->finish, $original->finish, 'gets the same grant');
	ok($stranger->busy, 'and the stranger between them waits on');
};

done_testing();
