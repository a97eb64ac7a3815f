# The client libraries: closing, exiting and forking.

use strict;
use warnings;

use Lockfence::Scenarios qw(:all);
use Lockfence::Scenarios::Call;
use Lockfence::Test qw(new_node wait_until);
use Test::More;

set_up(new_node('main'));

scenario 'close', sub {
	my ($seat) = @_;
	my $relay  = $seat->relay;
	my $client = $seat->client(relay => $relay);

	is($relay->connections, 0, 'follows a start that opens no connection');
	$seat->take('wanted');
	my ($obedient, $slow) = map { $_->block } $client->hold('obedient', obedient => 1), $client->hold('slow');
	my @waiters = ($client->hold('wanted'), $client->start(lead => (name => 'wanted')));
	$seat->await_waiters('wanted', 2);

	my $closing = $client->start('close');
	is(join(q{ }, map { $_->outcome } @waiters), 'Closed ok', 'ends the waits');
	is($obedient->call->outcome,                 'LockLost',  'tells the work');
	$slow->await_told;
	is($seat->granted('slow'), $slow->token, 'releases no lock whose work is still running');
	is($slow->leave->outcome . q{ } . $closing->outcome . $seat->leftovers, 'LockLost ok', 'and the rest when that ends');
	ok(wait_until('the connections are closed', sub { !$relay->connections }), 'disconnects');
	is($client->visit('a')->outcome, 'Closed', 'refuses later calls');
	is($client->outcome('close'),    'ok',     'and may be repeated');
};

# One client is closed, one is closed on a silent network, and one is never closed.
scenario 'a process', sub {
	my ($seat)  = @_;
	my $process = $seat->process;
	my $relay   = $seat->relay;
	my @clients = map { $seat->client(worker => $process, relay => $_) } undef, $relay, undef;

	$seat->take('wanted');
	for my $client (@clients) {
		my ($lock, $wait) = ($client->hold('a', ttl => 3)->block, $client->hold('wanted', wait => 0.2));
		$wait->outcome;
		$lock->leave->outcome;
	}
	$clients[$_]->hold("held $_", obedient => 1)->block for 0, 1;
	$clients[$_]->hold('wanted') for 0, 1;
	$seat->await_waiters('wanted', 2);
	$relay->silence;
	$clients[$_]->must('close') for 0, 1;
	is($process->finish, 0, 'exits when its program ends');
};

scenario 'a forked child', sub {
	my ($seat) = @_;
	my $client = $seat->application(worker => $seat->process);
	my $lock   = $client->hold('a', ttl => 4, cancellable => 1)->block;
	my $child  = Lockfence::Scenarios::Call->new($client, { id => 'child', op => 'the child' });
	my @steps  = (
		command('check'),
		command(sequence => note_script('stale')),
		command(hold => (names => 'a', wait => 0,    script => [])),
		command(hold => (names => 'b', ttl  => 3600, script => [ command('check') ])),
		command('close'),
	);

	$lock->must(fork => (child => $child->id, script => \@steps));
	$child->await('exits', sub { $child->events('exited') });
	my @outcomes = map { $_->{error} // 'ok' } $child->events('ended');
	is("@outcomes[0, 1]" . $seat->notes, 'LockLost LockLost', "cannot use its parent's lock");
	is($outcomes[2],                     'Busy',              'is refused it like anyone else');
	is("@outcomes[3, 4]",                'ok ok',             'can take its own, and close');
	is(($child->events('exited'))[0]{status}, 0,              'and exits');

	$seat->await_renewals('a', 1);
	is($seat->granted('a'),                     $lock->token, "leaves its parent's grant alone");
	is($lock->write_note('x')->leave->outcome, 'ok',         'and its connections');
	is($lock->leave->outcome . $seat->leftovers, 'ok',        'to the end');
}, only => qr/threads|asyncio/;

done_testing();
