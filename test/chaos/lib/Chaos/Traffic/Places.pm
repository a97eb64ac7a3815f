# Workloads about places in the queue. Beside these, Caller sends a share of
# every workload's acquires through enqueue.
package Chaos::Traffic::Places;

use strict;
use warnings FATAL => 'all';

use List::Util qw(shuffle);

use Chaos::System qw(nap one_of);
use Chaos::Traffic::Requests qw(start_enqueue enqueue start_withdraw is_grant release_grant give_up pursue);
use Chaos::Traffic::Runs qw(present_run);
use Lockfence::Wait qw(now);

# A place lasts 10 s, and the checker allows a little more for each restart.
my $LAPSED_SECONDS = 10.3;

sub workloads
{
	return map { +{ %{$_}, needs => 'this version' } } (
		{ name => 'gatherer', sessions => 2, round => \&_ask_for_many },
		{ name => 'line', sessions => 3, round => \&_stand_in_line },
		{ name => 'withdrawer', clients => 2, through_pooler => 1, sessions => 3, round => \&_race_a_withdrawal },
		{ name => 'deserter', round => \&_leave_dead_waiters });
}

sub _request
{
	my ($caller, $lock, %facts) = @_;
	return { %facts, lock => $lock, request => $caller->new_label };
}

# Requests of every kind share a call, on the locks of the other workloads.
sub _ask_for_many
{
	my @callers = @_;
	my @pool = shuffle map { "set-$_" } 0 .. 11;
	my @kinds = shuffle(
		['queue'],
		['queue'],
		['shared'],
		[ 'shared', shared => 1 ],
		[ 'semaphore', shared => 1, max_holders => 2 ],
		[ 'once', run => present_run() ],
		[ 'volatile-' . int rand 4, volatile => 1 ],
		[ join ',', @pool[ 0, 1 ] ],
		[ join(',', @pool[ 1 .. 3 ]), count => 2 ]);
	my @requests = map { _request($callers[0], @{$_}, ttl => 0.3) } @kinds[ 0 .. 1 + rand 4 ];
	pursue(\@callers, one_of(0, 0.5, 0.5), sub { release_grant($callers[0], @_) }, @requests);
	return nap(0.02);
}

# A queued waiter keeps its place, before or behind a blocking one, on whichever connection it calls.
sub _stand_in_line
{
	my ($holder, $queued, $blocking) = @_;
	my $lock = 'line-' . $holder->new_label;
	my $token = $holder->acquire($lock, ttl => 2) or return;
	my $request = _request($queued, $lock, ttl => 1);
	my @arrivals = (
		sub { enqueue($queued, 0, $request) },
		sub { $blocking->start_acquire($lock, ttl => 0.05, wait => 2) });
	for my $arrive (shuffle @arrivals)
	{
		$arrive->();
		nap(0.02);
		$holder->queue($lock);
	}
	$queued->hang_up if rand() < 0.1;
	enqueue(one_of($holder, $queued), 0, $request);
	$holder->release($lock, $token);
	pursue([ $holder, $queued ], $holder->patience, sub { release_grant($queued, @_) }, $request);
	return $blocking->finish;
}

# The request's turn, a call on it and its withdrawal come in any order. Some
# pauses are long, so that a failover finds a grant unclaimed or just withdrawn.
sub _race_a_withdrawal
{
	my ($holder, $waiter, $withdrawer) = @_;
	my $lock = 'raced-' . $holder->new_label;
	my $token = $holder->acquire($lock, ttl => 1) or return;
	my $request = _request($waiter, $lock, ttl => 60, run => one_of(0, 1));
	my $function = $request->{run} ? 'acquire_once' : 'acquire';
	my $pause = sub { nap(one_of(0, 0, 0, rand 0.002, rand 0.02, rand 0.2)) };
	my @steps = (
		sub { $holder->release($lock, $token) },
		sub { start_withdraw($withdrawer, $request) },
		one_of(
			sub { start_enqueue($waiter, 0, $request) },
			sub { start_enqueue($waiter, 0.2, $request) },
			sub { $waiter->start_acquire($lock, %{$request}{qw(request ttl run)}, function => $function, wait => 0.2) },
			sub { }));
	$withdrawer->ensure_connected;
	enqueue($waiter, 0, $request) if rand() < 0.8;
	for my $step (shuffle @steps)
	{
		$pause->();
		$step->();
	}
	my ($answer, $kept) = map { scalar $_->finish } $waiter, $withdrawer;
	$waiter->is_held($lock, $answer) if is_grant($answer);
	$withdrawer->was_unknown ? give_up($withdrawer, $request) : release_grant($withdrawer, $request, $kept);

	$pause->();
	$holder->acquire($lock, ttl => 0.05);
	return pursue([$waiter], 0, sub { release_grant($waiter, @_) }, $request);
}

# The client comes back to each lock in a later round, so that no round takes as long as a place lasts.
my @deserted;

sub _leave_dead_waiters
{
	my ($caller) = @_;
	$caller->acquire((shift @deserted)->{lock}, ttl => 0.05) while @deserted && $deserted[0]{due} < now();

	my $lock = 'deserted-' . $caller->new_label;
	my $token = $caller->acquire($lock, ttl => 0.5) or return nap(0.1);
	enqueue($caller, 0, map { _request($caller, $lock, ttl => 3600, one_of(qw(shared run)) => rand() < 0.6) } 0 .. rand 3);
	push @deserted, { lock => $lock, due => now() + $LAPSED_SECONDS };
	$caller->release($lock, $token) if rand() < 0.8;
	return nap(0.1);
}

1;
