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

# A row lock stops the keeper between its decision and its commit.
subtest 'a grant that is being given away guards no commit' => sub {
	my ($round, $outcome) = (0);

	until (defined $outcome) {
		my $name   = 'handed over ' . ++$round;
		my $permit = read_lock($name, 1);
		my $next   = enqueue_reader($name, 'next', 1);
		my $keeper = $server->keeper;
		my $locker = $server->session;
		my $state  = q{SELECT wait_event_type = 'Lock' FROM pg_stat_activity WHERE pid = $1};

		$locker->run("BEGIN; SELECT FROM lockfence.leases WHERE name = '$name' FOR UPDATE");
		my $release = $server->session->start('SELECT lockfence.release($1, $2)', $name, $permit);
		wait_until('the keeper is at the row', sub { $server->run($state, $keeper) eq 't' || !$release->busy });
		next if !$release->busy;
		stop_process($keeper);
		$outcome = guarded($name, $permit)->sqlstate('COMMIT') if $server->run($state, $keeper) eq 't';
		kill 'CONT', $keeper;
	}
	is($outcome, 'LF001', 'though the table still shows it as live');
};

done_testing();
