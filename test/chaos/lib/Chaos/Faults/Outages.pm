# Faults that interrupt service, after which the same node is the primary. Each
# returns with all three nodes back.
package Chaos::Faults::Outages;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use File::Path qw(remove_tree);
use PostgreSQL::Test::Utils qw(system_or_bail);

use Chaos::Faults::Disturbances qw(some_backend keeper cancel_all);
use Chaos::System qw(nap read_file);
use Lockfence::Cluster qw(ask insist);
use Lockfence::Session;
use Lockfence::Wait qw(wait_until);

our @EXPORT_OK = qw(isolate_primary provoke cut_power reconfigure);

# With the time without a quorum that follows, longer than the lease of a holder with grace.
my $DOWN_SECONDS = 1.2;

my $END_KEEPER = q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'};

sub kinds
{
	return (
		{ name => 'kill-backend', inject => \&_kill_backend },
		{ name => 'kill-keeper', inject => \&_kill_keeper, needs_lockfence => 1 },
		{ name => 'kill-primary', inject => \&_kill_primary },
		{ name => 'long-crash', inject => \&_crash_for_long, encore => 1 },
		{ name => 'power-cut', inject => \&_cut_and_restore_power },
		{ name => 'restore-snapshot', inject => \&_restore_snapshot, needs_lockfence => 1 },
		{ name => 'fill-disk', inject => \&_fill_disk },
		{ name => 'freeze-both-standbys', inject => \&_freeze_both_standbys },
		{ name => 'cut-off-both-standbys', inject => \&_cut_off_both_standbys },
		{ name => 'drop-synchronous-names', inject => \&_drop_synchronous_names, encore => 1 });
}

sub isolate_primary
{
	my ($faults) = @_;
	$faults->repair('standby');
	return $faults->cluster->cut_off($faults->cluster->standbys);
}

# For a primary that no standby can hear from.
sub go_without_quorum
{
	my ($faults) = @_;
	my $primary = $faults->cluster->primary;
	return $faults->during('no-quorum' => { node => $primary->name }, sub { provoke($primary) });
}

# Cancels free the clients that are stuck on a node with no quorum to call it
# again, and are themselves a way in which an unconfirmed commit reports success.
# A new keeper does not know what its predecessor left unconfirmed.
sub provoke
{
	my ($node) = @_;
	cancel_all($node);
	nap(0.1);
	ask($node, $END_KEEPER) if rand() < 0.4;
	cancel_all($node);
	return nap(0.35);
}

# All three nodes die at once, and lose what they have not flushed.
sub cut_power
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	$_->set_disk('losing power') for $cluster->nodes;
	nap(0.2);
	$cluster->kill_nodes($cluster->nodes);
	$_->lose_unflushed_writes for $cluster->nodes;
	return;
}

sub _kill_backend
{
	my ($faults, $choice) = @_;
	return _crash_through($faults, sub { some_backend($faults->cluster->primary, $choice) });
}

sub _kill_keeper
{
	my ($faults) = @_;
	return _crash_through($faults, sub { keeper($faults->cluster->primary) });
}

# The postmaster answers the death of a child by restarting all of them.
sub _crash_through
{
	my ($faults, $find_victim) = @_;
	my $primary = $faults->cluster->primary;
	my $find_checkpointer = q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'};
	my $before = insist($primary, $find_checkpointer);
	my $has_restarted = sub { (ask($primary, $find_checkpointer) || $before) != $before };

	# A victim may be on its way out when it is chosen.
	my $kill = sub {
		kill KILL => $find_victim->();
		return eval { wait_until('the primary restarts', $has_restarted, 5) };
	};
	return _restart($faults, sub { wait_until('a victim is killed', $kill) });
}

sub _kill_primary
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	return _restart($faults,
		sub { $cluster->kill_nodes($cluster->primary); $cluster->start($cluster->primary) });
}

