# The client libraries: however a call ends, it leaves no grant and no place. The leases last an
# hour, so nothing here ends by itself.

use strict;
use warnings;

use Lockfence::Scenarios qw(:all);
use Lockfence::Test      qw(new_node sql);
use Test::More;

my $node = new_node('main');
sql($node, 'CREATE ROLE limited LOGIN');
set_up($node);

sub await_grant {
	my ($seat, $name) = @_;
	return $seat->await(q{SELECT count(*) = 1 FROM lockfence.grants WHERE name = $1 AND holder <> 'rival'}, $name);
}

# Each takes a call to a point of its acquire, and leaves it stuck there.
my %ACQUIRING = (
	'while it connects' => sub {
		my ($seat, $relay, $start) = @_;
		$relay->cut;
		$relay->silence;
		$start->();
		$relay->await_held;
	},
	'with its request on the way' => sub {
		my ($seat, $relay, $start) = @_;
		$relay->silence;
		$start->();
		$relay->await_held;
	},
	'with its grant on the way' => sub {
		my ($seat, $relay, $start, $name) = @_;
		$relay->hold_replies;
		$start->();
		await_grant($seat, $name);
	},
	'with news of its place on the way' => sub {
		my ($seat, $relay, $start, $name) = @_;
		$seat->take($name);
		$relay->hold_replies;
		$start->();
		$seat->await_waiters($name);
	},
	'as its turn comes' => sub {
		my ($seat, $relay, $start, $name) = @_;
		$seat->take($name);
		$start->();
		$seat->await_waiters($name);
		$relay->hold_replies;
		$seat->force_release($name);
		await_grant($seat, $name);
	},
);

sub stuck_call {
	my ($seat, $point, @fields) = @_;
	my $relay  = $seat->relay;
	my $client = $seat->client(relay => $relay);
	my $call;

	$client->visit('warm')->outcome;
	$ACQUIRING{$point}->($seat, $relay, sub { $call = $client->hold($point, @fields) }, $point);
	return { point => $point, relay => $relay, client => $client, call => $call };
}

# A call after the one that was held back shows that that one has arrived.
sub leftovers {
	my ($seat, @stuck) = @_;

	$_->{relay}->resume for @stuck;
	$_->{client}->visit('later')->outcome for @stuck;
	return $seat->leftovers;
}

scenario 'a cancel', sub {
	my ($seat) = @_;

	for my $point (sort keys %ACQUIRING) {
		my $stuck = stuck_call($seat, $point, cancellable => 1);
		$stuck->{call}->cancel;
		$stuck->{relay}->resume;
		is($stuck->{call}->outcome . leftovers($seat, $stuck), 'Cancelled', $point);
	}

	my $client = $seat->application;
	$seat->take('held');
	my $call = $client->hold('held', cancellable => 1);
	$seat->await_waiters('held');
	is($call->cancel->outcome . $seat->leftovers, 'Cancelled', 'in the queue');

	$call = $client->hold('a', cancellable => 1);
	$call->block;
	is($call->cancel->outcome . $seat->leftovers, 'Cancelled', 'in the work');

	$call = $client->hold('a', cancellable => 1);
	$call->block->write_note('undone', uncaught => 1);
	is($call->cancel->outcome . $seat->leftovers . $seat->notes, 'Cancelled', 'in a transaction');

	my $relay = $seat->relay;
	my $lock  = $seat->client(relay => $relay)->hold('a', cancellable => 1)->block;
	$relay->silence;
	$lock->leave;
	$relay->await_held;
	$lock->call->cancel if !$lock->call->has_ended;
	$relay->cut;
	$relay->resume;
	like($lock->call->outcome . $seat->leftovers, qr/\A(?:Cancelled|ok)\z/, 'in the release');
};

scenario 'a cancel at random', sub {
	my ($seat) = @_;
	my $client = $seat->application;
	my @calls  = map { $client->hold("lock $_", note_script('x'), times => 10, cancel_within => 0.005 * $_) } 1 .. 20;

	like(join(q{ }, map { $_->outcome } @calls), qr/\A(?:(?:Cancelled|ok) ?)+\z/, 'is the only failure');
	is($seat->leftovers, q{}, 'and leaves nothing');
}, only => qr/asyncio|node/;

scenario 'a timeout', sub {
	my ($seat) = @_;
	my @stuck = map { stuck_call($seat, $_, wait => 2) } sort keys %ACQUIRING;

	is($_->{call}->outcome,      'Unavailable', $_->{point}) for @stuck;
	is(leftovers($seat, @stuck), q{},           'leaves nothing once the network is back');
};

scenario 'a broken connection', sub {
	my ($seat) = @_;

	for my $point (sort keys %ACQUIRING) {
		my $stuck = stuck_call($seat, $point);
		$stuck->{relay}->cut;
		$stuck->{relay}->resume;
		$seat->force_release($point) if $seat->granted($point, 'holder') eq 'rival';
		is($stuck->{call}->block->leave->outcome . leftovers($seat, $stuck), 'ok', "$point is ridden out");
	}
};

scenario 'an exception', sub {
	my ($seat) = @_;
	my $client = $seat->application;
	my $call   = $client->hold([qw(a b)])->block->raise('my own');

	is($call->outcome . ': ' . $call->text . $seat->leftovers, 'WorkFailed: my own', 'in the work');
	$call = $client->hold('a');
	$call->block->write_note('undone', uncaught => 1)->raise;
	is($call->outcome . $seat->leftovers . $seat->notes, 'WorkFailed', 'in a transaction');
};

scenario 'a release that gets no answer', sub {
	my ($seat) = @_;
	my $relay  = $seat->relay;
	my $client = $seat->client(relay => $relay);
	my ($good, $bad) = map { $client->hold($_)->block } qw(a b);

	$relay->silence;
	my @calls = ($good->leave('result'), $bad->raise);
	is(join(q{ }, map { $_->value } @calls), 'result WorkFailed', 'hides neither result nor exception');
	$relay->cut;
	$relay->resume;
	is($seat->leftovers, q{}, 'and is made again');
};

scenario 'a release that is refused', sub {
	my ($seat) = @_;

	$seat->sql('GRANT USAGE ON SCHEMA lockfence TO PUBLIC');
	my $client = $seat->client(address => { user => 'limited' });
	my ($good, $bad) = map { $client->hold($_)->block } qw(a b);

	$seat->sql('REVOKE USAGE ON SCHEMA lockfence FROM PUBLIC');
	is($good->leave('result')->value . q{ } . $bad->raise->value, 'result WorkFailed', 'hides neither');
};

done_testing();
