# Keepers share the server's background worker slots.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new('max_worker_processes = 8');
my $take   = q{SELECT lockfence.try_acquire($1, 'a', '1 hour')};

subtest 'twenty databases on eight slots' => sub {
	my $first    = $server->hold('wanted');
	my @waiters  = map { $server->enqueue('wanted', $_) } qw(a b);
	my @sessions = map { $server->new_database("db$_") } 1 .. 20;

	is_deeply([ map { $_->outcome($take, 'one') } @sessions ], [ (1) x 20 ], 'take turns');

	$_->start($take, 'two') for @sessions;
	is(scalar(grep { $_->finish =~ /\A\d+\z/ } @sessions), 20, 'also when all call at once');

	is_deeply(
		[ map { $_->outcome($take, 'one') } @sessions ],
		[ ('NULL') x 20 ],
		'and lose no lock'
	);

	is($server->queue('wanted'), 'a b', 'or waiter');
	$server->release('wanted', $first);
	cmp_ok($waiters[0]->finish, '>', $first, 'who is served in turn');
};

subtest 'a parallel query that takes every free slot' => sub {
	$server->restart;
	my $token = $server->hold('kept');
	my $hog   = $server->session;
	my $late  = $server->session(dbname => 'db1');

	$hog->run(
		q{CREATE TABLE numbers WITH (parallel_workers = 8) AS SELECT generate_series(1, 10000) AS n;
		  SET max_parallel_workers_per_gather = 8; SET parallel_setup_cost = 0}
	);
	is(
		$hog->outcome(
			"SELECT count(*) FROM numbers WHERE lockfence.is_held('kept', $token - 1 + n) AND n < 100"),
		1,
		'a lock call works where a plan might be parallel'
	);

	$hog->start('SELECT count(*) FROM numbers WHERE pg_sleep(n) IS NULL');
	$server->await(
		q{SELECT count(*) = 6 FROM pg_stat_activity WHERE backend_type = 'parallel worker'});
	is($server->is_held('kept', $token), 't',    'a running keeper keeps its slot');
	is($late->outcome($take, 'one'),     'NULL', 'and shares it with another database');
	is($server->is_held('kept', $token), 't',    'which gives it back');
	$server->run('SELECT pg_cancel_backend($1)', $hog->pid);
	is($hog->finish, 'ERROR 57014', 'until the query ends');
};

subtest 'no slot to be had' => sub {
	$server->run('ALTER SYSTEM SET max_worker_processes = 0');
	$server->restart;
	my $caller = $server->session(options => '-c lockfence.timeout=500ms');

	for my $call (q{SELECT lockfence.try_acquire('new', 'a')},
		q{CALL lockfence.wait_for('new', 'a')})
	{
		is($caller->outcome($call), 'ERROR LF004', "$call fails");
		like($caller->error, qr/HINT:.*max_worker_processes/, 'with a hint');
	}
	is($caller->run(q{SELECT count(*) FROM lockfence.locks WHERE name = 'kept'}),
		1, 'the view still works');
};

done_testing();
