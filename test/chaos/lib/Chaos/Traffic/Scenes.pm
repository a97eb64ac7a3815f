# Workloads in which one client plays several parts, each on a connection of its
# own, to bring about the orders of events that chance would rarely find.
#
# A call marked "behind" is made while another part stalls in a transaction,
# which it does until that call returns or the client runs out of patience.
package Chaos::Traffic::Scenes;

use strict;
use warnings FATAL => 'all';

use Chaos::System qw(nap);
use Chaos::Traffic::Writers qw(counter raise_mark read_count stage_count commit add_entry);
use Lockfence::Wait qw(now);

my $SHORT_TTL = 0.15;

sub workloads
{
	my %rounds = (
		'stalled-caller' => \&_stall_after_lock_call,
		'stalled-writer' => sub { _stall_after_write(@_, 'keyed') },
		'stalled-guard' => sub { _stall_after_write(@_, 'guarded') },
		'late-commit' => \&_commit_after_next_grant,
		'late-update' => \&_update_after_next_read,
		'late-insert' => \&_insert_after_next_insert,
		'handoff' => \&_hand_off);
	return { name => 'pruner', round => \&_prune_between_writes, needs => 'this version' },
	  map { +{ name => $_, sessions => 2, stalls => !/\Alate-/, round => $rounds{$_} } } keys %rounds;
}

sub _stall_after_lock_call
{
	my ($staller, $rival) = @_;
	my $lock = 'stalled-' . $staller->new_label;
	$staller->ensure_connected;
	my $token =
		 $staller->execute('BEGIN')
	  && $staller->execute('INSERT INTO scratch VALUES ($1)', $lock)
	  && $staller->acquire($lock, ttl => 30, rolled_back => 1);
	$rival->acquire($lock, ttl => 30, behind => 'caller') if $token;
	$staller->roll_back;
	return if !$token;
	$staller->call(leftovers => $lock, {}, 'SELECT count(*) FROM scratch WHERE entry = $1', $lock);
	$staller->is_held($lock, $token);
	$staller->release($lock, $token);
	return nap(0.05);
}

# Takes the lock for a short lease, as a holder that is about to outstay it.
sub _open_counter
{
	my ($caller, $style, $lock, %facts) = @_;
	my $token = $caller->acquire($lock, ttl => $SHORT_TTL, wait => 1, %facts) or return;
	my $counter = counter($caller, $style, $lock, $token, %facts);
	return raise_mark($counter) && read_count($counter) ? $counter : undef;
}

sub _write_count
{
	my ($counter) = @_;
	return stage_count($counter) ? commit($counter) : $counter->{caller}->roll_back;
}

sub _stall_after_write
{
	my ($staller, $successor, $style) = @_;
	my $lock = "stalled-$style";
	my $stale = _open_counter($staller, $style, $lock) or return;
	return $staller->roll_back if !stage_count($stale);
	my $fresh = _open_counter($successor, $style, $lock, behind => 'writer');
	_write_count($fresh) if $fresh;
	return commit($stale);
}

sub _commit_after_next_grant
{
	my ($holder, $successor) = @_;
	my $stale = _open_counter($holder, 'guarded', 'late-commit') or return;
	return $holder->roll_back if !stage_count($stale);
	$successor->acquire('late-commit', ttl => 0.05, wait => 1);
	return commit($stale);
}

sub _update_after_next_read
{
	my ($holder, $successor) = @_;
	my $stale = _open_counter($holder, 'keyed', 'late-update') or return;
	my $fresh = _open_counter($successor, 'keyed', 'late-update') or return;
	_write_count($_) for $stale, $fresh;
	return;
}

sub _insert_after_next_insert
{
	my ($holder, $successor) = @_;
	my $stale = $holder->acquire('ledger', ttl => 0.05, wait => 1) or return;
	my $fresh = $successor->acquire('ledger', ttl => 0.05, wait => 1) or return;
	add_entry($successor, $fresh);
	add_entry($holder, $stale);
	$successor->release('ledger', $fresh);
	return nap(0.3);
}

# Pruning must neither let a stale write in, nor shut out a live holder whose key has no mark yet.
sub _prune_between_writes
{
	my ($caller) = @_;
	my ($spared, $pruned) = map { 'pruned-' . $caller->new_label } 1 .. 2;
	my $live = $caller->acquire($spared, ttl => 5) or return;
	my $stale = $caller->acquire($pruned, ttl => 0.01) or return;
	my $fresh = $caller->acquire($pruned, ttl => 0.01, wait => 1) or return;
	my $write = sub {
		my ($lock, $token) = @_;
		$caller->call(write => $lock, { fenced => 1, token => $token },
			'INSERT INTO pruned VALUES ($1, $2) RETURNING true', $lock, $token);
	};
	my $prune = sub { $caller->call(prune => $pruned, {}, q{SELECT lockfence.prune_marks('pruned', $1)}, @_) };

	$write->($pruned, $fresh);
	nap(0.02);
	$prune->(undef);
	$write->($spared, $live);
	$prune->($fresh + 1);
	$write->($pruned, $stale);
	$caller->release($spared, $live);
	return nap(0.05);
}

# The holder releases with a waiter in the queue, and at once asks again.
sub _hand_off
{
	my ($holder, $waiter) = @_;
	my $lock = 'handoff-' . $holder->new_label;
	my $patience = $holder->patience;
	my $token = $holder->acquire($lock, ttl => 3 * $patience) or return;
	$waiter->start_acquire($lock, ttl => 1, wait => $patience);
	my $deadline = now() + 1;
	nap(0.005) while !$holder->queue($lock) && now() < $deadline;

	# Left held, the lock would keep the waiter for as long as it is willing.
	for (1 .. 10)
	{
		$holder->release($lock, $token);
		last if !$holder->was_unknown;
	}
	my $jumped = $holder->acquire($lock, ttl => 0.1);
	$holder->release($lock, $jumped) if $jumped;
	$token = $waiter->finish;
	$waiter->release($lock, $token) if $token;
	return nap(0.05);
}

1;
