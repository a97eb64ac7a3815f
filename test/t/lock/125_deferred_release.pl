# A release in a transaction that has written takes effect at its end.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new('max_prepared_transactions = 2');

$server->run(
	q{CREATE TABLE work (token bigint);
	  CREATE TABLE slow_commit (id int);
	  CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
	  AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
	  CREATE CONSTRAINT TRIGGER pause AFTER INSERT ON slow_commit INITIALLY DEFERRED
	  FOR EACH ROW EXECUTE FUNCTION pause();
	  CREATE TABLE failed_commit (id int UNIQUE INITIALLY DEFERRED);

	  -- Counts the last holder's rows at the first moment it could.
	  CREATE FUNCTION take_over(last bigint) RETURNS bigint LANGUAGE plpgsql AS $$
	  DECLARE
	      mine bigint := lockfence.acquire('job', 'next', '1 hour', '1 hour');
	      seen bigint := (SELECT count(*) FROM work WHERE token = last);
	  BEGIN
	      PERFORM lockfence.release('job', mine);
	      RETURN seen;
	  END $$}
);

# Returns a session that has written and released, its token, and the next holder.
sub write_and_release {
	my (%keywords) = @_;
	my $token      = $server->hold('job');
	my $next       = $server->enqueue_with($server->session, 'SELECT take_over($1)', $token);
	my $writer     = $server->session(%keywords);

	$writer->run("BEGIN; INSERT INTO work VALUES ($token); SAVEPOINT released");
	$writer->run(q{SELECT lockfence.release('job', $1)}, $token);
	return ($writer, $token, $next);
}

# How the transaction ends, and how many of its rows the next holder sees.
my %endings = (
	'COMMIT'              => [ 1, sub { shift->run('COMMIT'); } ],
	'COMMIT AND CHAIN'    => [ 1, sub { shift->run('COMMIT AND CHAIN'); } ],
	'ROLLBACK'            => [ 0, sub { shift->run('ROLLBACK'); } ],
	'a COMMIT that fails' =>
		[ 0, sub { shift->outcome('INSERT INTO failed_commit VALUES (1), (1); COMMIT'); } ],
	'a dead client'                     => [ 0, sub { shift->hang_up; } ],
	'pg_terminate_backend'              => [ 0, sub { $server->terminate(shift->pid); } ],
	'COMMIT with the keeper terminated' =>
		[ 1, sub { $server->terminate($server->keeper); shift->run('COMMIT'); } ]
);

for my $ending (sort keys %endings) {
	subtest $ending => sub {
		my ($rows, $end) = @{ $endings{$ending} };
		my ($writer, $token, $next) = write_and_release();

		is($server->is_held('job', $token), 't', 'the grant stands until then');
		$end->($writer);
		is($next->finish, $rows, "the next holder sees $rows row(s)");
	};
}

subtest 'savepoints' => sub {
	my ($writer, $token, $next) = write_and_release();

	$writer->outcome('SELECT 1 / 0');
	is($server->is_held('job', $token), 't', 'an error in one releases nothing');
	$writer->run('ROLLBACK TO released; RELEASE released');
	is($server->is_held('job', $token), 't', 'nor does its end');
	$writer->run('COMMIT');
	is($next->finish, 1, 'the release was not rolled back with it');
};

subtest 'a slow COMMIT' => sub {
	my ($writer, $token, $next) = write_and_release();

	$server->run('SELECT pg_advisory_lock(1)');
	$writer->start('INSERT INTO slow_commit VALUES (1); COMMIT');
	$server->await_sleep($writer, 'Lock');
	is($server->is_held('job', $token), 't', 'keeps the lock through deferred triggers');
	$server->run('SELECT pg_advisory_unlock(1)');
	$writer->finish;
	is($next->finish, 1, 'and the next holder sees the write');
};

subtest 'PREPARE TRANSACTION' => sub {
	my ($writer, $token, $next) = write_and_release();

	is($writer->outcome(q{PREPARE TRANSACTION 'released'}), 'ERROR 0A000', 'is refused');
	is($next->finish, 0, 'which aborts the transaction, and so releases');

	$writer->run('BEGIN; INSERT INTO work VALUES (0)');
	$token = $writer->run(q{SELECT lockfence.acquire('job', 'writer', '1 hour')});
	$writer->run(q{SELECT lockfence.release('job', $1)}, $token + 1);
	is($writer->outcome(q{PREPARE TRANSACTION 'acquired'}),
		q{}, 'is allowed with no release pending');
	$server->run(q{ROLLBACK PREPARED 'acquired'});
	is($server->release('job', $token), 't', 'and its grant is not rolled back');
};

subtest 'a lock that has moved on in the meantime' => sub {
	my ($writer, $token, $next) = write_and_release();

	$server->run(q{SELECT lockfence.force_release('job')});
	$next->finish;
	my $successor = $server->hold('job');
	is($writer->outcome('COMMIT'),          q{}, 'does not fail the commit');
	is($server->release('job', $successor), 't', 'and stays with its new holder');
};

subtest 'a keeper that does not answer' => sub {
	my ($writer, $token, $next) = write_and_release();
	my $keeper = $server->keeper;

	$writer->run('SET lockfence.timeout = 200; SET client_min_messages = error');
	$server->freeze($keeper);
	is($writer->outcome('COMMIT'), q{}, 'neither fails nor stalls the commit');
	$server->thaw($keeper);
	is($next->finish, 1, 'and releases when it is back');
};

