# The keeper starts when it is needed, and gets in nobody's way.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;
my $take   = q{SELECT lockfence.acquire('job', 'a', '1 hour')};

subtest 'thirty simultaneous first calls' => sub {
	my @callers = map { $server->session } 1 .. 30;

	$server->run('SELECT pg_advisory_lock(1)');
	$_->start(
		q{SELECT lockfence.acquire(pg_backend_pid()::text, 'a', '1 hour')
		  FROM pg_advisory_xact_lock_shared(1)}
	) for @callers;
	$server->await('SELECT count(*) = 30 FROM pg_locks WHERE NOT granted');
	$server->run('SELECT pg_advisory_unlock(1)');

	is_deeply([ sort { $a <=> $b } map { $_->finish } @callers ], [ 1 .. 30 ], 'all succeed');
	like($server->keeper, qr/\A\d+\z/, 'with one keeper');
};

subtest 'a terminated keeper' => sub {
	my $token = $server->run($take);
	my $quick = $server->run(q{SELECT lockfence.acquire('quick', 'a', '1 hour', durable => false)});

	$server->terminate($server->keeper);
	is($server->is_held('job',   $token), 't', 'comes back on the next call');
	is($server->is_held('quick', $quick), 't', 'with every grant');
	is($server->outcome($take), 'ERROR 55P03', 'and keeps others out');
	cmp_ok($server->hold('later'), '>', $quick, 'its tokens go on rising');

	my ($keeper, $caller) = ($server->keeper, $server->session);
	$server->freeze($keeper);
	$server->await_sleep($caller->start(q{SELECT lockfence.is_held('job', $1)}, $token),
		'Extension');
	$server->run('SELECT pg_cancel_backend($1)', $keeper);
	$server->thaw($keeper);
	is($caller->finish, 't', 'a cancel does no harm either');
	$server->release('job', $token);
};

subtest 'a keeper that is terminated again and again under load' => sub {
	$server->run('CREATE TABLE turns (turn serial, token bigint); CREATE TABLE finish ()');
	my $pgbench = $server->start_pgbench(<<~'SQL', '--client=6', '--transactions=1000000');
		SELECT lockfence.acquire('hot', 'client', '1 hour', '1 hour', durable => random() < 0.5) AS token \gset
		INSERT INTO turns (token) VALUES (:token);
		SELECT 1 / lockfence.renew('hot', :token)::int, 1 / lockfence.release('hot', :token)::int;
		SELECT ('the end' || count(*))::int FROM finish HAVING count(*) > 0;
		SQL

	for (1 .. 25) {
		my $turns = $server->run('SELECT count(*) FROM turns');
		$server->await('SELECT count(*) > $1 + 5 FROM turns', $turns);
		$server->terminate($server->keeper);
	}
	$server->run('INSERT INTO finish DEFAULT VALUES');
	is(scalar(() = $pgbench->() =~ /"the end1"/g), 6, 'fails no call, and repeats none');
	is(
		$server->run(
			'SELECT array_agg(token ORDER BY turn) = array_agg(DISTINCT token) FROM turns'),
		't',
		'tokens stay in order'
	);
};

subtest 'an idle keeper' => sub {
	$server->await_sweep;
	$server->await(
		q{SELECT wait_event_type = 'Extension' AND backend_xmin IS NULL AND backend_xid IS NULL
		  FROM pg_stat_activity WHERE pid = $1}, $server->keeper
	);

	my $commits = 'SELECT commits, pg_snapshot_xmax(pg_current_snapshot()) FROM lockfence.stats';
	my $before  = $server->run($commits);
	$server->run('SELECT pg_sleep(1.2)');
	is($server->run($commits), $before, 'holds no snapshot and commits nothing');
};

