# Locks that have left the keeper's cache, which keeps 32,768 rows, and the hints at their rows.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;
my $CROWD  = 40_000;

# Calls the function on the whole crowd, and counts the answers "yes".
sub on_crowd {
	my ($function) = @_;
	return $server->run(
		"SELECT count(*) FILTER (WHERE yes) FROM crowd, lockfence.$function(names, tokens) AS answer(name, yes)");
}

sub evict_the_others {
	return on_crowd('renew_all') == $CROWD || die "the crowd has lost a lock\n";
}

sub rival_gets {
	my ($name) = @_;
	return $server->run(q{SELECT lockfence.try_acquire($1, 'rival', '1 hour')}, $name);
}

sub renew {
	my (@grant) = @_;
	return $server->run('SELECT lockfence.renew($1, $2)', @grant);
}

sub share {
	my ($name, $holder) = @_;
	return $server->run(q{SELECT lockfence.acquire_shared($1, $2, '1 hour')}, $name, $holder);
}

# A keeper reports its counts as it exits.
sub index_searches {
	$server->terminate($server->keeper);
	return $server->run(q{SELECT pg_stat_get_numscans('lockfence.leases_name'::regclass)});
}

$server->run(
	qq{CREATE TABLE crowd AS
	  SELECT names, array_fill(lockfence.acquire_all(names, 'crowd', '1 hour'), ARRAY[cardinality(names)]) AS tokens
	  FROM (SELECT array_agg(n::text) AS names FROM generate_series(1, $CROWD) AS n GROUP BY n % 8) AS parts}
);

# A lock with two rows gets no hint, so each search for one shows that it had left the cache.
subtest 'searches of the index' => sub {
	my $pairs = 200;

	$server->run(
		qq{CREATE TABLE pairs AS SELECT name, max(lockfence.acquire_shared(name, holder, '1 hour')) AS token
		   FROM generate_series(1, $pairs) AS n, concat('pair ', n) AS name, unnest('{a,b}'::text[]) AS holder
		   GROUP BY name}
	);
	my $before = index_searches();
	for (1 .. 3) {
		$server->run('SELECT lockfence.renew_all(array_agg(name), array_agg(token)) FROM pairs');
		evict_the_others();
	}

	# Earlier sessions may report a few searches late.
	is(int((index_searches() - $before - $CROWD) / $pairs + 0.5),
		3, 'one for each lock of the crowd, and one for each pair in each round');
};

for my $meanwhile ('SELECT 1', 'VACUUM FULL lockfence.leases') {
	subtest "eviction, and then $meanwhile" => sub {
		my %token  = map { $_ => $server->hold($_) } qw(wanted renewed released);
		my @shares = map { share('shared', $_) } qw(a b);

		evict_the_others();
		$server->run($meanwhile);
		is(rival_gets('wanted'),                           'NULL', 'a lock stays held');
		is(renew('renewed', $token{renewed}),              't',    'is renewed');
		is($server->release('released', $token{released}), 't',    'and is released');
		is(join(q{}, map { renew('shared', $_) } @shares), 'tt',   'both shared holders remain');

		evict_the_others();
		$server->run($meanwhile);
		is(renew('released', $token{released}), 'f', 'a released one stays so');
		cmp_ok(rival_gets('released'), '>', $token{released}, 'and is granted again');
		$server->run('SELECT lockfence.force_release($1)', $_) for keys %token, 'shared';
	};
}

subtest 'a second row, restored behind a hint' => sub {
	my $first = share('restored', 'a');

	$server->run(q{CREATE TABLE saved AS SELECT * FROM lockfence.leases WHERE name = 'restored'});
	$server->release('restored', $first);
	my $other = share('restored', 'b');
	evict_the_others();
	$server->run('INSERT INTO lockfence.leases TABLE saved');
	is(renew('restored', $first) . renew('restored', $other), 'tt', 'is found');
};

subtest 'two names with one hash' => sub {
	my ($one, $twin) = split /[|]/, $server->run(
		q{SELECT min(name), max(name) FROM generate_series(1, 300000) AS n, concat('twin ', n) AS name
		  GROUP BY hashtext(name) HAVING count(*) > 1 LIMIT 1}
	);
	my %token = ($one => $server->hold($one));

	evict_the_others();
	is(renew($twin, $token{$one}), 'f', 'do not share a grant');
	$token{$twin} = $server->hold($twin);
	for my $names ([ $one, $twin ], [ $twin, $one ]) {
		evict_the_others();
		is(renew($_, $token{$_}) . rival_gets($_), 'tNULL', "$_ stays held") for @{$names};
	}
};

is(on_crowd('release_all'), $CROWD, 'the crowd is released');
is(on_crowd('renew_all'),   0,      'for good');

done_testing();
