# One user's waiting sets, crowded locks or long policy do not cost a bystander its lock.

use strict;
use warnings FATAL => 'all';

use Lockfence::Bystander;
use Lockfence::Calls        qw(terminate_keeper);
use Lockfence::Disturbances qw(waiting_sets crowded_locks long_policy names_sql start_set await_posted);
use Lockfence::Server;
use Test::More;

my $SETS   = 12;
my $NAMES  = 5000;
my $server = Lockfence::Server->new('shared_buffers = 128MB');

sub start_afresh {
	$server->session->run_again_if_cancelled('DROP EXTENSION lockfence');
	$server->await(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'});
	$server->run($ENV{LOCKFENCE_CREATE});
	return;
}

sub bystander_outlasts {
	my ($disturb) = @_;
	my $bystander = Lockfence::Bystander->start($server);
	my $errors    = $disturb->()->{errors} // {};
	my $summary   = $bystander->stop;

	is_deeply($errors, {}, 'the disturber is served');
	is($summary->{errors}, 0, 'no renewal fails');
	is($summary->{lost},   0, 'the bystander keeps its lock');
	return;
}

# Runs the code while the keeper is frozen, and then has a bystander renew.
sub renew_after {
	my ($post_work) = @_;
	my $bystander   = $server->session;
	my $token       = $bystander->run(q{SELECT lockfence.acquire('bystander', 'bystander', '1 hour')});
	my $keeper      = $server->keeper;

	$server->freeze($keeper);
	$post_work->();
	await_posted($server, $bystander->start(q{SELECT lockfence.renew('bystander', $1)}, $token));
	$server->thaw($keeper);
	is($bystander->finish, 't', 'the bystander renews');
	return;
}

# A row's xmin tells the order of the commits.
sub sets_granted_after_renewal {
	my (@sessions) = @_;

	like($_->finish, qr/\A\d+\z/, 'a set is granted') for @sessions;
	return $server->run(<<~'SQL');
		SELECT count(DISTINCT token) FROM lockfence.leases
		WHERE holder = 'set' AND age(xmin) < (SELECT age(xmin) FROM lockfence.leases WHERE name = 'bystander')
		SQL
}

# Each waits for names of its own, and for the one that the function gives for its number.
sub enqueue_sets {
	my ($count, $gate_of) = @_;
	my @sets     = map { sprintf q{%s || '{%s}'}, names_sql("set-$_", $NAMES), $gate_of->($_) } 1 .. $count;
	my @sessions = map { start_set($server->session, $_) } @sets;

	$server->await(q{SELECT count(*) = $1 FROM lockfence.waiters WHERE name LIKE 'gate%'}, $count);
	return @sessions;
}

subtest 'sets arrive together' => sub {
	my @sessions = map { $server->session } 1 .. $SETS;

	renew_after(sub { await_posted($server, map { start_set($_, names_sql($_->pid, $NAMES)) } @sessions) });
	cmp_ok(sets_granted_after_renewal(@sessions), '>=', $SETS / 2, 'the renewal goes before most of them');
};

subtest 'waiting sets get their turn together' => sub {
	start_afresh();
	my $opener   = $server->session;
	my $gates    = names_sql('gate', $SETS);
	my $token    = $opener->run("SELECT lockfence.acquire_all($gates, 'opener', '1 hour')");
	my @sessions = enqueue_sets($SETS, sub { "gate-$_[0]" });

	renew_after(sub { await_posted($server, $opener->start("SELECT lockfence.release_all($gates, '{$token}')")) });
	cmp_ok(sets_granted_after_renewal(@sessions), '>=', $SETS / 2, 'the renewal goes before most of them');
};

subtest 'waiting sets leave together' => sub {
	start_afresh();
	$server->hold('gate');
	my @sessions = enqueue_sets(3 * $SETS, sub { 'gate' });

	# Its turn comes when the last of them has left.
	my $successor = $server->enqueue_with($server->session,
		q{SELECT lockfence.acquire_all(ARRAY(SELECT format('set-%s-1', generate_series(1, $1::int))), 'set', '1 hour', '1 hour')},
		scalar @sessions);

	renew_after(
		sub {
			$_->hang_up                  for @sessions;
			$server->await_exit($_->pid) for @sessions;
		}
	);
	is(sets_granted_after_renewal($successor), 1, 'the renewal does not wait for all of them');
};

subtest 'smaller renewals keep coming' => sub {
	start_afresh();
	my %names = (large => names_sql('large', 10_000), small => names_sql('small', 1000));
	my %token = map { $_ => $server->run("SELECT lockfence.acquire_all($names{$_}, '$_', '1 hour')") } keys %names;
	my %renew = map { $_ => "SELECT count(*) FROM lockfence.renew_all($names{$_}, '{$token{$_}}')" } keys %names;
	my ($large, $small) = map { $server->session } 1, 2;
	my $keeper = $server->keeper;

	$server->freeze($keeper);
	await_posted($server, $large->start($renew{large}));
	$server->await(q{SELECT clock_timestamp() > $1::timestamptz + '300 ms'}, $server->run('SELECT now()'));
	await_posted($server, $small->start($renew{small}));
	$server->thaw($keeper);
	$_->finish for $large, $small;
	is($server->run('SELECT holder FROM lockfence.leases ORDER BY age(xmin) DESC LIMIT 1'),
		'large', 'a large one that has waited goes first');
};

subtest 'a cancelled set has yet to leave' => sub {
	start_afresh();
	my $names = names_sql('held', 1000);
	my $token = $server->run("SELECT lockfence.acquire_all($names, 'holder', '1 hour')");

	$server->hold('gate');
	my ($waiter) = enqueue_sets(1, sub { 'gate' });
	my ($renewer, $asker) = map { $server->session } 1, 2;
	my $keeper = $server->keeper;

	# The renewal takes the next batch's slice.
	$server->freeze($keeper);
	$server->run('SELECT pg_cancel_backend($1)', $waiter->pid);
	$waiter->finish;
	await_posted($server, $renewer->start("SELECT count(*) FROM lockfence.renew_all($names, '{$token}')"),
		$asker->start(q{SELECT lockfence.try_acquire('set-1-1', 'asker')}));
	$server->thaw($keeper);
	like($asker->finish, qr/\A\d+\z/, 'one of its names is granted to a call that does not wait');
};

# A retry for part of a set is looked at again and again, until the set's caller has heard or gone.
subtest 'sets are due all the time' => sub {
	start_afresh();
	my $retry    = q{SELECT lockfence.acquire_all(%s, 'set', '1 hour', '1 hour', 'id')};
	my $gate     = $server->hold('set-1');
	my $later    = $server->hold('later-1');
	my $original = $server->enqueue_with($server->session, sprintf $retry, names_sql('set', 10_000));

	$server->freeze($original->pid);
	$server->release('set-1', $gate);
	$server->await(q{SELECT count(*) = 10000 FROM lockfence.grants WHERE holder = 'set'});

	# The largest must be first, or it would wait for the grant of a smaller one.
	my @retries;
	for my $number (1 .. 20) {
		push @retries, $server->session->start(sprintf $retry, names_sql('set', 10_000 - $number));
		$server->await(q{SELECT count(*) = $1 FROM lockfence.waiters WHERE name = 'set-1'}, $number);
	}

	my $waiter = start_set($server->session, names_sql('later', 200));
	$server->await(q{SELECT count(*) = 1 FROM lockfence.waiters WHERE name = 'later-1'});
	$server->release('later-1', $later);
	like($waiter->finish, qr/\A\d+\z/, 'another set joins its queues, and gets its turn');

	$server->run('SELECT pg_cancel_backend($1)', $original->pid);
	$server->thaw($original->pid);
	like($retries[0]->finish, qr/\A\d+\z/, 'the cancelled set makes way for its retry');
	$server->terminate($_->pid) for @retries;
};

subtest 'sets come and go while a bystander renews' => sub {
	start_afresh();
	bystander_outlasts(waiting_sets($server, 30));
};

subtest 'five locks have 10,000 holders each' => sub {
	start_afresh();
	bystander_outlasts(crowded_locks($server, 5));

	# A process has reported its counts by the time that it has gone.
	terminate_keeper($server);
	$server->await(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'});
	cmp_ok($server->run(q{SELECT sum(idx_tup_read) FROM pg_stat_all_indexes WHERE relid = 'lockfence.leases'::regclass}),
		'<', 10 * 50_000, 'a renewal or a guard does not read the other holders');
};

subtest 'a policy lists 1,000 roles' => sub {
	start_afresh();
	my $disturb = long_policy($server, 2);

	# These make each look at the list so slow that one for every name would outlast a lease.
	$server->run(join q{;}, map { "CREATE ROLE other_$_ ROLE caller" } 1 .. 6000);
	bystander_outlasts($disturb);
};

done_testing();
