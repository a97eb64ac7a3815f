# The short cuts on the way to the quorum and back leave nobody waiting, and confirm nothing early.

use strict;
use warnings;

use Lockfence::Calls qw(acquire await_locked await_unlocked start_call);
use Lockfence::Server;
use Lockfence::Session;
use Lockfence::Cluster;
use Test::More;

my $cluster     = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'\nlog_statement = none");
my $primary  = $cluster->primary;
my @standbys = $cluster->standbys;
my $admin    = Lockfence::Server->around($primary);

$admin->run('CREATE TABLE work (id int)');
acquire($admin, 'first');
my $keeper = $admin->keeper;

subtest 'a lease that ends before its confirmation is not reported' => sub {
	my $grants = $admin->run('SELECT grants FROM lockfence.stats');

	$cluster->freeze(@standbys);
	my $call = start_call(
		$primary,
		q{SELECT lockfence.acquire('brief', 'x', '2 seconds')},
		options => '-c lockfence.timeout=6s'
	);
	$admin->await('SELECT grants > $1 FROM lockfence.stats', $grants);
	$admin->freeze($keeper);
	await_unlocked($admin, 'brief');
	$cluster->thaw;
	$admin->thaw($keeper);
	is($call->finish, 'ERROR LF003', 'the call fails');
};

subtest 'a failed call leaves its session fit to commit' => sub {
	my %timeout = (57014 => '180s', LF003 => '1500ms');

	for my $sqlstate (sort keys %timeout) {
		acquire($admin, "before $sqlstate");
		$cluster->freeze(@standbys);
		my $session = start_call($primary, q{SELECT lockfence.acquire('failed', 'x', '1 hour')},
			options => "-c lockfence.timeout=$timeout{$sqlstate}");
		if ($sqlstate eq '57014') {
			await_locked($admin, 'failed');
			$admin->run('SELECT pg_cancel_backend($1)', $session->pid);
		}
		is($session->finish, "ERROR $sqlstate", "the call ends in $sqlstate");

		my @writers = (Lockfence::Session->new($primary), $session);
		for my $writer (@writers) {
			$writer->start('INSERT INTO work VALUES (1)');
			$admin->await(q{SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = $1},
				$writer->pid);
		}
		$cluster->thaw;
		is($_->finish, q{}, 'commits are confirmed as usual') for @writers;
		await_unlocked($admin, 'failed');
	}
};

$admin->run(<<~'SQL');
	CREATE FUNCTION take_many(prefix text, most int) RETURNS SETOF text LANGUAGE plpgsql AS $$
	BEGIN
		FOR i IN 1 .. most LOOP
			BEGIN
				RETURN NEXT prefix || i || '|' || lockfence.acquire(prefix || i, 'x', '1 hour');
			EXCEPTION WHEN SQLSTATE '57014' THEN
				RETURN;
			END;
		END LOOP;
	END$$
	SQL

# The grants that the calls reported and the node does not have.
sub missing_on {
	my ($node, @reported) = @_;
	my %has = map { $_ => 1 } split /\n/,
		Lockfence::Session->new($node)->run('SELECT name, token FROM lockfence.locks');
	return [ grep { !$has{$_} } @reported ];
}

# The loops differ in length, so the keeper expects each caller once in vain.
subtest 'busy callers who stop coming hold nobody up' => sub {
	my @calls    = map { start_call($primary, "SELECT take_many('busy $_.', 100 * $_)") } 1 .. 8;
	my @reported = map { split /\n/, $_->finish } @calls;

	is(scalar @reported, 3600, 'every call is answered');
	is_deeply(missing_on($primary, @reported), [], 'with its own token');
};

subtest 'busy callers are told of nothing that the standbys have not got' => sub {
	my @calls = map { start_call($primary, "SELECT take_many('cut $_.', 1000000)") } 1 .. 8;

	await_locked($admin, "cut $_.50") for 1 .. 8;
	my $best = $cluster->most_advanced_standby;
	$admin->await_sleep($_, 'Extension') for @calls;
	$admin->run('SELECT pg_cancel_backend($1)', $_->pid) for @calls;
	my @reported = map { split /\n/, $_->finish } @calls;

	cmp_ok(scalar @reported, '>=', 8 * 49, 'many grants were reported before the cut');
	is_deeply(missing_on($best, @reported), [], 'and a standby has each');
};

done_testing();
