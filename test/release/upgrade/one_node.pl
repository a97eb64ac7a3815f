# One server goes from 1.0.0 to this version under load, through each state in docs/upgrading.md.
use strict;
use warnings;

use Lockfence::Calls   qw(acquire terminate_keeper);
use Lockfence::Release qw(install_release);
use Lockfence::Test    qw(attempt doc_block new_node session sql sqlstate);
use Lockfence::Upgrade qw(check_application store_application versions $VERSION_NOW);
use Lockfence::Workload;
use Test::More;

my $KEEPERS = q{SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'lockfence keeper' AND datname = 'app'};

install_release('1.0.0');
my $node   = new_node('main', extension => 0, conf => 'log_statement = none');
my $stored = store_application($node);
Lockfence::Workload::create_tables($node);
is(versions($node, 'app'), '1.0.0 1.0.0', 'it begins as 1.0.0');

sub in_app {
	my (@user) = @_;
	return session($node, db => 'app', map { (user => $_) } @user);
}

sub enqueue {
	my ($admin, $sql) = @_;
	my $waiter = in_app()->start($sql);

	$admin->await('SELECT count(*) = 1 FROM lockfence.waiters WHERE pid = $1', $waiter->pid);
	return $waiter;
}

subtest 'new files under a server that has used the old library' => sub {
	my $load     = Lockfence::Workload->start($node);
	my $old      = in_app();
	my $token    = acquire($old, 'old');
	my %attempts = (
		'a held lock' => q{SELECT lockfence.acquire('old', 'intruder')},
		'a free lock' => q{SELECT lockfence.try_acquire('free', 'intruder')},
		'a renewal'   => "SELECT lockfence.renew('old', $token)",
		'a guard'     => "SELECT lockfence.guard('old', $token)",
		'a view'      => 'TABLE lockfence.locks',
		'the update'  => 'ALTER EXTENSION lockfence UPDATE',
	);
	install_release('current');

	for my $what (sort keys %attempts) {
		my $result = attempt($node, $attempts{$what}, db => 'app');
		like("$result->{state} $result->{hint}", qr/^LF004 .*restart/i, "a new session is told to restart: $what");
	}
	is(sqlstate($node, 'CREATE TABLE unrelated (); DROP TABLE unrelated', db => 'app'), '00000', 'it can still change the schema');
	is($old->sqlstate('ALTER EXTENSION lockfence UPDATE'), '42883', 'an old session cannot run the update either');
	$load->stop('in a session that has the old library');
	is($old->run($KEEPERS), 1, 'there is one keeper');

	terminate_keeper($old);
	$old->run(q{SET lockfence.timeout = '2s'});
	is($old->outcome(q{SELECT lockfence.renew('old', $1)}, $token), 'ERROR LF004', 'no new keeper serves an old session');
	$node->restart;
	is(in_app()->outcome(q{SELECT lockfence.release('old', $1)}, $token), 't', 'the restart cures it, and the grant has lasted');
};

subtest 'the new library with the old catalog' => sub {
	is(versions($node, 'app'), "$VERSION_NOW 1.0.0", 'the catalog is as it was');
	like(sql($node, 'SELECT item, detail FROM lockfence.health WHERE NOT ok', db => 'app'),
		qr/^version[|].*ALTER EXTENSION/m, 'health asks for the update');

	my $load = Lockfence::Workload->start($node);
	is(sqlstate($node, 'BEGIN; ALTER EXTENSION lockfence UPDATE; ROLLBACK', db => 'app'), '00000', 'an update is rolled back');
	$load->stop('before or after that');
};

