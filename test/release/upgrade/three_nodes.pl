# Three nodes go from 1.0.0 to this version under load, by a switchover.  Then a standby that was
# forgotten is promoted.
use strict;
use warnings;

use Lockfence::Calls qw(acquire);
use Lockfence::Cluster;
use Lockfence::Release qw(install_release);
use Lockfence::Test    qw(session sql sqlstate);
use Lockfence::Upgrade qw(check_application store_application update_extension versions $VERSION_NOW);
use Lockfence::Workload;
use Test::More;

my $LOCKS = 'SELECT name, holder, token, owner FROM lockfence.locks WHERE name NOT LIKE $$ledger%$$ ORDER BY name';

# On a standby this view uses shared memory, and that of the locks does not.
my $STATS = 'TABLE lockfence.stats';

install_release('1.0.0');
my $cluster = Lockfence::Cluster->new(conf => "lockfence.timeout = 60s\nlog_statement = none");
my $stored  = store_application($cluster->primary);
sql($cluster->primary, 'ALTER DATABASE app SET lockfence.min_standbys = 1');
Lockfence::Workload::create_tables($cluster->primary);
my $locks = sql($cluster->primary, $LOCKS, db => 'app');

subtest 'the standbys restart, and one takes over' => sub {
	my $load = Lockfence::Workload->start($cluster->primary);

	$cluster->catch_up;
	is(sqlstate($_, $STATS, db => 'app'), '00000', 'a standby has used the old library') for $cluster->standbys;
	install_release('current');
	for my $standby ($cluster->standbys) {
		is(sqlstate($standby, $STATS, db => 'app'), 'LF004', 'so it needs its restart');
		$standby->stop;
		$cluster->start($standby);
		is(sql($standby, $LOCKS, db => 'app'), $locks, 'after which it shows the locks');
		$load->await_progress;
	}

	my $old = $cluster->primary;
	$old->stop;
	$cluster->failover;
	$cluster->rejoin($old);
	is(versions($cluster->primary, 'app'), "$VERSION_NOW 1.0.0", 'the new primary has the new library');
	is(sql($cluster->primary, $LOCKS, db => 'app'), $locks, 'and the locks');
};

subtest 'the update' => sub {
	my $load   = Lockfence::Workload->start($cluster->primary);
	my @reader = map { session($_, db => 'app') } $cluster->standbys;

	$_->run($LOCKS) for @reader;
	update_extension($cluster->primary, $_) for qw(app postgres);
	$load->stop('during the update');
	$cluster->catch_up;
	is(versions($_, 'app'), "$VERSION_NOW $VERSION_NOW", 'it has reached a node') for $cluster->nodes;
	is(scalar(split /\n/, $_->outcome('SELECT name FROM lockfence.grants')), 1, "a standby's old session has the new views")
		for @reader;
};

subtest 'what 1.0.0 stored, after one more failover' => sub {
	my $old = $cluster->primary;

	$cluster->failover;
	$cluster->rejoin($old);
	Lockfence::Workload->start($cluster->primary)->stop('after the failover');
	sql($cluster->primary, q{SELECT lockfence.unprotect('ledger')}, db => 'app');
	check_application($cluster->primary, 'app', $stored);
};

subtest 'a standby that still has 1.0.0 is promoted' => sub {
	my $admin  = session($cluster->primary);
	my $token  = acquire($admin, 'held');
	my $shared = $admin->run(q{SELECT lockfence.acquire_shared('shared', 'reader', '1 hour')});
	$admin->run(q{CREATE TABLE report (fence_token bigint); SELECT lockfence.protect('report', lock => 'shared')});
	$cluster->catch_up;
	my $before = $admin->run($LOCKS);

	my @standbys = $cluster->standbys;
	$cluster->stop($cluster->nodes);
	install_release('1.0.0');
	$cluster->start(@standbys);
	my $forgotten = $cluster->promote;

	for my $call (
		(map { "SELECT lockfence.$_('free', 'intruder')" } qw(acquire try_acquire acquire_shared)),
		(map { "SELECT lockfence.$_('held', $token)" } qw(renew release is_held guard force_release)),
		q{SELECT lockfence.acquire('free', 'intruder', durable => false)},
		q{CALL lockfence.wait_for('free', 'intruder')},
		q{SELECT lockfence.watch('held', NULL, '0')},
		"INSERT INTO report VALUES ($shared)",
		)
	{
		like(sqlstate($forgotten, $call, options => '-c lockfence.timeout=2s'), qr/^(?:LF004|55000|42883)$/, "$call fails");
	}

	install_release('current');
	$cluster->stop($forgotten);
	$cluster->start($forgotten);
	is(sql($forgotten, $LOCKS), $before, 'with the new files and a restart, the locks are as they were');
	is(sql($forgotten, "SELECT lockfence.renew('held', $token)"), 't', 'and lock calls work');
};

done_testing();
