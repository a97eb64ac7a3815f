# Workloads of lock calls alone.
package Chaos::Traffic::Leases;

use strict;
use warnings FATAL => 'all';

use Chaos::System qw(nap one_of);

my @TRANSACTIONS = (
	'BEGIN',
	'BEGIN READ ONLY',
	'BEGIN ISOLATION LEVEL REPEATABLE READ',
	'BEGIN ISOLATION LEVEL SERIALIZABLE');

# Some clients are impatient, and ask not to wait for disk or standby.
sub workloads
{
	my @hasty = (settings => [qw(lockfence.timeout=250ms synchronous_commit=off)]);
	return (
		{ name => 'churner', clients => 2, round => \&_churn },
		{ name => 'hasty-churner', clients => 2, round => \&_churn, @hasty },
		{ name => 'queuer', clients => 2, through_pooler => 1, round => \&_queue_up },
		{ name => 'hasty-queuer', round => \&_queue_up, @hasty },
		{ name => 'leader', through_pooler => 1, round => \&_lead },
		{ name => 'hasty-leader', round => \&_lead, @hasty },
		{ name => 'volatile', round => \&_churn_volatile, @hasty },
		{ name => 'observer', round => \&_observe, @hasty });
}

# Short grants on a few locks, taken and ended in every way.
sub _churn
{
	my ($caller) = @_;
	my $lock = 'churn-' . int rand 12;
	my $ttl = one_of(0.02, 0.1, 0.3);
	my $take = one_of(\&_take_with_retries, \&_take_and_roll_back, \&_take_plainly);
	my $token = $take->($caller, $lock, $ttl) or return nap(0.002);
	for (1 .. rand 4)
	{
		nap($ttl * (0.8 + rand 0.4)) if rand() < 0.01;
		rand() < 0.5
		  ? $caller->renew($lock, $token, ttl => one_of(0.01, $ttl))
		  : $caller->is_held($lock, $token);
	}
	my $ending = rand;
	return $caller->hang_up if $ending < 0.003;
	return if $ending < 0.02;
	$ending < 0.1 ? $caller->force_release($lock, $token) : $caller->release($lock, $token);
	$caller->renew($lock, $token, ttl => $ttl) if rand() < 0.2;
	return;
}

# All share one holder text, which must give none of them a right to the lock.
sub _take_plainly
{
	my ($caller, $lock, $ttl) = @_;
	return $caller->acquire($lock, ttl => $ttl, holder => 'anyone', ephemeral => rand() < 0.3);
}

sub _take_with_retries
{
	my ($caller, $lock, $ttl, %facts) = @_;
	return $caller->acquire_with_retries($lock, %facts, ttl => $ttl);
}

sub _take_and_roll_back
{
	my ($caller, $lock, $ttl) = @_;
	$caller->ensure_connected;
	my $token = $caller->execute(one_of(@TRANSACTIONS))
	  && $caller->acquire($lock, ttl => $ttl, rolled_back => 1);
	$caller->roll_back;
	return $token;
}

sub _churn_volatile
{
	my ($caller) = @_;
	my $lock = 'volatile-' . int rand 4;
	my @facts = (volatile => 1, ttl => 0.1);
	my $token = $caller->acquire($lock, @facts) or return nap(0.01);
	$caller->renew($lock, $token, @facts) if rand() < 0.5;
	$caller->release($lock, $token, volatile => 1) if rand() < 0.98;
	$caller->is_held($lock, $token, volatile => 1);
	return nap(0.003);
}

sub _queue_up
{
	my ($caller) = @_;
	my %facts = (wait => one_of(0, 0.005, 1, 1, 1), form => one_of(qw(try try strict procedure)));
	my $token =
	  rand() < 0.2
	  ? _take_with_retries($caller, 'queue', 0.2, %facts)
	  : $caller->acquire('queue', %facts, ttl => 0.2);
	return if !$token;
	$caller->queue('queue') if rand() < 0.5;
	$caller->release('queue', $token) if rand() < 0.998;
	return;
}

# A lease long enough to outlive a failover, and a rival who wants it.
sub _lead
{
	my ($caller) = @_;
	my $token = _take_with_retries($caller, 'leader', 3, wait => 0.1) or return;
	for (1 .. 15)
	{
		my $leads =
		  rand() < 0.5
		  ? $caller->renew('leader', $token, ttl => 3)
		  : $caller->is_held('leader', $token);
		return if !$leads && !$caller->was_unknown;
		$caller->consider_moving;
		nap(0.01);
	}
	for (1 .. 3)
	{
		$caller->release('leader', $token);
		last if !$caller->was_unknown;
	}
	return;
}

# Asks about other clients' grants, and notes who is in the queue.
sub _observe
{
	my ($caller) = @_;
	my $lock = one_of('leader', 'queue', 'churn-0');
	$caller->queue('queue');
	$caller->start_watch($lock, wait => 0.01);
	my $token = $caller->finish;
	$caller->is_held($lock, $token) if $token;
	return nap(0.005);
}

1;
