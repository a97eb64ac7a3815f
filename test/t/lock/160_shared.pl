# Readers and writers in one queue, and what a reader's guard means.

use strict;
use warnings FATAL => 'all';

use Lockfence::Processes qw(stop_process);
use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $server = Lockfence::Server->new('lockfence.evict_after = 100ms');

sub read_lock {
	my ($name, $most) = @_;
	return $server->run(q{SELECT lockfence.acquire_shared($1, 'reader', '1 hour', max_holders => $2)},
		$name, $most);
}

sub enqueue_reader {
	my ($name, $holder, $most) = @_;
	return $server->enqueue_with($server->session,
		q{SELECT lockfence.acquire_shared($1, $2, '1 hour', '1 hour', max_holders => $3)},
		$name, $holder, $most);
}

sub guarded {
	my ($name, $token) = @_;
	my $session = $server->session;

	$session->run("BEGIN; SELECT lockfence.guard('$name', $token)");
	return $session;
}

subtest 'one queue, in the order of arrival' => sub {
	my $first   = read_lock('doc');
	my $writer  = $server->enqueue('doc', 'w1');
	my @readers = map { enqueue_reader('doc', "r$_") } 1 .. 3;
	my $quitter = $server->enqueue('doc', 'w2');
	my $final   = enqueue_reader('doc', 'r4');

	is($server->run(q{SELECT lockfence.try_acquire_shared('doc', 'late')}),
		'NULL', 'a waiting writer keeps later readers out');
	$server->release('doc', $first);
	$server->release('doc', $writer->finish);
	$_->finish for @readers;
	is(
		$server->run(
			q{SELECT count(*), count(DISTINCT xmin::text) FROM lockfence.leases WHERE name = 'doc' AND NOT released}),
		'3|1',
		'the readers next in line come in together, in one commit');
	is($server->queue('doc'), 'w2 r4', 'but not those behind the next writer');

	$server->run('SELECT pg_cancel_backend($1)', $quitter->pid);
	like($final->finish, qr/^\d+$/, 'who come in when it gives up');
};

