# The client libraries: a holder that loses its lease.

use strict;
use warnings;

use File::Temp           qw(tempdir);
use Lockfence::Processes qw(stop_process);
use Lockfence::Scenarios qw(:all);
use Lockfence::Test      qw(new_node);
use POSIX                qw(mkfifo);
use Test::More;

# Nobody is evicted, so it is the guard that stops a stale write.
set_up(new_node('main', conf => "lockfence.evict_after = -1\n"));

sub is_lost {
	my ($seat, $lock) = @_;

	is($lock->outcome('check'),                             'LockLost', 'fails its check');
	is($lock->outcome(sequence => note_script('too late')), 'LockLost', 'begins no transaction');
	is($lock->leave->outcome,                               'LockLost', 'ends in LockLost');
	is($seat->notes,                                        q{},        'and has written nothing');
	return;
}

scenario 'a stopped process', sub {
	my ($seat)      = @_;
	my $client      = $seat->application(worker => $seat->process);
	my $lock        = $client->hold('a', ttl => 3)->block;
	my $transaction = $lock->write_note('stale');

	stop_process($client->worker->pid);
	my $token = $seat->take('a');
	kill 'CONT', $client->worker->pid;
	$lock->await_told;
	is($transaction->leave->outcome, 'LockLost', 'cannot commit');
	is_lost($seat, $lock);
	is($seat->granted('a'),         $token, "leaves its successor's grant alone");
	is($client->visit('b')->outcome, 'ok',   'and goes on with other locks');
};

# No timer can run between the stall and the step after it.
scenario 'a blocked event loop or interpreter', sub {
	my ($seat) = @_;
	my $client = $seat->application;
	my $fifo   = tempdir() . '/fifo';
	my $stall  = command(stall => (fifo => $fifo));
	my ($writer, $checker) = map { $client->hold($_, ttl => 3)->block } qw(a b);
	my $transaction = $writer->write_note('stale');

	mkfifo($fifo, oct 600);
	my $check = $checker->start(sequence => (script => [ $stall, command('check') ]));
	$seat->take($_) for qw(a b);
	open my $end_of_stall, '>', $fifo or die "$fifo: $!\n";
	close $end_of_stall;

	is($check->outcome, 'LockLost', 'finds out at its first check');
	$writer->await_told;
	is($transaction->leave->outcome, 'LockLost', 'cannot commit');
	is_lost($seat, $writer);
};

# The grant's reply is late by a third of the lease, which a client must count as spent.
scenario 'a silent network', sub {
	my ($seat) = @_;
	my $relay  = $seat->relay;
	my $client = $seat->application(relay => $relay);

	$client->visit('warm')->outcome;
	$relay->hold_replies;
	my $call = $client->hold('a', ttl => 7);
	$seat->await(q{SELECT count(*) = 1 FROM lockfence.grants WHERE acquired_at < clock_timestamp() - interval '1.5 s'});
	$relay->pass_replies;

	my $lock        = $call->block;
	my $transaction = $lock->write_note('stale');
	cmp_ok($lock->await_told, '<', $seat->await_expiry($lock), 'tells the work before the lease ends');
	is($transaction->leave->outcome, 'LockLost', 'which cannot commit');
	$relay->resume;
	is_lost($seat, $lock);
};

scenario 'connections that go silent for ever', sub {
	my ($seat) = @_;
	my $relay  = $seat->relay;
	my $lock   = $seat->client(relay => $relay)->hold('a', ttl => 6)->block;

	$seat->await_renewals('a', 1);
	$relay->strand;
	$seat->await_renewals('a', 1);
	is($seat->granted('a') . q{ } . $lock->outcome('check'), $lock->token . ' ok', 'are replaced in time');
	$relay->cut;
};

scenario 'a server that takes no more connections', sub {
	my ($seat) = @_;
	my $relay  = $seat->relay;
	my $client = $seat->client(relay => $relay);

	$client->visit('warm')->outcome;
	$relay->refuse;
	$seat->take('wanted');
	my ($lock, $waiter) = ($client->hold('a', ttl => 6)->block, $client->hold('wanted'));
	$seat->await_renewals('a', 2);
	ok($relay->refusals, 'refuses some');
	is($lock->leave->outcome, 'ok', 'but renews on the one that is open');
	$seat->force_release('wanted');
	is($waiter->block->leave->outcome, 'ok', 'and serves a waiter on it');
};

scenario 'a forced release', sub {
	my ($seat) = @_;
	my $client = $seat->application;
	my %lock = map { $_->name => $_ } map { $_->block } $client->hold('deaf', ttl => 4), $client->hold('failing', ttl => 4),
		$client->hold('obedient', ttl => 4, obedient => 1), $client->hold('patient', ttl => 4, grace => 3600),
		$client->hold('other', ttl => 4);

	$seat->force_release($_) for qw(deaf failing obedient patient);
	$lock{$_}->await_told for qw(deaf failing patient);
	is_lost($seat, $lock{deaf});
	is($lock{obedient}->call->outcome, 'LockLost',   'is LockLost for work that stops when told');
	is($lock{failing}->raise->outcome, 'WorkFailed', "does not hide the work's own exception");
	is($lock{patient}->leave->outcome, 'LockLost',   'is final also with grace');
	is($lock{other}->leave->outcome,   'ok',         'and ends no other lock');
};

# Grace is for outages of the database. Here the server is well, and lets the lease run out.
scenario 'a silent network, with grace', sub {
	my ($seat) = @_;
	my $relay  = $seat->relay;
	my $client = $seat->application(relay => $relay);
	my ($patient, $brief) = map { $client->hold("grace $_", ttl => 2, grace => $_)->block } 3600, 1;

	$relay->silence;
	$seat->await_expiry($_) for $patient, $brief;
	my $write = $patient->start(sequence => (note_script('stale'), beside => 1));
	my $check = $patient->start(check    => (beside => 1));
	is($brief->outcome(check => (beside => 1)), 'LockLost', 'loses the lock at the end of the grace');
	ok(!$write->has_ended && !$check->has_ended, 'and until then keeps a transaction and a check waiting');
	$relay->resume;
	is($write->outcome, 'LockLost', 'for the verdict');
	$patient->await_told;
	is_lost($seat, $patient);
};

done_testing();
