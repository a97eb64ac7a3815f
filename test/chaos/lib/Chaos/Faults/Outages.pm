# Faults that interrupt service. Each returns with all three nodes back, and
# records what the checker must know: "restart" around every moment at which
# the primary may have changed or crashed, "deposed" around every moment at
# which a node may have a successor, and "no-quorum" only while that is certain.
package Chaos::Faults::Outages;

use strict;
use warnings FATAL => 'all';

use Chaos::Connection;
use Chaos::Faults::Disturbances qw(some_backend keeper cancel_all);
use Chaos::System qw(nap wait_until read_file);

sub kinds
{
	return (
		{ name => 'kill-backend', inject => \&_kill_backend },
		{ name => 'kill-keeper', inject => \&_kill_keeper, needs => 'keeper' },
		{ name => 'kill-primary', inject => \&_kill_primary },
		{ name => 'fail-over', inject => \&_fail_over, is_failover => 1 },
		{ name => 'depose-primary', inject => \&_depose_primary, is_failover => 1 },
		{ name => 'freeze-both-standbys', inject => \&_freeze_both_standbys },
		{ name => 'cut-off-both-standbys', inject => \&_cut_off_both_standbys },
		{ name => 'drop-synchronous-names', inject => \&_drop_synchronous_names },
		{ name => 'fill-disk', inject => \&_fill_disk, needs => 'small_disk' });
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
	my $session = sub { $primary->query('SELECT pg_backend_pid()') // 0 };
	my $before = wait_until('the primary answers', $session);
	return _restart(
		$faults,
		sub {
			wait_until('a victim is killed', sub { $primary->kill_child($find_victim->()) });
			wait_until('the primary restarts', sub { $session->() != $before });
		});
}

sub _kill_primary
{
	my ($faults) = @_;
	my $primary = $faults->cluster->primary;
	return _restart($faults, sub { $primary->kill_all; $primary->start });
}

sub _fill_disk
{
	my ($faults) = @_;
	my $primary = $faults->cluster->primary;
	my $log_start = -s $primary->log_file;
	return _restart(
		$faults,
		sub {
			$primary->fill_disk;
			nap(0.2);
			wait_until(
				'the primary runs out of room for WAL',
				sub {
					$primary->fill_disk;
					$primary->query('SELECT pg_switch_wal()');
					return read_file($primary->log_file, $log_start) =~ /PANIC:.*No space left/;
				});
			$primary->kill_all;
			$primary->free_disk;
			$primary->start;
		});
}

sub _restart
{
	my ($faults, $crash) = @_;
	return $faults->restart(
		sub {
			$crash->();
			$faults->repair('standby');
			$faults->cluster->settle;
		});
}

sub _fail_over
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $old = $cluster->primary;
	$faults->restart(
		sub {
			$old->kill_all;
			_isolate_primary($faults);
			$cluster->promote;
		});
	$old->become_copy_of($cluster->primary);
	return $cluster->settle;
}

# The old primary goes on running, with its clients, beside its successor.
sub _depose_primary
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $old = $cluster->primary;
	my $replace = sub {
		$faults->restart(sub { $cluster->promote });
		_provoke($old);
		$old->kill_all;
	};
	$faults->during(
		deposed => { node => $old->name },
		sub {
			_isolate_primary($faults);
			$faults->during('no-quorum' => { node => $old->name }, $replace);
		});
	$old->become_copy_of($cluster->primary);
	return $cluster->settle;
}

sub _freeze_both_standbys
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	$faults->repair('standby');
	$_->freeze for $cluster->standbys;
	_go_without_quorum($faults);
	$_->thaw for $cluster->standbys;
	return $cluster->settle;
}

sub _cut_off_both_standbys
{
	my ($faults) = @_;
	_isolate_primary($faults);
	_go_without_quorum($faults);
	return _reconnect_standbys($faults->cluster);
}

# What a failover manager does when it loses its standbys.
sub _drop_synchronous_names
{
	my ($faults) = @_;
	my $primary = $faults->cluster->primary;
	_isolate_primary($faults);
	_reconfigure($primary, q{SET synchronous_standby_names = ''});
	_go_without_quorum($faults);
	_reconfigure($primary, 'RESET synchronous_standby_names');

	# Until commits wait again, a failover could lose a client's table writes.
	wait_until('commits wait for a standby', sub { _commit_waits($primary) });
	return _reconnect_standbys($faults->cluster);
}

sub _commit_waits
{
	my ($node) = @_;
	my $committer = Chaos::Connection->new($node->home) or return 0;
	$committer->send_query(q{SELECT pg_logical_emit_message(true, 'chaos', '')});
	$committer->result(0.02);
	return $node->query(q{SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep'});
}

sub _reconfigure
{
	my ($node, $change) = @_;
	for my $sql ("ALTER SYSTEM $change", 'SELECT pg_reload_conf()')
	{
		wait_until("the server runs $sql", sub { defined $node->query($sql) });
	}
	return;
}

sub _isolate_primary
{
	my ($faults) = @_;
	$faults->repair('standby');
	$_->cut_off for $faults->cluster->standbys;
	return;
}

sub _reconnect_standbys
{
	my ($cluster) = @_;
	$_->follow($cluster->primary) for $cluster->standbys;
	return $cluster->settle;
}

sub _go_without_quorum
{
	my ($faults) = @_;
	my $primary = $faults->cluster->primary;
	return $faults->during(
		'no-quorum' => { node => $primary->name },
		sub { _provoke($primary) });
}

# Cancels free the clients that are stuck on a node with no quorum to call it
# again, and are themselves a way in which an unconfirmed commit reports success.
sub _provoke
{
	my ($node) = @_;
	for my $seconds (0.1, 0.35)
	{
		cancel_all($node);
		nap($seconds);
	}
	return;
}

1;