# The standbys come back last, so that the outage is known to last until then.
sub _crash_for_long
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $stay_down = sub {
		isolate_primary($faults);
		nap($DOWN_SECONDS);
		$cluster->start($cluster->primary);
		go_without_quorum($faults);
	};
	return _restart(
		$faults,
		sub {
			$cluster->kill_nodes($cluster->primary);
			$faults->during(outage => {}, $stay_down);
			$cluster->follow($cluster->standbys);
		});
}

sub _cut_and_restore_power
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	$faults->repair('standby');
	return _restart($faults, sub { cut_power($faults); $cluster->start($cluster->nodes) });
}

# The primary goes back to its disk as a crash left it, on the same timeline, and must still
# give higher tokens. That takes a record of the counter by a clock that was right.
sub _restore_snapshot
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $primary = $cluster->primary;
	my $snapshot = $primary->basedir . '/snapshot';
	$faults->repair_all;
	_kill_primary($faults);
	my $go_on = sub {
		$cluster->kill_nodes($primary);
		system_or_bail(qw(cp -a), $primary->data_dir, $snapshot);

		# The start takes the counter past the tokens that the snapshot has reserved.
		$cluster->start($primary);
		$cluster->await_streaming($cluster->standbys);
		$faults->await_service;
		nap(0.3);
		$cluster->kill_nodes($cluster->nodes);
	};
	return $faults->restart(
		sub {
			$faults->during(lost => { node => $primary->name }, $go_on);
			remove_tree($primary->data_dir);
			rename $snapshot, $primary->data_dir or die "cannot restore $snapshot: $!\n";
			$cluster->start($primary);
			$cluster->rejoin($cluster->standbys);
		});
}

sub _fill_disk
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $primary = $cluster->primary;
	my $log_start = -s $primary->logfile;
	return _restart(
		$faults,
		sub {
			$primary->set_disk('full');
			nap(0.2);
			wait_until(
				'the primary runs out of room for WAL',
				sub {
					ask($primary, 'SELECT pg_switch_wal()');
					return read_file($primary->logfile, $log_start) =~ /PANIC:.*No space left/;
				});
			$cluster->kill_nodes($primary);
			$primary->set_disk('sound');
			$cluster->start($primary);
		});
}

sub _restart
{
	my ($faults, $crash) = @_;
	return $faults->restart(
		sub {
			$crash->();
			$faults->repair('standby');
			$faults->cluster->await_streaming($faults->cluster->standbys);
		});
}

sub _freeze_both_standbys
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	$faults->repair('standby');
	$cluster->freeze($cluster->standbys);
	go_without_quorum($faults);
	$cluster->thaw;
	return $faults->await_service;
}

sub _cut_off_both_standbys
{
	my ($faults) = @_;
	isolate_primary($faults);
	$faults->during(outage => {}, sub { go_without_quorum($faults) for 1 .. 4 });
	return _reconnect_standbys($faults);
}

# What a failover manager does when it loses its standbys.
sub _drop_synchronous_names
{
	my ($faults) = @_;
	my $primary = $faults->cluster->primary;
	isolate_primary($faults);
	reconfigure($primary, q{SET synchronous_standby_names = ''});
	go_without_quorum($faults);
	reconfigure($primary, 'RESET synchronous_standby_names');

	# Until commits wait again, a failover could lose a client's table writes.
	wait_until('commits wait for a standby', sub { _commit_waits($primary) });
	return _reconnect_standbys($faults);
}

sub _commit_waits
{
	my ($node) = @_;
	my $committer = Lockfence::Session->new($node);
	$committer->start(q{SELECT pg_logical_emit_message(true, 'chaos', '')})->is_answered_within(0.02);
	return ask($node, q{SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND pid = $1},
		$committer->pid);
}

sub reconfigure
{
	my ($node, $change) = @_;
	insist($node, $_) for "ALTER SYSTEM $change", 'SELECT pg_reload_conf()';
	return;
}

sub _reconnect_standbys
{
	my ($faults) = @_;
	$faults->cluster->follow($faults->cluster->standbys);
	return $faults->await_service;
}

1;
