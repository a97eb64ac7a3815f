# Workloads of shared locks and semaphores.
package Chaos::Traffic::Shared;

use strict;
use warnings FATAL => 'all';

use Chaos::System qw(nap one_of);
use Chaos::Traffic::Writers qw(count_under_lock);

sub workloads
{
	return map { +{ %{$_}, needs => 'extension' } } (
		{ name => 'reader', clients => 2, through_pooler => 1, round => \&_read },
		{ name => 'writer-shared', round => \&_write },
		{ name => 'semaphore', clients => 3, round => \&_take_a_slot },
		{ name => 'full-semaphore', round => \&_fill_a_semaphore },
		{ name => 'late-reader', sessions => 2, round => \&_commit_after_a_writer });
}

sub _share
{
	my ($caller, $lock, %facts) = @_;
	return $caller->acquire_with_retries($lock, %facts,
		function => 'acquire_shared',
		form => one_of(qw(try try try strict procedure)));
}

# Leaves a guarded transaction open, or returns false.
sub _stage_reading
{
	my ($caller, $lock, $token) = @_;
	my @guard = ('SELECT true FROM lockfence.guard($1, $2)', $lock, $token);
	return 1
	  if $caller->execute('BEGIN')
	  && $caller->call(guard => $lock, { token => $token }, @guard)
	  && $caller->execute('INSERT INTO readings VALUES ($1)', $token);
	$caller->roll_back;
	return 0;
}

sub _commit_reading
{
	my ($caller, $lock, $token) = @_;
	return $caller->call(write => $lock, { token => $token, guarded => 1 }, 'COMMIT');
}

sub _read
{
	my ($caller) = @_;
	my $token = _share($caller, 'shared', ttl => 0.2, wait => one_of(0, 0.5, 0.5)) or return nap(0.002);
	$caller->queue('shared') if rand() < 0.2;
	$caller->renew('shared', $token, ttl => 0.2) if rand() < 0.3;
	_commit_reading($caller, 'shared', $token) if rand() < 0.3 && _stage_reading($caller, 'shared', $token);
	$caller->release('shared', $token) if rand() < 0.998;
	return;
}

sub _write
{
	my ($caller) = @_;
	count_under_lock($caller, 'guarded', 'shared');
	return nap(0.01);
}

# The holders disagree on the limit, and the smallest counts.
sub _take_a_slot
{
	my ($caller) = @_;
	my %facts = (ttl => 0.2, wait => one_of(0, 0.5), max_holders => one_of(1, 2, 2, 2, 3));
	my $token = _share($caller, 'semaphore', %facts, ephemeral => rand() < 0.1) or return nap(0.002);
	rand() < 0.5 ? $caller->renew('semaphore', $token, ttl => 0.2) : $caller->is_held('semaphore', $token);
	my $ending = rand;
	$ending < 0.05 ? $caller->force_release('semaphore', $token) : $caller->release('semaphore', $token)
	  if $ending < 0.998;
	return;
}

sub _fill_a_semaphore
{
	my ($caller) = @_;
	my $lock = 'full-' . $caller->new_label;
	my $limit = one_of(2, 3, undef);
	my @tokens = map { _share($caller, $lock, ttl => 2, max_holders => $limit) // () } 1 .. 4;
	$caller->acquire($lock, ttl => 0.1);
	$caller->start_watch($lock, wait => 0);
	$caller->finish;
	$caller->release($lock, $_) for @tokens;
	$caller->acquire($lock, ttl => 0.1);
	return nap(0.05);
}

# A fellow reader must leave a guarded transaction alone, and a writer must not.
sub _commit_after_a_writer
{
	my ($reader, $other) = @_;
	my $lock = 'late-' . $reader->new_label;
	my $token = _share($reader, $lock, ttl => 0.15) or return;
	_stage_reading($reader, $lock, $token) or return;
	rand() < 0.5 ? _share($other, $lock, ttl => 0.1) : $other->acquire($lock, ttl => 0.1, wait => 1);
	_commit_reading($reader, $lock, $token);
	return nap(0.05);
}

1;
