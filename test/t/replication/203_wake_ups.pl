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

subtest 'a lone caller hears from the standbys itself' => sub {
	$cluster->freeze(@standbys);
	my $call  = start_call($primary, q{SELECT lockfence.acquire('alone', 'x', '1 hour')});
	my $token = await_locked($admin, 'alone');
	$admin->freeze($keeper);
	ok($call->busy, 'it waits for them');
	$cluster->thaw;
	is($call->finish, $token, 'and not for the keeper');
	$admin->thaw($keeper);
};

subtest 'it does not report a lease that ended meanwhile' => sub {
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
	is($call->finish, 'ERROR LF003', 'the call fails');
	$admin->thaw($keeper);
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

# The loops differ in length, so the keeper expects each caller once in vain.
subtest 'busy callers who stop coming hold nobody up' => sub {
	my @rounds = map { 100 * $_ } 1 .. 8;
	my @tokens = map { acquire($admin, "busy $_") } @rounds;
	my @calls  = map { Lockfence::Session->new($primary) } @rounds;

	for my $i (keys @rounds) {
		$calls[$i]->start(
			'SELECT count(*) FROM generate_series(1, $1::int) WHERE lockfence.renew($2, $3)',
			$rounds[$i], "busy $rounds[$i]", $tokens[$i]);
	}
	is_deeply([ map { $_->finish } @calls ], \@rounds, 'every renewal is confirmed');
};

done_testing();