subtest 'commands that need the database to themselves' => sub {
	my $token   = $server->new_database('first')->run($take);
	my $held_in = sub {
		my ($database) = @_;
		return $server->session(dbname => $database)
			->run(q{SELECT lockfence.is_held('job', $1)}, $token);
	};

	isnt($server->keeper('first'), q{}, 'the keeper outlasts its caller');
	is($server->outcome('ALTER DATABASE first RENAME TO second'), q{}, 'RENAME');
	is($held_in->('second'),                                      't', 'keeps the locks');

	is($server->outcome('CREATE DATABASE copy TEMPLATE second'),
		q{}, 'CREATE DATABASE ... TEMPLATE');
	is($held_in->('copy'),   't', 'copies them');
	is($held_in->('second'), 't', 'and leaves the original');

	is($server->outcome('DROP DATABASE second'), q{}, 'DROP DATABASE');

	my $waiter = $server->session(dbname => 'copy')
		->start(q{SELECT lockfence.acquire('job', 'b', wait => '1 hour')});
	$server->session(dbname => 'copy')->await('SELECT count(*) = 1 FROM lockfence.waiters');
	is($server->outcome('DROP DATABASE copy (FORCE)'), q{}, 'DROP DATABASE (FORCE) under a waiter');
	like($waiter->finish . $waiter->error, qr/^ERROR (?:08000.*administrator command|LF004)/, 'which gets no token');
};

subtest 'DROP EXTENSION' => sub {
	my $session = $server->new_database('dropped');
	my @waiting = map { $server->session(dbname => 'dropped') } 1 .. 3;
	my $token   = $session->run($take);

	$waiting[0]->start(q{SELECT lockfence.acquire('job', 'b', wait => '1 hour')});
	$waiting[1]->start(q{CALL lockfence.wait_for('job', 'c')});
	$waiting[2]->start(q{SELECT lockfence.watch('job', $1, '1 hour')}, $token);
	$session->await('SELECT count(*) = 2 FROM lockfence.waiters');
	$server->await_sleep($waiting[2], 'Extension');

	$session->run('BEGIN; DROP EXTENSION lockfence; ROLLBACK');
	is($session->outcome($take), 'ERROR 55P03', 'rolled back, changes nothing');

	is($session->outcome('DROP EXTENSION lockfence'), q{}, 'goes through');
	is($_->finish, 'ERROR LF004',                          'and ends a wait') for @waiting;

	$session->run('CREATE EXTENSION lockfence');
	is($waiting[0]->outcome($take), 1, 'a new extension starts afresh');

	$session->run('DROP EXTENSION lockfence; CREATE EXTENSION lockfence');
	is($waiting[0]->outcome($take), 1, 'also under a keeper that saw no gap');
};

subtest 'a call before CREATE EXTENSION has committed' => sub {
	$server->run('CREATE DATABASE uncommitted');
	my $session = $server->session(
		dbname  => 'uncommitted',
		options => '-c lockfence.timeout=1s'
	);

	$session->run('BEGIN; CREATE EXTENSION lockfence; SAVEPOINT created');
	is($session->outcome($take), 'ERROR LF004', 'fails, and does not hang');
	$session->run('ROLLBACK TO created; COMMIT');
	is($server->session(dbname => 'uncommitted')->outcome($take), 1, 'and works afterwards');
};

subtest 'settings of the database and of roles' => sub {
	my $session  = $server->new_database('hostile');
	my @settings = (
		'default_transaction_read_only = on',
		'default_transaction_isolation = serializable',
		'default_transaction_deferrable = on',
		'statement_timeout = 1',
		'lock_timeout = 1',
		'idle_in_transaction_session_timeout = 1',
		'idle_session_timeout = 1',
		'search_path = traps, pg_catalog',
		'role = visitor',
		'row_security = off',
		'exit_on_error = on'
	);
	push @settings, 'transaction_timeout = 1'
		if $server->node->pg_version >= 17;

	$session->run(
		q{CREATE ROLE visitor; CREATE SCHEMA traps;
		  CREATE TABLE traps.leases (LIKE lockfence.leases); CREATE SEQUENCE traps.tokens START 500;
		  CREATE FUNCTION traps.never(text, text) RETURNS boolean RETURN false;
		  CREATE OPERATOR traps.= (LEFTARG = text, RIGHTARG = text, FUNCTION = traps.never)}
	);
	for my $target ('DATABASE hostile', 'ROLE CURRENT_USER IN DATABASE hostile') {
		$server->run("ALTER $target SET $_") for @settings;
	}

	is($session->outcome($take), 1, 'do not stop a grant');
	my $keeper = $server->keeper('hostile');
	is($session->outcome($take), 'ERROR 55P03', 'or a refusal');
	is(
		$session->outcome(
			q{SELECT count(lockfence.release(n::text, lockfence.acquire(n::text, 'a')))
			  FROM generate_series(1, 200) AS n}
		),
		200,
		'or many grants'
	);
	$session->await('SELECT count(*) = 1 FROM lockfence.leases');
	is($server->keeper('hostile'), $keeper, 'or end the keeper as it sweeps');
};

