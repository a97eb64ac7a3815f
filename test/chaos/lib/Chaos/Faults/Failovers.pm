# Faults after which another node is the primary. Each returns with all three
# nodes back.
package Chaos::Faults::Failovers;

use strict;
use warnings FATAL => 'all';

use Chaos::Faults::Outages qw(isolate_primary provoke cut_power reconfigure);
use Chaos::System qw(nap);
use Lockfence::Cluster qw(ask insist);
use Lockfence::Release qw(install_release);
use Lockfence::Wait qw(wait_until);

# Where in its WAL segment a diverging primary stops writing.
my $DIVERGED_OFFSET = 900_000;

sub kinds
{
	return map { +{ %{$_}, is_failover => 1 } } (
		{ name => 'upgrade', inject => \&_upgrade, needs_lockfence => 1, weight => 0, comes_first => 1 },
		{ name => 'fail-over', inject => \&_fail_over },
		{ name => 'depose-primary', inject => \&_depose_primary },
		{ name => 'power-cut-and-fail-over', inject => \&_fail_over_after_power_cut },
		{ name => 'promote-lagging-standby', inject => \&_promote_lagging_standby },
		{ name => 'promote-asynchronous-standby', inject => \&_promote_asynchronous_standby },
		{ name => 'rejoin-diverged-primary', inject => \&_rejoin_diverged_primary });
}

sub _fail_over
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	return _replace_primary($faults, sub { $cluster->kill_nodes($cluster->primary) });
}

# Only what a standby had flushed is left.
sub _fail_over_after_power_cut
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	$faults->repair('standby');
	return _replace_primary($faults, sub { cut_power($faults); $cluster->start($cluster->standbys) });
}

sub _replace_primary
{
	my ($faults, $kill_it) = @_;
	my $cluster = $faults->cluster;
	my $old = $cluster->primary;
	$faults->restart(
		sub {
			$kill_it->();
			$faults->repair('standby');
			$cluster->promote;
		});
	return $cluster->rejoin($old);
}

# The old primary goes on running, with its clients, beside its successor.
sub _depose_primary
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $old = $cluster->primary;
	my $replace = sub {
		$faults->restart(sub { $cluster->promote });
		provoke($old);
		$cluster->kill_nodes($old);
	};
	$faults->during(
		deposed => { node => $old->name },
		sub {
			isolate_primary($faults);
			$faults->during('no-quorum' => { node => $old->name }, $replace);
		});
	return $cluster->rejoin($old);
}

sub _promote_asynchronous_standby
{
	my ($faults, $choice) = @_;
	my $primary = $faults->cluster->primary;
	my $count_asynchronous =
	  q{SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = 'async'};
	return _promote_lagging_standby(
		$faults, $choice,
		sub {
			reconfigure($primary, q{SET synchronous_standby_names = ''});
			wait_until('both standbys are asynchronous', sub { (ask($primary, $count_asynchronous) // 0) == 2 });
		});
}

# An unsound failover: what the other standby alone has confirmed is lost, and that is one grant at least.
sub _promote_lagging_standby
{
	my ($faults, $choice, $prepare) = @_;
	my $cluster = $faults->cluster;
	my $old = $cluster->primary;
	my ($lagging, $other) = ($cluster->standbys)[ $choice % 2, 1 - $choice % 2 ];
	$faults->repair('standby');
	my $fall_behind = sub {
		$cluster->catch_up($lagging);
		$prepare->() if $prepare;
		$cluster->cut_off($lagging);
		$faults->await_service;
		nap(0.3);
		$cluster->kill_nodes($old, $other);
	};
	return $faults->restart(
		sub {
			$faults->during(lost => { node => $old->name }, $fall_behind);
			$cluster->promote_node($lagging);
			$cluster->rejoin($other, $old);
		});
}

# The old primary comes back as the only standby, without pg_rewind. It has
# written more than its successor, within the segment in which they forked, so
# at each try it streams for a moment and reports a position that is too high.
sub _rejoin_diverged_primary
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $old = $cluster->primary;
	my $diverge = sub {
		insist($old, 'SELECT pg_switch_wal()');
		isolate_primary($faults);
		insist(
			$old, qq{SET synchronous_commit = local;
			SELECT pg_logical_emit_message(true, 'chaos', repeat('x', $DIVERGED_OFFSET - file_offset))
			FROM pg_walfile_name_offset(pg_current_wal_insert_lsn())});
		$cluster->kill_nodes($old);
	};
	my $pretend = sub {
		$faults->announce_primary;
		$cluster->demote($old);
		$old->start;
		provoke($cluster->primary);
		$old->stop('immediate');
	};
	$faults->restart(
		sub {
			$diverge->();
			my $new = $cluster->promote_node($cluster->most_advanced_standby);
			$faults->during('no-quorum' => { node => $new->name }, $pretend);
			$cluster->follow(grep { $_ != $old } $cluster->standbys);
		});
	return $cluster->rejoin($old);
}

# From 1.1.0, in the manual's steps, with traffic in each of the states between.
# Lock calls fail until the update, so holders with grace must outlive all that time.
sub _upgrade
{
	my ($faults) = @_;
	my $cluster = $faults->cluster;
	my $old = $cluster->primary;
	my $version = insist($old, q{SELECT extversion FROM pg_extension WHERE extname = 'lockfence'});
	die "the upgrade begins from $version\n" if $version ne '1.1.0';
	install_release('current');
	nap(0.5);
	for my $standby ($cluster->standbys)
	{
		$cluster->stop($standby);
		$cluster->start($standby);
	}
	$faults->restart(
		sub {
			$cluster->kill_nodes($old);
			$faults->during(outage => {}, sub { $cluster->promote; $faults->announce_primary; nap(1.5) });
			insist($cluster->primary, 'ALTER EXTENSION lockfence UPDATE');
		});
	$cluster->rejoin($old);
	$faults->traffic->start_this_version;
	return $faults->traffic->await_rounds(1);
}

1;
