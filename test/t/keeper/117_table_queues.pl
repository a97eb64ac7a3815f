# A command that keeps the keeper from a table while it waits is cancelled, and lock calls go on.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $CANCELLED = 'ERROR 40P01';
my @TABLES    = qw(leases ended_grants ended_attempts lock_policies completed_runs origin standby_memory);
my $PARTITION = 'CREATE TABLE child PARTITION OF lockfence.%s DEFAULT';

my $server = Lockfence::Server->new;
$server->run(<<~'SQL');
	CREATE ROLE app LOGIN;
	GRANT USAGE ON SCHEMA lockfence TO app;
	GRANT CREATE ON SCHEMA public TO app;
	CREATE TABLE other (id int);
	CREATE TABLE stop ();
	GRANT SELECT ON stop TO app
	SQL

my $token  = $server->hold('bystander');
my $keeper = $server->keeper;
my ($reader, $admin) = map { $server->session } 1, 2;
my $app = $server->session(user => 'app');

sub renews { return $server->outcome(q{SELECT lockfence.renew('bystander', $1)}, $token); }

# Planning a query locks the table's indexes too.
sub read_everything {
	$reader->run(join '; ', 'BEGIN', map { "SELECT FROM lockfence.$_" } @TABLES, 'tokens');
	return;
}

# The keeper sleeps until the commands stand in their queues, in the order given.
sub line_up {
	my (@pairs) = @_;

	$server->freeze($keeper);
	while (my ($session, $command) = splice @pairs, 0, 2) {
		$server->await_sleep($session->start($command), 'Lock');
	}
	$server->thaw($keeper);
	return;
}

sub is_cancelled {
	my ($session, $command) = @_;

	$session->start($command);
	wait_until("$command waits or has ended",
		sub { !$session->busy || $server->run('SELECT pg_blocking_pids($1)', $session->pid) ne '{}' });
	is(renews() . q{ } . $session->finish, "t $CANCELLED", "a renewal goes on, and not $command");
	return;
}

subtest 'behind a reader' => sub {
	read_everything();
	is_cancelled($admin, $_)
		for 'VACUUM FULL', 'REINDEX SCHEMA lockfence',
		(map { "VACUUM FULL lockfence.$_" } @TABLES),
		'CLUSTER lockfence.ended_grants USING ended_grants_number',
		'TRUNCATE lockfence.ended_grants',
		'DO $$ BEGIN LOCK lockfence.leases; END $$',
		'DROP EXTENSION lockfence',
		'DO $$ BEGIN ALTER SEQUENCE lockfence.tokens CACHE 1; ALTER SEQUENCE lockfence.tokens SET UNLOGGED; END $$',
		map { ("REINDEX INDEX lockfence.$_", "ALTER INDEX lockfence.$_ SET TABLESPACE pg_default") }
		qw(leases_name ended_grants_token completed_runs_pkey);
	$reader->run('COMMIT');
	is($admin->outcome('VACUUM FULL lockfence.leases'), q{}, 'without the reader, the command works');
};

subtest 'a role with only USAGE' => sub {
	$app->run('CREATE TABLE parent (id int) PARTITION BY LIST (id)');
	read_everything();

	# This takes a writer's lock, and checks no rights.
	$reader->run('PREPARE never AS DELETE FROM lockfence.leases');
	is_cancelled($app, $_)
		for sprintf($PARTITION, 'leases'), sprintf($PARTITION, 'tokens'),
		'CREATE TABLE child (name text REFERENCES lockfence.leases (name))',
		'ALTER TABLE parent ATTACH PARTITION lockfence.leases DEFAULT',
		'ALTER TABLE parent DETACH PARTITION lockfence.leases',
		'CREATE TRIGGER t BEFORE UPDATE ON lockfence.leases EXECUTE FUNCTION suppress_redundant_updates_trigger()';
	$reader->run('COMMIT');

	# The domain's check runs while the rule is parsed, and so while its table is locked.
	my $rule = q{CREATE RULE r AS ON DELETE TO %s DO SELECT '{0}'::checked[]};
	$app->run('CREATE DOMAIN checked AS int CHECK (1 / VALUE = 1); CREATE TABLE own ()');
	is($app->outcome(sprintf $rule, 'lockfence.leases'), 'ERROR 42501', 'its code never runs with our table locked');
	is($app->outcome(sprintf $rule, 'own'),              'ERROR 22012', 'as it does with its own');

	my $dropper = $server->session(user => 'app');
	$dropper->run($_) for 'CREATE TABLE leases ()', 'BEGIN', 'DROP TABLE leases';
	$app->run('SET search_path = public, lockfence');
	$server->await_sleep($app->start(sprintf $rule, 'leases'), 'Lock');
	$dropper->run('COMMIT');
	is($app->finish, 'ERROR 42P01', 'nor when its own table of that name goes');
};

subtest 'a command that has a table, and waits for something else' => sub {
	$reader->run('BEGIN; LOCK other; SELECT pg_advisory_xact_lock(1)');
	is_cancelled($admin, 'DO $$ BEGIN LOCK lockfence.leases; PERFORM pg_advisory_xact_lock(1); END $$');
	is_cancelled($admin, 'CREATE RULE r AS ON DELETE TO lockfence.leases DO DELETE FROM other');
	$reader->run('COMMIT');
};