subtest 'the role that happens to start it' => sub {
	my $admin = $server->new_database('started');
	$admin->run(
		'CREATE ROLE starter LOGIN CONNECTION LIMIT 1; GRANT USAGE ON SCHEMA lockfence TO starter');
	my $starter = $server->session(dbname => 'started', user => 'starter');
	$server->run('ALTER DATABASE started ALLOW_CONNECTIONS false');

	is($starter->outcome($take), 1, 'needs no rights and no spare connection');
	is($starter->outcome('SELECT pg_terminate_backend($1)', $server->keeper('started')),
		'ERROR 42501', 'cannot terminate it');
	$starter->quit;
	$admin->run('DROP OWNED BY starter; DROP ROLE starter');
	is($admin->outcome(q{SELECT lockfence.release('job', 1)}), 't', 'and may be dropped');
};

subtest 'a database in another encoding' => sub {
	$server->new_database('latin', 'TEMPLATE template0 ENCODING LATIN1 LOCALE "C"');
	my $session  = $server->session(dbname => 'latin', client_encoding => 'UTF8');
	my $accented = q{SELECT lockfence.acquire(repeat(chr(233), 512), chr(252), '1 hour')};

	is($session->outcome($accented), 1,             'counts its own bytes');
	is($session->outcome($accented), 'ERROR 55P03', 'refuses');
	like($session->error, qr/"\xc3\xbc" holds it/, "in the client's encoding");
};

subtest 'a schema that an ordinary role owns' => sub {
	$server->run('CREATE DATABASE squatted');
	my $session = $server->session(dbname => 'squatted');
	my $install = 'CREATE EXTENSION lockfence';

	$session->run('CREATE ROLE squatter; CREATE SCHEMA lockfence AUTHORIZATION squatter');
	is($session->outcome($install), 'ERROR 42501', 'is refused by the install');
	$session->run('ALTER SCHEMA lockfence OWNER TO CURRENT_USER');
	for my $grantee (qw(squatter PUBLIC)) {
		$session->run("GRANT CREATE ON SCHEMA lockfence TO $grantee");
		is($session->outcome($install), 'ERROR 42501', "so is one in which $grantee can create");
		$session->run("REVOKE CREATE ON SCHEMA lockfence FROM $grantee");
	}
	is($session->outcome($install), q{}, "a superuser's is accepted");
};

subtest 'default privileges' => sub {
	$server->run('CREATE DATABASE generous');
	my $session = $server->session(dbname => 'generous');

	$session->run('CREATE ROLE favourite');
	$session->run("ALTER DEFAULT PRIVILEGES GRANT ALL ON $_ TO favourite")
		for qw(TABLES SEQUENCES FUNCTIONS);
	$session->run(
		'CREATE EXTENSION lockfence; GRANT USAGE ON SCHEMA lockfence TO favourite; SET ROLE favourite'
	);
	is($session->outcome($_), 'ERROR 42501', "do not allow $_")
		for 'DELETE FROM lockfence.leases', 'SELECT FROM lockfence.leases FOR UPDATE',
		q{SELECT setval('lockfence.tokens', 1)}, q{SELECT lockfence.force_release('job')},
		'SELECT lockfence.advance_tokens(0)';
	is($session->outcome($take), 1, 'and locks work as usual');
};

subtest 'shutdown' => sub {
	my $token    = $server->run($take);
	my $waiter   = $server->enqueue('job', 'b');
	my $log_size = -s $server->node->logfile;

	$server->restart('fast');
	like($waiter->finish . $waiter->error, qr/^ERROR 08000.*administrator command/, 'a fast one ends a wait');
	is($server->is_held('job', $token), 't', 'and keeps the locks');

	$waiter->quit;
	$server->restart('smart');
	ok(!$server->node->log_contains(qr/terminated by signal|not properly shut down/, $log_size),
		'it is clean, and so is a smart one');
};

done_testing();
