# A grant is in the table before it is confirmed. No retry, is_held or watch
# may report it early, and no failed retry may take back one that was reported.

use strict;
use warnings;

use Lockfence::Calls qw(acquire all_fail_with await_locked start_call terminate_keeper $IMPATIENT);
use Lockfence::Session;
use Lockfence::Cluster;
use Test::More;

my $cluster     = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");
my $primary  = $cluster->primary;
my @standbys = $cluster->standbys;
my $admin    = Lockfence::Session->new($primary);

sub request {
	my ($name) = @_;
	return "SELECT lockfence.acquire('$name', 'x', '1 hour', request_id => 'id')";
}

# A retry renews the lease, which shows that the keeper has applied it.
sub start_applied_retry {
	my ($name) = @_;
	my $end    = $admin->run('SELECT expires_at FROM lockfence.locks WHERE name = $1', $name);
	my $retry  = start_call($primary, request($name));
	$admin->await('SELECT expires_at > $2 FROM lockfence.locks WHERE name = $1', $name, $end);
	return $retry;
}

sub cancel {
	my ($call) = @_;
	$admin->run('SELECT pg_cancel_backend($1)', $call->pid);
	return $call->finish;
}

# Starts the keeper by a call that needs no standby, so that a short timeout
# afterwards is spent on the quorum alone.
sub replace_keeper {
	terminate_keeper($admin);
	$admin->run(q{SELECT lockfence.try_acquire('taken', 'x')});
	return;
}

sub nothing_reports {
	my ($name, $token) = @_;
	my @impatient = (options => $IMPATIENT);
	my $watch =
		start_call($primary, "SELECT token FROM lockfence.watch('$name', NULL, '0')", @impatient);
	all_fail_with(
		'LF003',
		'a retry' => start_call($primary, request($name),                              @impatient),
		'is_held' => start_call($primary, "SELECT lockfence.is_held('$name', $token)", @impatient),
	);
	like($watch->finish, qr/^(?:NULL|ERROR LF003)$/, 'watch does not report it');
	return;
}

acquire($admin, 'taken');

for my $keeper ('the same keeper', 'a new keeper') {
	subtest "a failed retry leaves a delivered grant alone, with $keeper" => sub {
		my $token = $admin->run(request($keeper));
		$cluster->freeze(@standbys);
		replace_keeper() if $keeper eq 'a new keeper';

		is(start_call($primary, request($keeper), options => $IMPATIENT)->finish,
			'ERROR LF003', 'a retry needs the quorum too');
		is($admin->outcome('SELECT token FROM lockfence.locks WHERE name = $1', $keeper),
			$token, 'but does not withdraw the grant')
			or return $cluster->thaw;
		is(cancel(start_applied_retry($keeper)), 'ERROR 57014', 'another is cancelled');
		$cluster->thaw;
		is($admin->outcome('SELECT lockfence.is_held($1, $2)', $keeper, $token),
			't', 'the grant lives');
		is($admin->outcome(request($keeper)), $token, 'a later retry returns it');
	};
}

subtest 'a grant that still waits is reported to nobody' => sub {
	my $follower =
		start_call($primary, q{SELECT token FROM lockfence.watch('pending', NULL, '1 hour')});
	$cluster->freeze(@standbys);
	my $original = start_call($primary, request('pending'));
	my $token    = await_locked($admin, 'pending');

	nothing_reports('pending', $token);
	ok($follower->busy, 'a watch that was already waiting goes on waiting');
	$cluster->thaw;
	is($original->finish, $token, 'the failed retry did not take it from the original');
	is($follower->finish, $token, 'the watch reports it once it is confirmed');
};

subtest 'a grant that ends while its watcher awaits the quorum' => sub {
	my $watcher = start_call($primary, q{SELECT token FROM lockfence.watch('fleeting', NULL, '1 minute')});

	$admin->await(q{SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = $1}, $watcher->pid);
	$admin->run('SELECT lockfence.ping()');
	$cluster->freeze(@standbys);
	my $token = $admin->run(q{SELECT lockfence.acquire('fleeting', 'x', '1 hour', durable => false)});
	$admin->run(q{SELECT lockfence.release('fleeting', $1)}, $token);
	$cluster->thaw;
	is($watcher->finish, $token, 'is still reported');
};

subtest 'a retry outlives its cancelled original' => sub {
	$cluster->freeze(@standbys);
	my $original = start_call($primary, request('abandoned'));
	await_locked($admin, 'abandoned');
	my $retry = start_applied_retry('abandoned');
	is(cancel($original), 'ERROR 57014', 'the original is cancelled');
	$cluster->thaw;
	is($admin->outcome(q{SELECT lockfence.is_held('abandoned', $1)}, $retry->finish),
		't', "the retry's token is the live grant");
};

subtest 'nor does a new keeper report it' => sub {
	$cluster->freeze(@standbys);
	my $original = start_call($primary, request('inherited'));
	my $token    = await_locked($admin, 'inherited');
	replace_keeper();

	nothing_reports('inherited', $token);
	$cluster->thaw;
	is($admin->outcome(q{SELECT lockfence.is_held('inherited', $1)}, $original->finish),
		't', 'the original gets a live grant in the end');
};

subtest 'nor a restarted server' => sub {
	$cluster->cut_off(@standbys);
	my $original = start_call($primary, request('restarted'));
	my $token    = await_locked($admin, 'restarted');
	$admin->run('CHECKPOINT');
	$cluster->stop($primary);
	is($original->finish, 'ERROR 08000', 'the original is lost in the crash');
	$cluster->start($primary);
	$admin = Lockfence::Session->new($primary);
	replace_keeper();

	nothing_reports('restarted', $token);
	$cluster->follow(@standbys);
	is($admin->outcome(request('restarted')), $token, 'with the standbys back, a retry returns it');
};

subtest 'an end is reported only once the standbys have it' => sub {
	my $token = $admin->run(q{SELECT lockfence.acquire('expiring', 'x', '2 seconds')});

	# No sweep until the standbys are frozen, however long that takes.
	$admin->run($_) for 'BEGIN', 'LOCK TABLE lockfence.leases IN SHARE MODE';
	$cluster->freeze(@standbys);
	$admin->run('COMMIT');
	$admin->await(q{SELECT count(*) = 0 FROM lockfence.leases WHERE name = 'expiring'});

	for my $keeper ('the keeper that swept it', 'a new keeper') {
		all_fail_with(
			'LF003',
			map {
				(
					"$_, with $keeper" => start_call(
						$primary,
						"SELECT lockfence.$_('expiring', $token)",
						options => $IMPATIENT
					)
				)
			} qw(is_held renew)
		);
		replace_keeper();
	}
	$cluster->thaw;
	is($admin->outcome("SELECT lockfence.renew('expiring', $token)"), 'f', 'and then it is');
};

done_testing();
