# ALTER EXTENSION lockfence UPDATE in a database that is in use, and has rights of its own.
# test/release/upgrade has the tests that need the old library.

use strict;
use warnings;

use Lockfence::Server;
use Lockfence::Test qw(attempt doc_block doc_blocks wait_until);
use PostgreSQL::Test::Utils qw(run_command);
use Test::More;

my $PAGE   = 'docs/upgrading.md';
my $UPDATE = doc_block($PAGE, 'sql', 'ALTER EXTENSION');

my $server = Lockfence::Server->new;
$server->run('CREATE ROLE app LOGIN; CREATE ROLE other LOGIN');

sub old_database {
	my ($name, $version) = @_;
	$version //= '1.0.0';
	local $ENV{LOCKFENCE_CREATE} =
		"CREATE EXTENSION lockfence VERSION '$version'; GRANT USAGE ON SCHEMA lockfence TO app, other";
	return $server->new_database($name);
}

for my $version (qw(1.0.0 1.1.0)) {
	subtest "a catalog of $version" => sub {
		my $database = 'at_' . $version =~ tr/./_/r;
		my $admin    = old_database($database, $version);

		$admin->run(q{CREATE TABLE tied (fence_token bigint); SELECT lockfence.protect('tied', lock => 'job')});
		for my $call (q{acquire('job', 'a')}, (map { "$_('job', 1)" } qw(renew release is_held guard)), 'ping()') {
			is($admin->sqlstate("SELECT lockfence.$call"), 'LF004', "$call is refused");
			like($admin->error, qr/has version \Q$version\E.*ALTER EXTENSION lockfence UPDATE/s, 'with the statement to run');
		}
		is($admin->sqlstate('INSERT INTO tied VALUES (1)'), 'LF004', 'so is a write that needs a guard');
		is($admin->run(q{SELECT item FROM lockfence.health WHERE NOT ok AND item <> 'fsync'}), 'version', 'health says why');

		# A stale writer is evicted by a keeper, which must leave the old tables alone.
		$admin->run(q{CREATE TABLE report (fence_token bigint); SELECT lockfence.protect('report')});
		my $stale = $server->session(dbname => $database);
		$stale->run('BEGIN; INSERT INTO report VALUES (1)');
		is($admin->sqlstate('INSERT INTO report VALUES (2)'), '00000', 'DDL, the fence and eviction work');

		is($admin->sqlstate("BEGIN; $UPDATE; SELECT lockfence.guard('job', 1)"), 'LF001', 'an update lets its own transaction in');
		is($admin->sqlstate('ROLLBACK; SELECT lockfence.ping()'), 'LF004', 'until it is rolled back');
		$server->session(dbname => $database)->run($UPDATE);
		is($admin->outcome(q{SELECT lockfence.acquire('job', 'a')}), 1, "another session's update ends the refusals");
	};
}

subtest 'it waits for readers, and holds none of them up' => sub {
	my $admin = old_database('busy', '1.1.0');
	my ($reader, $updater) = map { $server->session(dbname => 'busy') } 1, 2;

	for my $statement ((map { "TABLE lockfence.$_" } qw(locks health leases)), map { "LOCK lockfence.$_" } qw(fence_marks origin)) {
		$reader->run("BEGIN; $statement");
		$updater->start("BEGIN; $UPDATE; ROLLBACK");
		wait_until('the update waits', sub { $server->run('SELECT pg_blocking_pids($1)', $updater->pid) ne '{}' });
		is($reader->sqlstate('TABLE lockfence.metrics'), '00000', "after $statement, a transaction reads on");
		$reader->run('COMMIT');
		is($updater->sqlstate, '00000', 'and the update succeeds');
	}
};

subtest "the caller's lock_timeout" => sub {
	my $admin  = old_database('impatient', '1.1.0');
	my $reader = $server->session(dbname => 'impatient');

	$admin->run(q{SET lock_timeout = '300ms'});
	for my $statement ('TABLE lockfence.locks', 'LOCK lockfence.fence_marks') {
		$reader->run("BEGIN; $statement");
		is($admin->sqlstate($UPDATE), '55P03', "ends its wait behind $statement");
		$reader->run('COMMIT');
	}
};

subtest 'writers whose transactions always overlap' => sub {
	my $admin = old_database('written', '1.1.0');

	$admin->run(q{CREATE TABLE report (fence_token bigint); SELECT lockfence.protect('report')});
	my @writers = map { $server->session(dbname => 'written')->start(<<~"SQL") } 1 .. 4;
		DO \$\$ BEGIN
			WHILE to_regclass('lockfence.standby_memory') IS NULL LOOP
				INSERT INTO report VALUES (1);
				PERFORM pg_sleep(0.5 + $_ * 0.13);
				COMMIT;
			END LOOP;
		END \$\$
		SQL
	$admin->await('SELECT count(*) >= 4 FROM report');
	is($admin->sqlstate($UPDATE), '00000', 'do not starve the update');
	is($_->sqlstate, '00000', 'and get no error') for @writers;
};

