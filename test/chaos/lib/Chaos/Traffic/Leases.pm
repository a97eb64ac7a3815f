# Workloads of lock calls alone.
package Chaos::Traffic::Leases;

use strict;
use warnings FATAL => 'all';

use Chaos::System qw(nap);

my @TRANSACTIONS = (
	'BEGIN',
	'BEGIN READ ONLY',
	'BEGIN ISOLATION LEVEL REPEATABLE READ',
	'BEGIN ISOLATION LEVEL SERIALIZABLE');

sub workloads
{
	my @workloads = (
		{ name => 'churner', clients => 4, round => \&_churn },
		{ name => 'queuer', clients => 3, round => \&_queue_up },
		{ name => 'leader', clients => 2, round => \&_lead },
		{ name => 'volatile', clients => 1, round => \&_churn_volatile },
		{ name => 'observer', clients => 1, round => \&_observe });
	return map { +{ %{$_}, settings => \&_settings } } @workloads;
}

sub _one_of
{
	my @choices = @_;
	return $choices[ rand @choices ];
}

# Every other client is impatient, and asks not to wait for disk or standby.
sub _settings
{
	my ($number) = @_;
	return $number % 2
	  ? [qw(lockfence.timeout=250ms synchronous_commit=off)]
	  : [qw(lockfence.timeout=2s)];
}

# Short grants on a few locks, taken and ended in every way.
sub _churn
{
	my ($session) = @_;
	my $lock = 'churn-' . int rand 12;
	my $ttl = _one_of(0.02, 0.1, 0.3);
	my $take = _one_of(\&_take_with_retries, \&_take_and_roll_back, \&_take_plainly);
	my $token = $take->($session, $lock, $ttl) or return nap(0.002);
	for (1 .. rand 4)
	{
		nap($ttl * (0.8 + rand 0.4)) if rand() < 0.01;
		rand() < 0.5
		  ? $session->renew($lock, $token, ttl => _one_of(0.01, $ttl))
		  : $session->is_held($lock, $token);
	}
	my $ending = rand;
	return $session->hang_up if $ending < 0.003;
	return if $ending < 0.02;
	$ending < 0.1 ? $session->force_release($lock, $token) : $session->release($lock, $token);
	$session->renew($lock, $token, ttl => $ttl) if rand() < 0.2;
	return;
}

# All share one holder text, which must give none of them a right to the lock.
sub _take_plainly
{
	my ($session, $lock, $ttl) = @_;
	return $session->acquire($lock, ttl => $ttl, holder => 'anyone', ephemeral => rand() < 0.3);
}

# Now and then it retries a call that was answered, as if the reply were lost.
sub _take_with_retries
{
	my ($session, $lock, $ttl, %facts) = @_;
	my $request = $session->new_label;
	my $token;
	for (1 .. 4)
	{
		$token = $session->acquire($lock, %facts, ttl => $ttl, request => $request) // $token;
		last if !$session->was_unknown && rand() < 0.8;
	}
	return $token;
}

sub _take_and_roll_back
{
	my ($session, $lock, $ttl) = @_;
	$session->ensure_connected;
	my $token = $session->execute(_one_of(@TRANSACTIONS))
	  && $session->acquire($lock, ttl => $ttl, rolled_back => 1);
	$session->roll_back;
	return $token;
}

sub _churn_volatile
{
	my ($session) = @_;
	my $lock = 'volatile-' . int rand 4;
	my @facts = (volatile => 1, ttl => 0.1);
	my $token = $session->acquire($lock, @facts) or return nap(0.01);
	$session->renew($lock, $token, @facts) if rand() < 0.5;
	$session->release($lock, $token, volatile => 1) if rand() < 0.98;
	$session->is_held($lock, $token, volatile => 1);
	return nap(0.003);
}

sub _queue_up
{
	my ($session) = @_;
	my %facts = (wait => _one_of(0, 0.005, 1, 1, 1), procedure => rand() < 0.3);
	my $token =
	  rand() < 0.2
	  ? _take_with_retries($session, 'queue', 0.2, %facts)
	  : $session->acquire('queue', %facts, ttl => 0.2);
	return if !$token;
	$session->queue('queue') if rand() < 0.5;
	$session->release('queue', $token) if rand() < 0.998;
	return;
}

# A lease long enough to outlive a failover, and a rival who wants it.
sub _lead
{
	my ($session) = @_;
	my $token = _take_with_retries($session, 'leader', 3, wait => 0.1) or return;
	for (1 .. 15)
	{
		my $leads =
		  rand() < 0.5
		  ? $session->renew('leader', $token, ttl => 3)
		  : $session->is_held('leader', $token);
		return if !$leads && !$session->was_unknown;
		$session->consider_moving;
		nap(0.01);
	}
	for (1 .. 3)
	{
		$session->release('leader', $token);
		last if !$session->was_unknown;
	}
	return;
}

# Asks about other clients' grants, and notes who is in the queue.
sub _observe
{
	my ($session) = @_;
	my $lock = _one_of('leader', 'queue', 'churn-0');
	$session->queue('queue');
	my $token = $session->call(
		watch => $lock,
		{}, q{SELECT token FROM lockfence.watch($1, NULL, '10 ms')}, $lock);
	$session->is_held($lock, $token) if $token;
	return nap(0.005);
}

1;
