# The keeper gives back the room that a peak of locks has left empty, but never at a caller's cost.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use PostgreSQL::Test::Cluster;
use Test::More;

my $PEAK = 5000;

# A rewrite may come before the last sweep, and a table of this size is not rewritten again.
my $SMALL = 512 * 1024;

my $server = Lockfence::Server->new;
my $FILE   = q{SELECT pg_relation_filenode('lockfence.leases')};
my $SIZE   = q{SELECT pg_relation_size('lockfence.leases')};
my $VACUUMS =
	q{SELECT vacuum_count FROM pg_stat_all_tables WHERE relid = 'lockfence.leases'::regclass};

sub take_many {
	$server->run(
		qq{SELECT count(lockfence.acquire('peak' || md5(n::text), repeat('h', 60), '1 hour',
		                                  durable => false))
		   FROM generate_series(1, $PEAK) AS n}
	);
	return;
}

sub release_many {
	$server->run(
		q{SELECT count(lockfence.release(name, token)) FROM lockfence.locks WHERE name ^@ 'peak'});
	$server->await_sweep;
	return;
}

# Each try begins with a plain vacuum, so after two of those one try is over.
sub await_whole_try {
	$server->await("SELECT ($VACUUMS) >= \$1::int + 2", $server->run($VACUUMS));
	return;
}

sub await_shrinking {
	$server->await("SELECT ($SIZE) <= $SMALL");
	return;
}

sub set_auto_shrink {
	my ($value) = @_;
	return $server->configure("lockfence.auto_shrink = $value");
}

# There is no event to wait for when nothing must happen.  This is longer than the keeper takes.
sub file_after_a_lull {
	$server->run('SELECT pg_sleep(3)');
	return $server->run($FILE);
}

subtest 'after a peak' => sub {
	take_many();
	my $token  = $server->hold('on the last page');
	my $waiter = $server->enqueue_with($server->session,
		q{CALL lockfence.wait_for('on the last page', 'next', '1 hour')});

	cmp_ok($server->run($SIZE), '>', $SMALL, 'the table has grown');
	release_many();
	await_shrinking();
	is($server->is_held('on the last page', $token), 't', 'it shrinks, and a live grant stands');
	is($server->outcome(q{SELECT lockfence.guard('on the last page', $1)}, $token),
		q{}, 'the index finds it');
	is($server->release('on the last page', $token), 't', 'it can be released');
	cmp_ok($waiter->finish, '>', $token, 'and its waiter is served');
};

subtest 'beside an open reader' => sub {
	my $reader = $server->session;

	take_many();
	$reader->run('BEGIN; LOCK lockfence.leases IN ACCESS SHARE MODE');
	my $log_offset = -s $server->node->logfile;
	release_many();
	$server->node->wait_for_log(qr/skipping vacuum of "leases"/, $log_offset);
	like($server->hold('meanwhile'), qr/^\d+$/, 'the rewrite does not queue ahead of calls');
	$reader->run('COMMIT');
	await_shrinking();
};

subtest 'under an old snapshot' => sub {
	my $reader = $server->session;

	take_many();
	my $file = $server->run($FILE);
	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	release_many();
	await_whole_try();
	is($server->run($FILE), $file, 'row versions that must stay are not copied');
	$reader->run('COMMIT');
	await_shrinking();
};