subtest 'each lease is its own' => sub {
	my $lasting = read_lock('pool', 2);

	$server->run(q{SELECT lockfence.acquire_shared('pool', 'dies', '1 second')});
	my $next = $server->session->start(
		q{SELECT lockfence.acquire_shared('pool', 'next', '1 hour', '1 hour', ephemeral => true)});
	wait_until('the dead reader has lost its place',
		sub { $server->run(q{SELECT lockfence.renew('pool', $1)}, $lasting); !$next->busy });
	is(
		$server->run(q{SELECT holder, reason, ended_at - acquired_at FROM lockfence.history WHERE name = 'pool'}),
		'dies|expired|00:00:01',
		'a dead reader frees its place on time while another renews');

	$next->finish;
	$next->quit;
	$server->await(q{SELECT count(*) = 1 FROM lockfence.grants WHERE name = 'pool'});
	is($server->is_held('pool', $lasting), 't', q{and a session's end takes only its own grant});
};

subtest 'a crash keeps every grant, and the limit' => sub {
	my @tokens = map { read_lock('kept', 3) } 1 .. 3;

	$server->crash;
	is($server->is_held('kept', $_), 't', 'a reader holds on') for @tokens;
	is($server->run(q{SELECT lockfence.try_acquire_shared('kept', 'x')}), 'NULL', 'there is no room');
};

subtest 'guards' => sub {
	my %token = map { $_ => read_lock('guarded') } qw(live gone);
	my %open  = map { $_ => guarded('guarded', $token{$_}) } keys %token;

	$server->release('guarded', $token{gone});
	my $fellow = read_lock('guarded');

	# An eviction that is due later shows that the keeper has had its chance.
	my $permit = read_lock('single', 1);
	my $ousted = guarded('single', $permit);
	$server->release('single', $permit);
	read_lock('single');
	$server->await_exit($ousted->pid);
	pass('a stale transaction is evicted once its place in a semaphore is taken');

	is($open{gone}->outcome('SELECT 1'), 1,       'a fellow reader evicts nobody');
	is($open{live}->sqlstate('COMMIT'),  '00000', 'a reader commits beside new ones');
	$server->release('guarded', $_) for $token{live}, $fellow;
	$server->hold('guarded');
	$server->await_exit($open{gone}->pid);
	pass('a writer evicts');
};

# An uncommitted duplicate in a unique index stops the keeper between its decision and its commit.
subtest 'a grant that is being given away guards no commit' => sub {
	my ($round, $outcome) = (0);

	$server->run('CREATE UNIQUE INDEX one_request ON lockfence.leases (request_id)');
	until (defined $outcome) {
		my $name   = 'handed over ' . ++$round;
		my $permit = read_lock($name, 1);
		my $next   = $server->enqueue_with($server->session,
			q{SELECT lockfence.acquire_shared($1, 'next', '1 hour', '1 hour', request_id => $1)}, $name);
		my $keeper = $server->keeper;
		my $locker = $server->session;
		my $state  = q{SELECT wait_event_type = 'Lock' FROM pg_stat_activity WHERE pid = $1};

		$locker->run(<<~"SQL");
			BEGIN;
			INSERT INTO lockfence.leases
			VALUES (now(), 1, 1, NULL, 1, now(), now(), current_user::regrole, true, true, 'other', 'x', '$name')
			SQL
		my $release = $server->session->start('SELECT lockfence.release($1, $2)', $name, $permit);
		wait_until('the keeper is at the row', sub { $server->run($state, $keeper) eq 't' || !$release->busy });
		next if !$release->busy;
		stop_process($keeper);
		$outcome = guarded($name, $permit)->sqlstate('COMMIT') if $server->run($state, $keeper) eq 't';
		kill 'CONT', $keeper;
	}
	is($outcome, 'LF001', 'though the table still shows it as live');
	$server->run('DROP INDEX lockfence.one_request');
};

subtest 'the keeper does not wait for a locked row' => sub {
	my ($token, $locker) = (read_lock('locked row'), $server->session);

	$locker->run(q{BEGIN; SELECT FROM lockfence.leases WHERE name = 'locked row' FOR UPDATE});
	is($server->outcome(q{SELECT lockfence.renew('locked row', $1)}, $token), 'ERROR LF004', 'the renewal fails');
	like(PostgreSQL::Test::Utils::slurp_file($server->node->logfile), qr/is locked by another transaction/, 'and the log says why');
	$locker->run('ROLLBACK');
	is($server->run(q{SELECT lockfence.renew('locked row', $1)}, $token), 't', 'the grant has lasted');
};

# Returns the SQLSTATE of a guard, and whether it has read only a few of the lock table's rows.
sub cost_of_guard {
	my ($token) = @_;
	my $session = $server->session;

	$session->run('BEGIN; SAVEPOINT guard');
	my $state = $session->sqlstate("SELECT lockfence.guard('crowd', $token)");
	my $rows  = $session->run(<<~'SQL');
		ROLLBACK TO guard;
		SELECT idx_tup_fetch + seq_tup_read FROM pg_stat_xact_all_tables WHERE relid = 'lockfence.leases'::regclass
		SQL
	$session->run('ROLLBACK');
	return "$state " . ($rows < 20 ? 'few' : 'many');
}

subtest 'a guard on a lock with many holders' => sub {
	my @tokens = split /,/, $server->run(
		q{SELECT string_agg(lockfence.acquire_shared('crowd', 'x', '1 hour')::text, ',') FROM generate_series(1, 1002)});
	my $stale = pop @tokens;

	$server->release('crowd', $stale);
	is(cost_of_guard($_),     '00000 few', 'reads few rows') for @tokens[ 0, 500, -1 ];
	is(cost_of_guard($stale), 'LF001 few', 'also with a stale token');
	is(cost_of_guard(read_lock('elsewhere')), 'LF001 few', q{or another lock's});

	my $guards = q{SELECT count(lockfence.guard(name, token)) FROM (SELECT * FROM lockfence.grants WHERE name = 'crowd' LIMIT $1) AS g};
	is($server->outcome($guards, 1000), 1000,          'a transaction may have 1,000 of them');
	is($server->outcome($guards, 1001), 'ERROR 54000', 'and no more');

	$server->run('UPDATE lockfence.leases SET shared_token = NULL');
	like(cost_of_guard($_), qr/^00000/, q{finds a row from an earlier version's dump}) for @tokens[ 0, 500, -1 ];

	$server->run(<<~'SQL');
		UPDATE lockfence.leases SET shared_token = token WHERE shared;
		UPDATE lockfence.leases SET released = true WHERE name = 'crowd';
		SQL
	$server->run(q{UPDATE lockfence.leases SET released = false, shared = NULL, shared_token = NULL WHERE token = $1}, $tokens[500]);
	like(cost_of_guard($tokens[500]), qr/^00000/, 'finds an exclusive grant among released ones');
};

subtest 'updates that spare the indexes' => sub {
	$server->run('CREATE EXTENSION pageinspect');
	my $is_hot = <<~'SQL';
		SELECT 'HEAP_ONLY_TUPLE' = ANY (raw_flags)
		FROM lockfence.leases, heap_page_items(get_raw_page('lockfence.leases', (ctid::text::point)[0]::int)),
		     heap_tuple_infomask_flags(t_infomask, t_infomask2)
		WHERE name = $1 AND lp = (ctid::text::point)[1]
		SQL

	$server->run('DELETE FROM lockfence.leases');
	$server->run('VACUUM FULL lockfence.leases');
	$server->run(q{SELECT lockfence.renew('hot reader', $1)}, read_lock('hot reader'));
	is($server->run($is_hot, 'hot reader'), 't', 'the renewal of a shared grant');
	my ($token, $next) = ($server->hold('hot writer'), $server->enqueue('hot writer', 'next'));
	$server->release('hot writer', $token);
	$next->finish;
	is($server->run($is_hot, 'hot writer'), 't', 'the next exclusive grant');

	$token = $server->run(q{SELECT lockfence.acquire_all(ARRAY(SELECT 'hot ' || generate_series(1, 500)), 'x', '1 hour')});
	$server->run(q{SELECT lockfence.renew('hot 250', $1)}, $token);
	is($server->run($is_hot, 'hot 250'), 't', 'a renewal on a page that new grants have filled');
};

done_testing();
