# Three nodes go from each release to this version under load, by a switchover.  Then a standby that
# was forgotten is promoted.
use strict;
use warnings;

use Lockfence::Calls qw(acquire $IMPATIENT);
use Lockfence::Cluster;
use Lockfence::Release qw(install_release releases);
use Lockfence::Test    qw(session sql sqlstate);
use Lockfence::Upgrade qw(check_application store_application update_extension versions $VERSION_NOW);
use Lockfence::Workload;
use Test::More;

my $LOCKS = 'SELECT name, holder, token, owner FROM lockfence.locks WHERE name NOT LIKE $$ledger%$$ ORDER BY name';

# On a standby this view uses shared memory, and that of the locks does not.
my $STATS = 'TABLE lockfence.stats';

sub switch_over {
	my ($cluster, $release) = @_;
	my $locks = sql($cluster->primary, $LOCKS, db => 'app');
	my $load  = Lockfence::Workload->start($cluster->primary);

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

	$cluster->primary->stop;
	$cluster->failover;
	is(versions($cluster->primary, 'app'), "$VERSION_NOW $release", 'the new primary has the new library');
	is(sql($cluster->primary, $LOCKS, db => 'app'), $locks, 'and the locks');
	return;
}

sub update {
	my ($cluster, $old_primary) = @_;
	my $load      = Lockfence::Workload->start_before_update($cluster->primary);
	my ($standby) = $cluster->standbys;
	my $reader    = session($standby, db => 'app');

	$reader->run($LOCKS);
	update_extension($cluster->primary, $_) for qw(app postgres);
	$load->stop('but for the want of the update');
	$cluster->rejoin($old_primary);
	$cluster->catch_up;
	is(versions($_, 'app'), "$VERSION_NOW $VERSION_NOW", 'it has reached a node') for $cluster->nodes;
	is($reader->outcome(q{SELECT holder FROM lockfence.grants WHERE name = 'job'}), 'worker "é"', "a standby's old session has the new views");
	return;
}

sub fail_over_once_more {
	my ($cluster, $stored) = @_;
	my $old = $cluster->primary;

	$cluster->failover;
	$cluster->rejoin($old);
	Lockfence::Workload->start($cluster->primary)->stop('after the failover');
	sql($cluster->primary, q{SELECT lockfence.unprotect('ledger')}, db => 'app');
	return check_application($cluster->primary, 'app', $stored);
}

sub promote_forgotten_standby {
	my ($cluster, $release) = @_;
	my $admin  = session($cluster->primary);
	my $token  = acquire($admin, 'held');
	my $shared = $admin->run(q{SELECT lockfence.acquire_shared('shared', 'reader', '1 hour')});
	$admin->run(q{CREATE TABLE report (fence_token bigint); SELECT lockfence.protect('report', lock => 'shared')});
	$cluster->catch_up;
	my $before = $admin->run($LOCKS);

	my @standbys = $cluster->standbys;
	$cluster->stop($cluster->nodes);
	install_release($release);
	$cluster->start(@standbys);
	my $forgotten = $cluster->promote;

	# Side by side, so that their timeouts do not add up.
	my %calls = map { $_ => session($forgotten, options => $IMPATIENT)->start($_) }
		(map { "SELECT lockfence.$_('free', 'intruder')" } qw(acquire try_acquire acquire_shared)),
		(map { "SELECT lockfence.$_('held', $token)" } qw(renew release is_held guard force_release)),
		q{SELECT lockfence.acquire('free', 'intruder', durable => false)},
		q{CALL lockfence.wait_for('free', 'intruder')},
		q{SELECT lockfence.watch('held', NULL, '0')},
		"INSERT INTO report VALUES ($shared)";
	like($calls{$_}->sqlstate, qr/^(?:LF004|55000|42883)$/, "$_ fails") for sort keys %calls;

	install_release('current');
	$cluster->stop($forgotten);
	$cluster->start($forgotten);
	is(sql($forgotten, $LOCKS), $before, 'with the new files and a restart, the locks are as they were');
	is(sql($forgotten, "SELECT lockfence.renew('held', $token)"), 't', 'and lock calls work');
	return;
}

for my $release (releases()) {
	install_release($release);
	my $cluster = Lockfence::Cluster->new(prefix => "from_${release}_", conf => "lockfence.timeout = 60s\nlog_statement = none");
	my $first   = $cluster->primary;
	my $stored  = store_application($first);

	# As the manual of that release asked.
	sql($first, 'ALTER DATABASE app SET lockfence.min_standbys = 1');
	Lockfence::Workload::create_tables($first);

	subtest "$release: the standbys restart, and one takes over" => \&switch_over,               $cluster, $release;
	subtest "$release: the update"                               => \&update,                    $cluster, $first;
	subtest "$release: what it stored, after one more failover"  => \&fail_over_once_more,       $cluster, $stored;
	subtest "$release: a standby that still has it is promoted"  => \&promote_forgotten_standby, $cluster, $release;
	$cluster->stop($cluster->nodes);
}

done_testing();
