# Eviction's clock, and its need of a keeper. No lock is ever taken here.

use strict;
use warnings FATAL => 'all';

use Lockfence::Fence qw(%FENCE_KINDS fresh_table open_transaction wait_until_blocked was_evicted);
use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use Test::More;

my $server = Lockfence::Server->new('statement_timeout = 40s');
my $node   = $server->node;

my $insert_5 = 'INSERT INTO t VALUES (0, 1, 5)';
my $insert_6 = 'INSERT INTO t VALUES (0, 1, 6)';
my $update_5 = 'UPDATE t SET fence_token = 5 WHERE id = 1';
my $update_6 = 'UPDATE t SET fence_token = 6 WHERE id = 1';

# For the sessions that start afterwards.
sub evict_after {
	my ($delay) = @_;
	return $server->run("ALTER DATABASE postgres SET lockfence.evict_after = '$delay'");
}

sub evicts {
	my ($stale, $statement, $name) = @_;

	is($server->session->sqlstate($statement), '00000', "$name: the successor gets through");
	return ok(was_evicted($node, $stale->pid), "$name: by an eviction");
}

sub evicts_by_retries {
	my ($stale, $statement, $name) = @_;

	wait_until(
		'a retry gets through',
		sub {
			my $state = $server->session->sqlstate("SET lock_timeout = '50ms'; $statement");
			die "a retry failed with $state\n" if $state ne '00000' && $state ne '55P03';
			return $state eq '00000';
		},
		40);
	return ok(was_evicted($node, $stale->pid), $name);
}

subtest 'the keeper starts when it is needed' => sub {
	evict_after('100ms');
	fresh_table($node, q{});
	my $stale = open_transaction($node, $update_5);
	$server->session->run($insert_5);
	is($server->keeper, q{}, 'writers with one token need none');
	evicts($stale, $update_6, 'a second token');
};

subtest 'a keeper that is terminated leaves a successor' => sub {
	evict_after('2s');
	fresh_table($node, q{});
	my $stale     = open_transaction($node, $update_5);
	my $successor = $server->session->start($update_6);
	wait_until_blocked($node, $successor);
	$server->terminate($server->keeper);
	is($successor->sqlstate, '00000', 'the sleeping writer gets through');
	ok(was_evicted($node, $stale->pid), 'by an eviction');
};

subtest 'retries, each shorter than evict_after' => sub {
	evict_after('500ms');
	for my $kind (sort keys %FENCE_KINDS) {
		fresh_table($node, $FENCE_KINDS{$kind});
		evicts_by_retries(open_transaction($node, $insert_5), $insert_6, "$kind: at the mark");
		fresh_table($node, $FENCE_KINDS{$kind});
		evicts_by_retries(open_transaction($node, $update_5), $update_6, "$kind: at a row");
	}
};

subtest 'a successor that has given up evicts nobody' => sub {
	evict_after('3s');
	fresh_table($node, q{});
	my $stale = open_transaction($node, $insert_5);
	is($server->session->sqlstate("SET lock_timeout = '300ms'; $insert_6"), '55P03', 'it gives up');
	is($stale->sqlstate('SELECT pg_sleep(3); COMMIT'), '00000', 'and the writer outlives the delay');
};

subtest 'a wait for a write that was rolled back does not count' => sub {
	evict_after('3s');
	fresh_table($node, q{});
	my $writer = open_transaction($node, "SAVEPOINT s; $insert_5");
	is($server->session->sqlstate("SET lock_timeout = '600ms'; $insert_6"), '55P03', 'the first wait');
	$writer->run('ROLLBACK TO s; SELECT pg_sleep(3)');
	my $successor = $server->session;
	$writer->run($insert_5);
	is($successor->sqlstate("SET lock_timeout = '300ms'; $insert_6"), '55P03', 'the second wait');
	is($writer->sqlstate('COMMIT'), '00000', 'the writer is spared');
};