subtest 'the time until the update is an outage' => sub {
	my $admin = old_database('waiting', '1.1.0');

	# As the old keeper left it before the restart.
	$admin->run(<<~'SQL');
		INSERT INTO lockfence.leases (epoch, ttl_us, last_ttl_us, token, acquired_at, expires_at, owner, released, durable, name, holder, grace_us)
		VALUES ('2020-01-01', 1e6, 1e6, 1, now(), now(), current_user::regrole, false, true, 'job', 'holder', 3600e6)
		SQL
	my $before = $admin->run('SELECT lockfence.lease_clock()');
	$admin->run($_) for $UPDATE, 'SELECT lockfence.ping()', 'SELECT lockfence.ping()';
	is($admin->run(<<~'SQL', $before), 't', 'the time to come back runs from the update');
		SELECT max(ends_at) >= $1::timestamptz + interval '20 s'
		FROM (SELECT expires_at FROM lockfence.grants UNION ALL SELECT ended_at FROM lockfence.history) AS known (ends_at)
		SQL
};

subtest 'a role that may create objects in the schema' => sub {
	my $admin = old_database('open');

	$admin->run('GRANT ALL ON SCHEMA lockfence TO app');
	$server->session(dbname => 'open', user => 'app')->run(<<~'SQL');
		CREATE FUNCTION lockfence.unnest(oid[]) RETURNS SETOF oid
		LANGUAGE plpgsql AS $$ BEGIN RAISE 'the wrong unnest'; END $$;
		CREATE AGGREGATE lockfence.array_agg(oid) (sfunc = oidlarger, stype = oid);
		SQL
	my $path = $admin->run('BEGIN; SHOW search_path');
	is($admin->outcome("$UPDATE; SHOW search_path"), $path, 'the update succeeds, and leaves the search_path alone');
	is($admin->outcome(<<~'SQL'), 0, "nothing of ours uses that role's functions");
		SELECT count(*) FROM pg_depend JOIN pg_proc ON refclassid = pg_proc.tableoid AND refobjid = pg_proc.oid
		WHERE proowner = 'app'::regrole
		SQL
};

subtest 'new functions are closed by default' => sub {
	my $admin = old_database('closed');
	my $app   = $server->session(dbname => 'closed', user => 'app');

	$admin->run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC; $UPDATE");
	is($app->sqlstate("TABLE lockfence.$_"), '00000', "a role reads $_") for qw(locks waiters fences health metrics);
	is($app->sqlstate(q{SELECT lockfence.enqueue('[]')}), '00000', 'and may call what its sibling is open for');
};

subtest 'a role that could read the counter is dropped afterwards' => sub {
	my $admin = old_database('dumped');

	$admin->run("CREATE ROLE backup; GRANT SELECT ON lockfence.tokens TO backup; $UPDATE");
	is($admin->run(q{SELECT has_sequence_privilege('backup', 'lockfence.tokens', 'SELECT')}), 't', 'it still can');
	$admin->run('DROP OWNED BY backup; DROP ROLE backup');
	my ($dump) = run_command([ 'pg_dump', $server->node->connstr('dumped') ]);
	like($dump, qr/CREATE EXTENSION/, 'there is a dump');
	unlike($dump, qr/^REVOKE/m, 'with no trace of the role');
};

my @NEW_VIEWS = qw(grants history metrics policies runs unfenced_writes);
my $NEWEST = 'attempts jobs enqueue withdraw expect_run fail finish';
my @NEW_CALLS = qw(acquire_all acquire_any acquire_once acquire_shared complete forget release_all renew_all
	try_acquire_all try_acquire_shared wait_for_all wait_for_shared);
my $CLOSE_OLD = <<~'SQL';
	REVOKE SELECT ON lockfence.locks, lockfence.waiters, lockfence.fences, lockfence.marks, lockfence.health, lockfence.stats FROM PUBLIC;
	GRANT SELECT ON lockfence.locks, lockfence.waiters, lockfence.fences, lockfence.marks, lockfence.health, lockfence.stats TO app;
	REVOKE EXECUTE ON FUNCTION lockfence.acquire, lockfence.try_acquire FROM PUBLIC;
	GRANT EXECUTE ON FUNCTION lockfence.acquire, lockfence.try_acquire TO app;
	SQL