subtest 'the update' => sub {
	my ($admin, $holder, $reader, $guarded) = map { in_app() } 1 .. 4;
	my $load      = Lockfence::Workload->start($node);
	my $token     = acquire($holder, 'queue');
	my $ephemeral = $holder->run(q{SELECT lockfence.acquire('ephemeral', 'holder', '1 hour', ephemeral => true)});
	my $volatile  = $holder->run(q{SELECT lockfence.acquire('volatile', 'holder', '1 hour', durable => false)});
	my $first     = enqueue($admin, q{CALL lockfence.wait_for('queue', 'first', '1 hour')});
	my $second    = enqueue($admin, q{SELECT lockfence.acquire('queue', 'second', '1 hour', '1 hour')});
	my $watcher   = in_app()->start(q{SELECT holder FROM lockfence.watch('ephemeral', $1, '1 hour')}, $ephemeral);

	$guarded->run("BEGIN; SELECT lockfence.guard('volatile', $volatile)");
	$reader->run('BEGIN; SELECT FROM our_locks');
	my $update = in_app()->start(doc_block('docs/upgrading.md', 'sql', 'ALTER EXTENSION'));
	$admin->await('SELECT $1 = ANY (pg_blocking_pids($2))', $reader->pid, $update->pid);
	$load->await_progress;
	ok($update->busy, 'it waits for a transaction that has read the locks, and the workers go on');
	$reader->run('COMMIT');
	is($update->finish, q{}, 'then it succeeds') or diag $update->error;
	is(versions($node, 'app'), "$VERSION_NOW $VERSION_NOW", 'the catalog is new');
	is($admin->run(q{SELECT ok FROM lockfence.health WHERE item = 'version'}), 't', 'and health is content');
	$load->stop('during the update');

	is($guarded->outcome('COMMIT'), q{}, 'a transaction that was guarded before it commits');
	is($admin->outcome(q{SELECT lockfence.release('volatile', $1)}, $volatile), 't', 'a grant that is not durable has lasted');

	$admin->run(q{SELECT lockfence.release('queue', $1)}, $token);
	for my $waiter ($first, $second) {
		my $next = $waiter->finish;
		cmp_ok($next, '>', $token, 'the waiters have kept their places');
		$admin->run(q{SELECT lockfence.release('queue', $1)}, $token = $next);
	}

	ok($watcher->busy, 'a watch still waits');
	$holder->quit;
	is($watcher->finish, 'NULL', 'and sees an ephemeral grant end with its session');
};

subtest 'what 1.0.0 stored' => sub {
	sql($node, q{SELECT lockfence.unprotect('ledger')}, db => 'app');
	check_application($node, 'app', $stored);
};

subtest 'the old files put back under a server that has used the new library' => sub {
	my $new = in_app();
	my $token = acquire($new, 'new');

	sql($node, 'CREATE DATABASE not_updated');
	sql($node, q{CREATE EXTENSION lockfence VERSION '1.0.0'}, db => 'not_updated');
	install_release('1.0.0', parts => ['library']);
	like(attempt($node, q{SELECT lockfence.acquire('any', 'intruder')}, db => 'not_updated')->{message},
		qr/ShmemIndex entry size is wrong/, 'the old library does not attach');
	is($new->outcome(q{SELECT lockfence.release('new', $1)}, $token), 't', 'the new one goes on');
	install_release('current');
};

subtest 'removal' => sub {
	sql($node, 'DROP VIEW our_locks, our_waiters, our_fences, our_marks, our_health, our_stats, our_holders;'
			. 'DROP FUNCTION our_try; DROP TABLE our_log', db => 'app');
	is(sqlstate($node, 'DROP EXTENSION lockfence', db => 'app'), '2BP01', 'the extension stays while a table is protected');
	sql($node, doc_block('docs/upgrading.md', 'sql', 'DROP EXTENSION'), db => 'app');

	my $admin = in_app();
	is($admin->outcome(q{SELECT to_regnamespace('lockfence')}), 'NULL', 'nothing of it is left');
	is($admin->outcome('INSERT INTO whole VALUES (1)'), q{}, 'the tables stay, and take any write');
	$admin->await("SELECT ($KEEPERS) = 0");
	pass('the keeper exits');
};

done_testing();
