# A stale transaction that stalls is terminated, wherever it keeps its successor waiting.
use strict;
use warnings;

use DBI;
use Lockfence::Fence qw(%FENCE_KINDS fresh_table open_transaction wait_until_blocked was_evicted);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = new_node('main', conf => "lockfence.evict_after = 100ms\nlock_timeout = 45s\n");

my $insert_5 = 'INSERT INTO t VALUES (0, 1, 5)';
my $insert_6 = 'INSERT INTO t VALUES (0, 1, 6)';
my $update_5 = 'UPDATE t SET id = 0, fence_token = 5 WHERE id = 1';
my $update_6 = 'UPDATE t SET fence_token = 6 WHERE id = 1';
my $killed   = 0;

sub driver_connection {
	return DBI->connect('dbi:Pg:dbname=postgres;host=' . $node->host . ';port=' . $node->port,
		undef, undef, { RaiseError => 1, PrintError => 0, InactiveDestroy => 1 });
}

sub is_evicted {
	my ($pid, $name) = @_;
	$killed++;
	return ok(
		was_evicted($node, $pid)
		  && sql($node, 'SELECT count(*) FROM t WHERE id = 0 AND fence_token = 5') == 0,
		$name);
}

sub evicts {
	my ($stale, $successor, $name) = @_;
	sql($node, $successor);
	return is_evicted($stale->pid, $name);
}

for my $kind (sort keys %FENCE_KINDS) {
	my $options = $FENCE_KINDS{$kind};
	my %stalls  = (
		'idle'               => [ $insert_5,                $insert_6 ],
		'raising the mark'   => [ "$insert_5, (0, 1, 6)",   'INSERT INTO t VALUES (0, 1, 7)' ],
		'holding the row'    => [ $update_5,                $update_6 ],
		'inside a savepoint' => [ "SAVEPOINT s; $update_5", $update_6 ],
		'holding a row to delete' => [ $update_5, 'SET lockfence.token = 6; DELETE FROM t' ],
		'back from a higher token' =>
		  [ "$insert_5; SAVEPOINT s; INSERT INTO t VALUES (0, 1, 9); ROLLBACK TO s", $insert_6 ],
	);
	for my $stall (sort keys %stalls) {
		fresh_table($node, $options);
		evicts(open_transaction($node, $stalls{$stall}[0]), $stalls{$stall}[1], "$kind: $stall");
	}

	fresh_table($node, $options, 'partitioned');
	evicts(open_transaction($node, $update_5), $update_6, "$kind: holding a partition's row");

	fresh_table($node, $options);
	my $running = open_transaction($node, $insert_5)->start('SELECT pg_sleep(600)');
	evicts($running, $insert_6, "$kind: running");

	fresh_table($node, $options);
	my $copying = driver_connection();
	$copying->do('COPY t FROM stdin');
	$copying->pg_putcopydata("0\t1\t5\n" x 5000) for 1 .. 2;
	wait_for_sql($node, 'SELECT tuples_processed > 0 FROM pg_stat_progress_copy');
	sql($node, $insert_6);
	is_evicted($copying->{pg_pid}, "$kind: stuck in COPY");

	fresh_table($node, $options);
	my $stale  = open_transaction($node, $update_5);
	my $driver = driver_connection();
	$driver->do('UPDATE t SET fence_token = ? WHERE id = 1', undef, 6);
	$driver->disconnect;
	is_evicted($stale->pid, "$kind: the successor's token is a parameter");

	fresh_table($node, $options);
	my @stale = map { open_transaction($node, $insert_5) } 1 .. 3;
	sql($node, $insert_6);
	is_evicted($_->pid, "$kind: one of several") for @stale;

	fresh_table($node, $options);
	$stale = open_transaction($node, $update_5);
	my $ahead = session($node)->start('SELECT FROM t WHERE id = 1 FOR UPDATE');
	wait_until_blocked($node, $ahead);
	evicts($stale, $update_6, "$kind: the successor is second in line for the row");
	is($ahead->sqlstate, '00000', "$kind: the first in line is spared");
}

fresh_table($node, $FENCE_KINDS{'per key'});
evicts(open_transaction($node, "INSERT INTO t VALUES (9, 2, 99); $insert_5"),
	$insert_6, 'a high token for another key does not shield a stale one');

fresh_table($node, q{});
my $writer = open_transaction($node, $insert_5);
my $ddl    = session($node)->start('CREATE INDEX ON t (id)');
wait_until_blocked($node, $ddl);
evicts($writer, q{SELECT lockfence.raise_fence('t', 6)}, 'raise_fence gets past queued DDL');
is($ddl->sqlstate, '00000', 'which is spared');

fresh_table($node, $FENCE_KINDS{'per key'});
sql($node, 'DELETE FROM lockfence.fence_marks');
evicts(open_transaction($node, $insert_5), $insert_6, 'the stale writer is the first of all');

fresh_table($node, q{});
my $stale = open_transaction($node, "SET lockfence.token = 5; TRUNCATE t; $insert_5");
evicts($stale, q{SELECT lockfence.raise_fence('t', 6)}, 'raise_fence gets past a TRUNCATE');

my $pid = $stale->pid;
my ($entry) = slurp_file($node->logfile) =~ /\[$pid\]\N*LOG:[ ]+(evicting\N*\n\N*)/;
like($entry, qr/stale fencing token 5 for table "t"/,   'the log names the victim and the table');
like($entry, qr/Process \d+ waited for it with token 6/, 'and the successor');
is(sql($node, 'SELECT evictions FROM lockfence.stats'), $killed, 'each eviction is counted once');

done_testing();