my $CLOSE_FEW = 'REVOKE SELECT ON lockfence.locks FROM PUBLIC; REVOKE EXECUTE ON FUNCTION lockfence.try_acquire FROM PUBLIC';
my $TO_1_1    = q{ALTER EXTENSION lockfence UPDATE TO '1.1.0'};

# Which of the views and calls that came after 1.0.0 the role may use.
sub open_to {
	my ($database, $role) = @_;
	return $server->session(dbname => $database)->run(<<~'SQL', $role, '{' . join(q{,}, @NEW_VIEWS, @NEW_CALLS, split q{ }, $NEWEST) . '}');
		SELECT coalesce(string_agg(name, ' ' ORDER BY position), '')
		FROM unnest($2::text[]) WITH ORDINALITY AS object (name, position)
		WHERE coalesce(has_table_privilege($1, to_regclass('lockfence.' || name), 'SELECT'),
			has_function_privilege($1, to_regproc('lockfence.' || name), 'EXECUTE'))
		SQL
}

my %ways = (
	from_1_0      => [ '1.0.0', $CLOSE_OLD ],
	by_way_of_1_1 => [ '1.0.0', $CLOSE_OLD, $TO_1_1 ],
	from_1_1      => [ '1.1.0', $CLOSE_OLD ],
	generous      => [ '1.0.0', $CLOSE_OLD, 'ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO other' ],
);
for my $database (sort keys %ways) {
	subtest "closed views and calls, $database" => sub {
		my ($version, @steps) = @{ $ways{$database} };
		my $admin = old_database($database, $version);

		$admin->run($_) for @steps;
		like(attempt($server->node, $UPDATE, db => $database)->{err}, qr/WARNING.*closed.*grants, history/s, 'the update says what it closes');

		$server->run("CREATE DATABASE ${database}_restored");
		my ($dump) = run_command([ 'pg_dump', $server->node->connstr($database) ]);
		is(attempt($server->node, $dump, db => "${database}_restored")->{state}, '00000', 'a dump restores');
		is(open_to($database, 'other'), q{}, 'nothing new is open to a role that was shut out');
		is(open_to("${database}_restored", 'other'), q{}, 'nor in the dump');
		is(open_to($_, 'app'), "@NEW_VIEWS @NEW_CALLS $NEWEST", "all of it is open to the one that was let in: $_")
			for $database, "${database}_restored";
	};
}

subtest 'a few are closed' => sub {
	old_database('few')->run("$CLOSE_FEW; $UPDATE");
	is(open_to('few', 'other'), 'unfenced_writes', 'on 1.0.0, their siblings follow');

	my $admin = old_database('few_earlier');
	$admin->run($_) for $CLOSE_FEW, $TO_1_1, 'GRANT SELECT ON lockfence.runs TO other', $UPDATE;
	is(open_to('few_earlier', 'other'), 'runs unfenced_writes', "also after an earlier update, but for the administrator's own grant");

	$admin = old_database('few_chosen', '1.1.0');
	$admin->run($_) for $CLOSE_FEW, $UPDATE;
	is(open_to('few_chosen', 'other'), "@NEW_VIEWS @NEW_CALLS attempts jobs",
		'a choice that was made on 1.1.0 stands, and only what is new follows its sibling');

	$admin = old_database('no_runs', '1.1.0');
	$admin->run($_) for 'REVOKE SELECT ON lockfence.runs FROM PUBLIC; REVOKE EXECUTE ON FUNCTION lockfence.complete FROM PUBLIC',
		'GRANT SELECT ON lockfence.ended_grants, lockfence.completed_runs TO app',
		'ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app, other', $UPDATE;
	like(open_to('no_runs', 'other'), qr/wait_for_shared enqueue withdraw expect_run fail\z/, 'so do the attempts, the jobs and finish');
	is($admin->run(q{SELECT has_table_privilege('app', $1, 'SELECT'), has_table_privilege('other', $1, 'SELECT')}, "lockfence.$_"),
		't|f', "and the table $_") for qw(ended_attempts expected_jobs);
};

subtest 'nothing is closed' => sub {
	old_database('public');
	is(attempt($server->node, $UPDATE, db => 'public')->{err}, q{}, 'the update says nothing');
	is(open_to('public', 'other'), "@NEW_VIEWS @NEW_CALLS $NEWEST", 'and closes nothing');

	$server->session(dbname => 'public')->run(join q{}, doc_blocks($PAGE, 'sql', 'Rights'));
	is(open_to('public', 'other'), "@NEW_CALLS " . $NEWEST =~ s/attempts jobs //r, "the manual's statement closes every new view");
};

done_testing();