subtest 'who is told what' => sub {
	my ($stranger, $user) = map { $server->session } 1, 2;
	my $log_size = -s $server->node->logfile;

	$user->run('SELECT lockfence.ping()');
	read_everything();
	is_cancelled($_, 'VACUUM FULL lockfence.leases') for $stranger, $user;
	like($stranger->error, qr/See server log/,                'a session without the library is sent to the log');
	like($user->error,     qr/because it holds up lock calls/, 'any other is told why');

	my ($victim, $blocker) = map { $_->pid } $stranger, $reader;
	my $why = qr/process $victim, which kept lock calls from "leases"/;
	ok($server->node->wait_for_log(qr/$why\n.*AccessExclusiveLock.*behind process $blocker\./, $log_size),
		'the log names both sessions');
	$reader->run('COMMIT');

	$user->run('BEGIN; SELECT pg_advisory_xact_lock(1)');
	$stranger->run(q{SET deadlock_timeout = '1h'; BEGIN; SELECT pg_advisory_xact_lock(2)});
	$server->await_sleep($stranger->start('SELECT pg_advisory_xact_lock(1)'), 'Lock');
	$user->outcome('SELECT pg_advisory_xact_lock(2)');
	like($user->error, qr/deadlock detected/, 'a real deadlock keeps its message');
	$stranger->finish;
};

subtest 'the innocent are left alone' => sub {
	my ($guard, $viewer, $stranger) = map { $server->session } 1 .. 3;

	read_everything();
	$reader->run('LOCK other');
	line_up(
		$stranger => 'TRUNCATE other',
		$admin    => 'VACUUM FULL lockfence.leases',
		$viewer   => 'SELECT name FROM lockfence.locks',
		$guard    => "SELECT lockfence.guard('bystander', $token)");
	is($admin->finish,   $CANCELLED,  'the command is cancelled, with no lock call to prompt it');
	is($viewer->finish,  'bystander', 'a reader behind it goes on');
	is($guard->sqlstate, '00000',     'so does a guard');

	line_up(
		$admin => 'REINDEX TABLE lockfence.completed_runs',
		$guard => q{SELECT lockfence.forget('bystander', 'run')});
	is($admin->finish,   $CANCELLED, 'the same goes for the runs');
	is($guard->sqlstate, '00000',    'and a call that writes them');

	$admin->start('TRUNCATE other');
	is(renews(), 't', 'the bystander renews');
	$reader->run('COMMIT');
	is($stranger->sqlstate, '00000', 'a wait for another table lasts');
	is($admin->sqlstate,    '00000', "even that of the victim's next statement");
};

subtest 'a new keeper' => sub {
	read_everything();
	for my $table (qw(origin standby_memory)) {
		$server->terminate($server->keeper);
		$server->await_sleep($admin->start("VACUUM FULL lockfence.$table"), 'Lock');
		is(renews() . q{ } . $admin->finish, "t $CANCELLED", "gets past a queue for $table");
	}
	$reader->run('COMMIT');
	$keeper = $server->keeper;
};

# Twenty sessions repeat the commands without a pause, while the bystander makes its calls.
sub survives_loops {
	my ($what, $user, @commands) = @_;
	my @loops = map { $server->session(user => $user)->start(<<~"SQL") } map { $commands[ $_ % @commands ] } 1 .. 20;
		DO \$\$ BEGIN
			WHILE NOT EXISTS (TABLE stop) LOOP
				BEGIN $_; RAISE 'undo'; EXCEPTION WHEN OTHERS THEN END;
			END LOOP;
		END \$\$
		SQL

	$server->await(q{SELECT count(*) > 0 FROM pg_locks WHERE NOT granted});
	is(join(q{}, map { renews() } 1 .. 10), 't' x 10, "renewals go on beside $what");
	is($server->outcome(q{SELECT state FROM lockfence.acquire_once($1, 'run', 'x', wait => '1 min')}, $what),
		'granted', 'and so does acquire_once');
	$server->run('INSERT INTO stop DEFAULT VALUES');
	$_->finish for @loops;
	$server->run('DELETE FROM stop');
	return;
}

subtest 'commands that come again and again' => sub {
	my @commands = map { sprintf $PARTITION, $_ } @TABLES;

	survives_loops('commands that fail at once', 'app', $commands[0]);
	read_everything();
	survives_loops('queues for every table', 'app', @commands);
	survives_loops('REINDEX', $server->run('SELECT current_user'), 'REINDEX TABLE lockfence.leases');
	$reader->run('COMMIT');
};

subtest 'behind autovacuum' => sub {
	$server->run(<<~'SQL');
		ALTER TABLE lockfence.lock_policies SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
		ALTER TABLE lockfence.lock_policies SET (autovacuum_vacuum_threshold = 0, autovacuum_vacuum_scale_factor = 0);
		SELECT count(*) FROM generate_series(1, 5000) AS n, lockfence.set_policy(repeat('p', 200) || n, max_ttl => '1 hour');
		DELETE FROM lockfence.lock_policies
		SQL
	$server->configure('autovacuum = on', 'autovacuum_naptime = 1');
	$server->await(q{SELECT count(*) > 0 FROM pg_stat_progress_vacuum WHERE relid = 'lockfence.lock_policies'::regclass});
	my $log_size = -s $server->node->logfile;

	$admin->outcome('VACUUM FULL lockfence.lock_policies');
	ok($server->node->wait_for_log(qr/canceling autovacuum task/, $log_size), 'it gives way to a command');
};

is($server->keeper,                       $keeper, 'the keeper has lived through it');
is($server->is_held('bystander', $token), 't',     'and the bystander has kept its lock');

done_testing();
