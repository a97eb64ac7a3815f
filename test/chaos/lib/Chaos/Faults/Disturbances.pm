# Faults that leave the cluster in service. Each takes the Chaos::Faults object
# and a seeded number with which it chooses its victim.
package Chaos::Faults::Disturbances;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use Time::HiRes ();

use Lockfence::Cluster qw(ask insist);
use Lockfence::Wait qw(wait_until);

our @EXPORT_OK = qw(some_backend keeper cancel_all);

my $CLIENTS = q{backend_type = 'client backend' AND pid <> pg_backend_pid()};
my @CLOCK_STEPS = (3600, -3600, 2, -2);
my $PAST_A_LIBRARY_LEASE = 1.5;

# The libraries take part only if they can be paused. The planted functions lack columns that they read.
sub kinds
{
	return (
		{ name => 'pause-holder', weight => 12, inject => \&_pause_holder, encore => 1 },
		{ name => 'kill-client', weight => 8, inject => \&_kill_client },
		{ name => 'cancel', weight => 10, inject => \&_cancel },
		{ name => 'terminate-backend', weight => 6, inject => \&_terminate_backend },
		{ name => 'terminate-keeper', weight => 6, inject => \&_terminate_keeper, needs_lockfence => 1 },
		{ name => 'step-clock', weight => 6, inject => \&_step_clock },
		{ name => 'freeze-standby', weight => 4, inject => \&_freeze_standby },
		{ name => 'cut-off-standby', weight => 4, inject => \&_cut_off_standby },
		{ name => 'kill-pooler', weight => 2, inject => \&_kill_pooler },
		{ name => 'pause-pooler', weight => 2, inject => \&_pause_pooler },
		{ name => 'pause-library', weight => 4, inject => \&_pause_library, needs_libraries => 1 });
}

sub some_backend
{
	my ($node, $choice) = @_;
	return _choose($node, $choice, 'a backend is busy',
		"SELECT pid FROM pg_stat_activity WHERE $CLIENTS AND state <> 'idle'");
}

sub keeper
{
	my ($node) = @_;
	return _choose($node, 0, 'the keeper runs',
		q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'});
}

sub cancel_all
{
	my ($node) = @_;
	return insist($node,
		"SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE $CLIENTS");
}

sub _choose
{
	my ($node, $choice, $what, $sql) = @_;
	my @candidates = split /\n/, wait_until($what, sub { ask($node, $sql) });
	return $candidates[ $choice % @candidates ];
}

# Only those who write under a short lease are paused, and for longer than it.
sub _pause_holder
{
	my ($faults, $choice) = @_;
	my $traffic = $faults->traffic;
	$faults->repair('holder');
	my $client = _choose(
		$faults->cluster->primary, $choice, 'a writer holds a lock',
		q{SELECT split_part(holder, '.', 1) FROM lockfence.locks WHERE holder LIKE 'writer%' ORDER BY name});
	$traffic->signal($client, 'STOP');
	return $faults->repair_later(
		holder => 2 * $traffic->writer_ttl,
		sub { $traffic->signal($client, 'CONT') });
}

# Half of the time it is one that may be in a transaction.
sub _pause_library
{
	my ($faults, $choice) = @_;
	my $traffic = $faults->traffic;
	$faults->repair('library', 'pooler');
	my $locks = $choice % 2 ? 'held' : '(led|shard)';
	my $client = _choose(
		$faults->cluster->primary, $choice >> 1, 'a library holds a lock',
		qq{SELECT holder FROM lockfence.grants WHERE name ~ '^library-$locks' ORDER BY name});
	$traffic->signal($client, 'STOP');
	return $faults->repair_later(library => $PAST_A_LIBRARY_LEASE, sub { $traffic->signal($client, 'CONT') });
}

sub _kill_pooler
{
	my ($faults) = @_;
	my $pooler = $faults->traffic->pooler($faults->cluster->primary);
	$faults->repair('pooler');
	$pooler->stop;
	return $faults->repair_later(pooler => 0.2, sub { $pooler->start });
}

# The signals USR1 and USR2 are PgBouncer's PAUSE and RESUME.
sub _pause_pooler
{
	my ($faults, $choice) = @_;
	my $pooler = $faults->traffic->pooler($faults->cluster->primary);
	my ($pause, $resume) = $choice % 2 ? qw(STOP CONT) : qw(USR1 USR2);
	$faults->repair('pooler');
	$pooler->signal($pause);
	return $faults->repair_later(pooler => $PAST_A_LIBRARY_LEASE, sub { $pooler->signal($resume) });
}

sub _kill_client
{
	my ($faults, $choice) = @_;
	my @clients = $faults->traffic->clients;
	return $faults->traffic->replace($clients[ $choice % @clients ]);
}

sub _cancel
{
	my ($faults) = @_;
	return cancel_all($faults->cluster->primary);
}

sub _terminate_backend
{
	my ($faults, $choice) = @_;
	my $primary = $faults->cluster->primary;
	return insist($primary, 'SELECT pg_terminate_backend($1)', some_backend($primary, $choice));
}

sub _terminate_keeper
{
	my ($faults) = @_;
	my $primary = $faults->cluster->primary;
	insist($primary, 'SELECT pg_terminate_backend($1)', keeper($primary));
	return $faults->traffic->await_stalls;
}

sub _step_clock
{
	my ($faults, $choice) = @_;
	my $primary = $faults->cluster->primary;
	my $step = $CLOCK_STEPS[ $choice % @CLOCK_STEPS ];
	$faults->repair('clock');
	$primary->shift_clock($step);
	wait_until(
		'the server sees its clock step',
		sub {
			my $seen = ask($primary, 'SELECT extract(epoch FROM clock_timestamp())');
			return $seen && abs($seen - Time::HiRes::time() - $step) < 1;
		});
	$faults->traffic->await_stalls;
	return $faults->repair_later(clock => 0.6, sub { $primary->shift_clock(0) });
}

sub _freeze_standby
{
	my ($faults, $choice) = @_;
	my $standby = ($faults->cluster->standbys)[ $choice % 2 ];
	$faults->repair('standby');
	$faults->cluster->freeze($standby);
	return $faults->repair_later(standby => 1, sub { $faults->cluster->thaw($standby) });
}

sub _cut_off_standby
{
	my ($faults, $choice) = @_;
	my $standby = ($faults->cluster->standbys)[ $choice % 2 ];
	$faults->repair('standby');
	$faults->cluster->cut_off($standby);
	return $faults->repair_later(standby => 1, sub { $faults->cluster->follow($standby) });
}

1;