subtest 'a release that is repeated' => sub {
	my ($token, $writer) = ($server->hold('repeated'), $server->session);
	my $repeat = q{SELECT count(lockfence.release('repeated', $1)) FROM generate_series(1, $2)};

	$writer->run('BEGIN; INSERT INTO work VALUES (0)');
	$writer->run(q{SELECT lockfence.release('repeated', $1, '1 hour')}, $token);
	$writer->run($repeat, $token, 10);
	my $before = $server->shared_kilobytes($writer->pid);
	$writer->run($repeat, $token, 3000);
	cmp_ok($server->shared_kilobytes($writer->pid) - $before,
		'<', 1500, 'uses no more shared memory');
	$writer->run('COMMIT');
	is($server->run(q{SELECT lockfence.try_acquire('repeated', 'b')}),
		'NULL', "keeps the first call's min_hold");
};

subtest 'read, write and release in one transaction' => sub {
	$server->run('CREATE TABLE counter AS SELECT 0 AS n');
	is($server->pgbench(<<~'SQL', '--client=6', '--transactions=50'), q{}, 'six clients count');
		SELECT lockfence.acquire('counter', 'client', '1 hour', '1 hour') AS token \gset
		BEGIN;
		SELECT n FROM counter \gset
		UPDATE counter SET n = :n + 1;
		SELECT lockfence.release('counter', :token);
		\sleep 200 us
		COMMIT;
		SQL
	is($server->run('SELECT n FROM counter'), 300, 'and lose no update');
};

subtest 'a request id does not bring back a grant that the session has released' => sub {
	my $session = $server->session;
	my %calls   = (
		reused_shared => q{SELECT lockfence.acquire_shared('reused_shared', 'x', '1 hour', request_id => 'id')},
		reused_any    =>
		  q{SELECT token FROM lockfence.acquire_any('{reused_any,spare}', 'x', 1, '1 hour', request_id => 'id')},
	);

	for my $name (sort keys %calls) {
		my $token = $session->run($calls{$name});

		$session->run("BEGIN; SELECT txid_current(); SELECT lockfence.release('$name', $token)");
		cmp_ok($session->run($calls{$name}), '>', $token, "$name, before the commit");
		$session->run('COMMIT');
	}

	# The commit gives up waiting for the keeper, and the next call must not overtake its backlog.
	my $names = q{ARRAY(SELECT 'many-' || generate_series(1, 5000))};
	my $last  = q{SELECT lockfence.acquire('many-5000', 'x', '1 hour', request_id => 'id')};
	my $token = $session->run("SELECT lockfence.acquire_all($names, 'x', '1 hour', request_id => 'id')");
	my $keeper = $server->keeper;

	$session->run("BEGIN; SELECT txid_current(); SELECT lockfence.release_all($names, '{$token}')");
	$server->freeze($keeper);
	$session->run('COMMIT');
	$session->start($last);
	$server->await_sleep($session, 'Extension');
	$server->thaw($keeper);
	cmp_ok($session->finish, '>', $token, 'after a commit with very many releases');
};

subtest 'one transaction takes and releases a shared lock many times' => sub {
	my $session = $server->session;
	my $take    = q{lockfence.acquire_shared('again', 'x', '1 hour', request_id => i::text)};
	my $reads   = q{SELECT idx_tup_fetch FROM pg_stat_xact_all_tables WHERE relid = 'lockfence.leases'::regclass};

	$session->run('BEGIN; INSERT INTO work VALUES (0)');
	$session->run("SELECT count(lockfence.release('again', $take)) FROM generate_series(1, 300) AS i");
	cmp_ok($session->run($reads), '<', 300 * 20, 'each call reads a few rows');
	my $newest = $session->run(q{SELECT max(token) FROM lockfence.grants WHERE name = 'again'});
	cmp_ok($session->run("SELECT $take FROM (VALUES ($_)) AS v (i)"), '>', $newest, "request $_ is no retry") for 1, 300;
	$session->run('COMMIT');
	$server->await(q{SELECT count(*) = 2 FROM lockfence.grants WHERE name = 'again'});
};

subtest 'a retry does not overtake an original that waits behind its backlog' => sub {
	my ($original, $retry) = map { $server->session } 1 .. 2;
	my $names  = q{ARRAY(SELECT 'backlog-' || generate_series(1, 500))};
	my $call   = q{SELECT lockfence.acquire('retried', 'x', '1 hour', request_id => 'id', ephemeral => true)};
	my $token  = $original->run("SELECT lockfence.acquire_all($names, 'x', '1 hour')");
	my $marker = $original->run(q{SELECT lockfence.acquire('marker', 'x', '1 hour', ephemeral => true)});
	my $keeper = $server->keeper;

	$original->run("BEGIN; SELECT txid_current(); SELECT lockfence.release_all($names, '{$token}')");
	$server->freeze($keeper);
	$original->run('COMMIT');
	$server->await_sleep($_->start($call), 'Extension') for $original, $retry;
	$server->thaw($keeper);
	$token = $retry->finish;
	is($original->finish, $token, 'both get one grant');

	$original->quit;
	$server->await(q{SELECT NOT lockfence.is_held('marker', $1)}, $marker);
	is($server->is_held('retried', $token), 't', q{which outlasts the original's session});
};

subtest 'the next holder sees a function that the last one replaced' => sub {
	my $rate  = q{CREATE OR REPLACE FUNCTION rate() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN ''%s''; END'};
	my $token = $server->hold('rates');
	my $next  = $server->session;

	$server->run(sprintf $rate, 'old');
	$next->run('SELECT rate()');
	$server->enqueue_with($next, q{SELECT rate() FROM lockfence.acquire('rates', 'next', wait => '1 hour')});
	$server->run('BEGIN; ' . sprintf($rate, 'new') . "; SELECT lockfence.release('rates', $token); COMMIT");
	is($next->finish, 'new', 'even in the statement that waited');
};

done_testing();
