# A keeper that owes an eviction does not leave it undone: the successor is blocked on a row, and
# makes no lock call that would start another keeper.
use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $server =
  Lockfence::Server->new('max_worker_processes = 1', 'max_logical_replication_workers = 0');

# Returns a session whose open transaction has the row, and whose grant has ended.
sub stall_with_row {
	my $stale = $server->session;
	my $token = $server->hold('job');

	$server->run('CREATE TABLE ledger AS SELECT 0 AS balance');
	$stale->run("BEGIN; SELECT lockfence.guard('job', $token); UPDATE ledger SET balance = 1");
	$server->run(q{SELECT lockfence.force_release('job')});
	return $stale;
}

sub successor_writes {
	$server->run(q{SET lock_timeout = '30s'});
	return is($server->outcome('UPDATE ledger SET balance = balance + 2 RETURNING balance'),
		2, 'the successor writes, and the stale write is gone');
}

subtest 'its only worker slot is wanted' => sub {
	my $neighbour = $server->new_database('neighbour');
	my $stale     = stall_with_row();
	my $keeper    = $server->keeper;
	my $successor = $server->session;

	# The grant and the request for the slot reach the keeper together.
	$server->freeze($keeper);
	$successor->start(q{SELECT lockfence.acquire('job', 'successor', '1 hour')});
	$neighbour->start('SELECT lockfence.ping()');
	$server->await_sleep($_, 'Extension') for $successor, $neighbour;
	$server->thaw($keeper);

	like($successor->finish, qr/^\d+$/, 'the successor has the lock');
	is($neighbour->finish, q{}, 'the other database gets its turn');
	successor_writes();
};

subtest 'it is terminated' => sub {
	$server->run(q{DROP TABLE ledger; SELECT lockfence.force_release('job')});
	$server->node->append_conf('postgresql.conf',
		"max_worker_processes = 2\nlockfence.evict_after = '1h'");
	$server->restart('fast');
	my $stale = stall_with_row();

	$server->hold('job', 'successor');
	$server->terminate($server->keeper);
	$server->run(q{ALTER DATABASE postgres SET lockfence.evict_after = 0});
	successor_writes();
};

subtest 'a new keeper begins with the guard that is due first' => sub {
	$server->run('ALTER DATABASE postgres RESET lockfence.evict_after');
	$server->restart('fast');
	my @stale = map { $server->session } 1 .. 8;

	for my $name (keys @stale) {
		$stale[$name]->run(sprintf q{BEGIN; SELECT lockfence.guard('%s', %s)}, $name, $server->hold($name));
		$server->run('SELECT lockfence.force_release($1)', $name);
		$server->hold($name, 'successor');
	}
	my @pids     = map { $_->pid } @stale;
	my $log_size = -s $server->node->logfile;

	$server->terminate($server->keeper);
	$server->run('ALTER DATABASE postgres SET lockfence.evict_after = 0');
	$server->await_exit($_) for @pids;
	is_deeply([ slurp_file($server->node->logfile, $log_size) =~ /is evicting process (\d+)/g ],
		\@pids, 'so none waits for a later one');
};

done_testing();
