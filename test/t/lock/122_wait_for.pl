# CALL wait_for holds no snapshot while it waits, and commits nothing of its caller's.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;
my $call   = q{CALL lockfence.wait_for('job', 'waiter', '1 hour')};

$server->run('CREATE TABLE work (id int)');

sub holds_snapshot {
	my ($pid) = @_;
	return $server->run('SELECT backend_xmin IS NOT NULL FROM pg_stat_activity WHERE pid = $1',
		$pid);
}

for my $isolation ('read committed', 'repeatable read', 'serializable') {
	subtest "by itself, with a default of $isolation" => sub {
		my $token  = $server->hold('job');
		my $waiter = $server->session;

		$waiter->run("SET default_transaction_isolation = '$isolation'");
		$server->run('INSERT INTO work SELECT generate_series(1, 1000)');
		$server->enqueue_with($waiter, $call);
		is(holds_snapshot($waiter->pid), 'f', 'backend_xmin is NULL');

		$server->run('SET statement_timeout = 30000; DELETE FROM work');
		is($server->outcome('CREATE INDEX CONCURRENTLY ON work (id)'),
			q{}, 'CREATE INDEX CONCURRENTLY finishes');
		$server->run('VACUUM work');
		is($server->run(q{SELECT pg_relation_size('work')}),
			0, 'vacuum removes rows deleted during the wait');

		$server->terminate($server->keeper);
		$server->await(
			q{SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'});
		$server->await_sleep($waiter, 'Extension');
		is(holds_snapshot($waiter->pid), 'f', 'restarting the keeper takes none');

		$server->release('job', $token);
		is($server->release('job', $waiter->finish), 't', 'it returns the token');
	};
}

subtest 'through the extended protocol, with parameters' => sub {
	my $token   = $server->hold('job');
	my $pgbench = $server->start_pgbench(
		<<~'SQL', qw(--protocol=prepared --transactions=2 --define=name=job));
		CALL lockfence.wait_for(:name, 'waiter', '1 hour') \gset
		SELECT 1 / lockfence.release(:name, :token)::int;
		SQL

	$server->await('SELECT count(*) = 1 FROM lockfence.waiters');
	is(holds_snapshot($server->run('SELECT pid FROM lockfence.waiters')),
		'f', 'backend_xmin is NULL');
	$server->release('job', $token);
	is($pgbench->(), q{}, 'it returns the token');
};

subtest 'in a pipeline' => sub {
	my $errors = $server->pgbench(<<~'SQL', qw(--protocol=extended --transactions=1));
		\startpipeline
		SELECT set_config('application_name', 'kept', true);
		CALL lockfence.wait_for('first', 'waiter', '1 hour');
		INSERT INTO work SELECT 1 / (current_setting('application_name') = 'kept')::int;
		CALL lockfence.wait_for('second', 'waiter', '1 hour');
		SELECT 'the end'::text::int;
		\endpipeline
		SQL

	like($errors, qr/"the end"/, 'the statements before it stay in their transaction');
	is($server->run('SELECT count(*) FROM work'), 0, 'and are rolled back with it');
};

my %callers = (
	'inside BEGIN'  => [ 'BEGIN; INSERT INTO work VALUES (1)', $call ],
	'in a DO block' => [
		q{DO $$ DECLARE token bigint; BEGIN
		      INSERT INTO work VALUES (1);
		      CALL lockfence.wait_for('job', 'waiter', '1 hour', token => token);
		      ROLLBACK;
		  END $$}
	],
	'in a procedure' => [
		q{CREATE PROCEDURE write_then_wait(token bigint = NULL) LANGUAGE plpgsql AS $$ BEGIN
		      INSERT INTO work VALUES (1);
		      CALL lockfence.wait_for('job', 'waiter', '1 hour', token => token);
		      ROLLBACK;
		  END $$},
		'CALL write_then_wait()'
	]
);

for my $where (sort keys %callers) {
	subtest $where => sub {
		my @statements = @{ $callers{$where} };
		my $waiting    = pop @statements;
		my $token      = $server->hold('job');
		my $waiter     = $server->session;

		$waiter->run($_) for @statements;
		$server->enqueue_with($waiter, $waiting);
		is($server->run('SELECT count(*) FROM work'), 0, 'waiting commits nothing');
		$server->release('job', $token);
		is($waiter->sqlstate, '00000', 'the call succeeds');
		$waiter->quit;
		$server->await_exit($waiter->pid);
		is($server->run('SELECT count(*) FROM work'), 0,        'the write is rolled back');
		is($server->holder('job'),                    'waiter', 'and the grant is not');
		$server->run(q{SELECT lockfence.force_release('job')});
	};
}

subtest 'a query that waits keeps its snapshot' => sub {
	my $token  = $server->hold('job');
	my $waiter = $server->session;

	$server->run('INSERT INTO work SELECT generate_series(1, 1000)');
	$server->enqueue_with($waiter,
		q{SELECT count(*) FROM work WHERE (SELECT lockfence.acquire('job', 'waiter', wait => '1 hour') > 0)}
	);
	$server->run($_) for 'DELETE FROM work', 'VACUUM (TRUNCATE off) work';
	$server->release('job', $token);
	is($waiter->finish, 1000, 'and so its rows');
};

done_testing();