# One delay for each would outlast statement_timeout.
subtest '40 stale writers cost one delay' => sub {
	evict_after('2s');
	fresh_table($node, $FENCE_KINDS{'per key'});
	$server->run('INSERT INTO t SELECT g, g, 5 FROM generate_series(11, 50) g');
	my @stale = map { open_transaction($node, "UPDATE t SET fence_token = 5 WHERE id = $_") } 11 .. 50;
	is($server->session->sqlstate('UPDATE t SET fence_token = 6'), '00000', 'the successor is in time');
	is(scalar(grep { was_evicted($node, $_->pid) } @stale), 40, 'all were evicted');
};

subtest 'a stale writer that reads from a program' => sub {
	evict_after('100ms');
	fresh_table($node, q{});
	my $stale = open_transaction($node, "SET statement_timeout = 0; $insert_5");
	$stale->start(q{COPY t FROM PROGRAM 'sleep 60'});
	$server->await('SELECT count(*) = 1 FROM pg_stat_progress_copy');
	evicts($stale, $insert_6, 'COPY');
};

# Nothing that waits for a timer could end these in time.
subtest 'the successor wins a deadlock' => sub {
	my $lock_row = q{SET deadlock_timeout = '1h'; SELECT FROM t WHERE id = 1 FOR UPDATE};

	evict_after('1h');
	for my $kind (sort keys %FENCE_KINDS) {
		fresh_table($node, $FENCE_KINDS{$kind});
		my $successor = open_transaction($node, $lock_row);
		my $stale     = open_transaction($node, "SET statement_timeout = 0; $insert_5");
		wait_until_blocked($node, $stale->start($lock_row));
		is($successor->sqlstate("$insert_6; COMMIT"), '00000', "$kind: it gets through");
		ok(was_evicted($node, $stale->pid), "$kind: by an eviction");
	}
};

subtest 'with no worker slot' => sub {
	$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
	$server->restart;
	evict_after('200ms');
	for my $kind (sort keys %FENCE_KINDS) {
		my $key = $kind eq 'per key' ? q{, '1'} : q{};

		fresh_table($node, $FENCE_KINDS{$kind});
		evicts(open_transaction($node, $update_5), "SELECT lockfence.raise_fence('t', 6 $key)", $kind);
		fresh_table($node, $FENCE_KINDS{$kind});
		evicts_by_retries(open_transaction($node, $insert_5), $insert_6, "$kind: retries");
	}

	evict_after('1h');
	for my $kind (sort keys %FENCE_KINDS) {
		fresh_table($node, $FENCE_KINDS{$kind});
		my $stale     = open_transaction($node, $insert_5);
		my $successor = $server->session->start($insert_6);
		$server->await_sleep($successor, 'Extension');
		is($server->session->sqlstate("SET lock_timeout = '50ms'; $insert_5"),
			'55P03', "$kind: a stale writer that comes later waits");
		my $late = $server->session->start("BEGIN; $insert_5");
		$server->await(
			q{SELECT query LIKE 'BEGIN%' AND wait_event_type IN ('Client', 'Extension')
			FROM pg_stat_activity WHERE pid = $1}, $late->pid);
		$stale->run('COMMIT');
		is($successor->sqlstate, '00000', "$kind: and cannot overtake");
		is($late->sqlstate,      'LF001', "$kind: but is refused");
		$late->run('ROLLBACK');
	}

	for my $kind (sort keys %FENCE_KINDS) {
		fresh_table($node, $FENCE_KINDS{$kind});
		my $successor = open_transaction($node, $insert_6);
		my $queued    = $server->session->start($insert_5);
		wait_until_blocked($node, $queued);
		is($successor->sqlstate('INSERT INTO t VALUES (0, 1, 7); COMMIT'),
			'00000', "$kind: a lower token that is only queued delays nobody");
		is($queued->sqlstate, 'LF001', "$kind: and is refused");
	}

	evict_after('0');
	fresh_table($node, $FENCE_KINDS{'per key'});
	my $other_key = open_transaction($node, 'INSERT INTO t VALUES (0, 2, 5)');
	is($server->session->sqlstate($update_6), '00000', "another key's writer is not in the way");
	is($other_key->sqlstate('COMMIT'),        '00000', 'and is spared');
};

done_testing();