subtest 'lockfence.auto_shrink' => sub {
	my $standby = PostgreSQL::Test::Cluster->new('standby');

	set_auto_shrink('off');
	take_many();
	my $file = $server->run($FILE);
	release_many();
	is(file_after_a_lull(), $file, 'off leaves the table alone');

	$server->node->backup('backup');
	$standby->init_from_backup($server->node, 'backup', has_streaming => 1);
	$standby->start;
	$server->await(q{SELECT count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'});
	set_auto_shrink('DEFAULT');
	is(file_after_a_lull(), $file, 'so does the default, if there is a standby');

	$server->run(q{SELECT pg_create_physical_replication_slot('away')});
	$standby->stop;
	is(file_after_a_lull(), $file, 'or a slot for one');

	set_auto_shrink('on');
	await_shrinking();
	isnt($server->run($FILE), $file, 'on does not');
	$server->run(q{SELECT pg_drop_replication_slot('away')});
	set_auto_shrink('DEFAULT');
};

# The reader keeps each try from its rewrite, until one is caught in its slowed plain vacuum.
subtest 'turned off during a try' => sub {
	my $reader  = $server->session;
	my $workers = q{FROM pg_stat_activity WHERE backend_type = 'lockfence vacuum'};

	# A new keeper has counted too few dead rows to start a vacuum for their sake.
	$server->terminate($server->keeper);
	take_many();
	my $file = $server->run($FILE);
	$reader->run('BEGIN; LOCK lockfence.leases IN ACCESS SHARE MODE');
	$server->configure('vacuum_cost_delay = 5', 'vacuum_cost_limit = 1');
	release_many();

	$server->await("SELECT count(*) = 1 $workers AND wait_event = 'VacuumDelay'");
	set_auto_shrink('off');
	$server->await(q{SELECT current_setting('lockfence.auto_shrink') = 'off'});
	$server->await("SELECT count(*) = 0 $workers AND wait_event IS DISTINCT FROM 'VacuumDelay'");
	$reader->run('COMMIT');
	$server->await("SELECT count(*) = 0 $workers");
	is($server->run($FILE), $file, 'the table is left alone');

	$server->configure(
		map { "$_ = DEFAULT" } qw(vacuum_cost_delay vacuum_cost_limit lockfence.auto_shrink));
	await_shrinking();
};

subtest 'a low fillfactor' => sub {
	$server->run('ALTER TABLE lockfence.leases SET (fillfactor = 30)');
	take_many();
	my $file = $server->run($FILE);
	$server->release('swept', $server->hold('swept'));
	$server->await_sweep;
	is(file_after_a_lull(), $file, 'room that a rewrite would keep is no reason for one');

	$server->run('ALTER TABLE lockfence.leases RESET (fillfactor)');
	release_many();
	await_shrinking();
};

# An index whose function sleeps makes a rewrite last until it is stopped.
subtest 'a rewrite that takes long' => sub {
	my $token  = $server->hold('survivor');
	my $stuck  = q{FROM pg_stat_activity WHERE wait_event = 'PgSleep'};
	my %comers = (
		'a call' => sub { $server->is_held('survivor', $token) },
		'a view' => sub { $server->run(q{SELECT count(*) > 0 FROM lockfence.locks}) },
	);

	take_many();
	$server->run(<<~'SQL');
		CREATE TABLE public.delay AS SELECT 0 AS seconds;
		CREATE FUNCTION public.slowly(name text) RETURNS text LANGUAGE plpgsql IMMUTABLE
		AS 'BEGIN PERFORM pg_sleep(seconds) FROM public.delay; RETURN name; END';
		SQL
	my $reader = $server->session;
	$reader->run('BEGIN; LOCK lockfence.leases IN ACCESS SHARE MODE');
	release_many();
	$server->run('CREATE INDEX slow ON lockfence.leases (public.slowly(name))');
	$server->run('UPDATE public.delay SET seconds = 3600');
	$reader->run('COMMIT');

	for my $comer (sort keys %comers) {
		$server->await("SELECT count(*) = 1 $stuck AND now() > query_start + '300 ms'");
		is($comers{$comer}->(), 't', "gives way to $comer");
	}

	$server->await("SELECT count(*) = 1 $stuck");
	my $worker = $server->run("SELECT pid $stuck");
	$server->terminate($server->keeper);
	$server->await_exit($worker);
	$server->run('DROP INDEX lockfence.slow');
	is($server->is_held('survivor', $token), 't', 'ends with its keeper');
	await_shrinking();
	is($server->is_held('survivor', $token), 't', 'and the next keeper does it');
};

done_testing();
