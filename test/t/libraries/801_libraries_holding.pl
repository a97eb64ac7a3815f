# The client libraries: taking, keeping and giving back locks while nothing fails.

use strict;
use warnings;

use Lockfence::Scenarios qw(:all);
use Lockfence::Test      qw(new_node);
use Sys::Hostname        qw(hostname);
use Test::More;

set_up(new_node('main'));

scenario 'a block', sub {
	my ($seat) = @_;
	my $client = $seat->client;
	my $lock   = $client->hold('a')->block;

	is($lock->name . '|' . $lock->token, $seat->granted('a', 'name, token'), 'has the grant');
	is($seat->granted('a', 'holder'),    hostname() . ':' . $client->worker->pid, 'in the name of its process');
	is($lock->outcome('check'),          'ok',                                    'passes its check');
	is($lock->leave('result')->value,    'result',                                'returns its result');
	is($seat->leftovers,                 q{},                                     'and releases');
};

scenario 'text', sub {
	my ($seat) = @_;
	my $name   = qq{it's "{a,b}" \\ %s \$1 :x \N{U+e9}\N{U+1f512}\n};
	my $client = $seat->client(holder => $name);
	my $lock   = $client->hold([ $name, 'NULL' ], ttl => 6)->block;

	utf8::encode(my $bytes = $name);
	is($seat->granted($bytes, 'holder'), $bytes, 'reaches the server as it is');
	ok($client->must(leader => (name => $name)) eq $name, 'and comes back');
	$seat->open_application($client);
	is($lock->write_note('guarded')->leave->outcome, 'ok', 'guards');
	$seat->await_renewals($bytes, 1);
	is($lock->leave->outcome, 'ok', 'is renewed');
	is($seat->leftovers,      q{},  'and is released');
};

scenario 'a lease', sub {
	my ($seat) = @_;
	my $client = $seat->client;
	my %lock   = (
		plain    => $client->hold('plain',    ttl => 4)->block,
		set      => $client->hold([qw(set other)], ttl => 4)->block,
		working  => $client->hold('working',  ttl => 4, progress_timeout => 3)->block,
		stuck    => $client->hold('stuck',    ttl => 2, progress_timeout => 0.5)->block,
	);
	my $progress = sub { $lock{working}->must('progress') };

	$seat->await_renewals('plain', 1, $progress)
		while $seat->granted('working', q{expires_at < acquired_at + '9 s'}) eq 't';
	is($seat->granted('other'), $lock{set}->token, 'is renewed for each name of a set');
	is($lock{$_}->leave->outcome, 'ok', "is kept for a block that is $_") for qw(plain working);
	ok(!$lock{set}->told_at, 'with no alarm');

	ok($lock{stuck}->await_told && $seat->await_expiry($lock{stuck}), 'runs out when the work makes no progress');
	is($lock{stuck}->leave->outcome, 'LockLost', 'which is a loss');
};

scenario 'waiting', sub {
	my ($seat) = @_;
	my $client = $seat->client;

	$seat->take('a');
	is($client->visit('a', wait => $_)->failure, 'Busy 55P03', "ends after $_ s") for 0, 0.3;
	is($seat->leftovers,                      q{},          'and keeps no place');
	is($client->visit('b', wait => 0)->outcome, 'ok', 'is not needed for a free lock');

	my $first = $client->hold('a');
	$seat->await_waiters('a', 1);
	my $rival = $seat->session->start(q{SELECT lockfence.acquire('a', 'rival', '1 hour', '1 hour')});
	$seat->await_waiters('a', 2);
	my $third = $client->hold('a');
	$seat->await_waiters('a', 3);

	$seat->force_release('a');
	$first->block->leave;
	cmp_ok($rival->finish, '>', $first->block->token, 'is in order of arrival');
	ok(!$third->events('entered'), 'also between one client and another');
	$seat->force_release('a');
	is($third->block->leave->outcome, 'ok', 'to the last');
};

scenario 'a wait that is longer than the lease', sub {
	my ($seat) = @_;

	$seat->take('a');
	my $call = $seat->client->hold('a', ttl => 3);
	$seat->await(q{SELECT count(*) = 1 FROM lockfence.waiters WHERE waiting_since < clock_timestamp() - interval '3 s'});
	$seat->force_release('a');
	$call->block;
	$seat->await_renewals('a', 1);
	is($call->block->leave->outcome, 'ok', 'takes nothing from it');
};

scenario 'a set', sub {
	my ($seat) = @_;
	my $client = $seat->application;

	$seat->take('b');
	is($client->visit([qw(a b)], wait => 0)->outcome, 'Busy', 'is refused for one name');
	my $call = $client->hold([qw(a b a)]);
	$seat->await_waiters('b');
	is($seat->granted('a'), q{}, 'holds nothing while it waits');
	$seat->force_release('b');

	my $lock = $call->block;
	is("@{[ $lock->names ]}", 'a b',        'has its names');
	is($seat->granted($_),    $lock->token, "has $_ under the one token") for qw(a b);
	my $transaction = $lock->write_note('stale');
	$seat->force_release('b');
	is($transaction->leave->outcome . $seat->notes, 'LockLost', 'guards with all of them');
	is($lock->leave->outcome,                       'LockLost', 'is lost with any of them');
	is($seat->leftovers,                            q{},        'and then gives back the rest');
};

scenario 'shared locks', sub {
	my ($seat)  = @_;
	my $client  = $seat->client;
	my @readers = map { $_->block } map { $client->hold('a', shared => $TRUE) } 1 .. 3;

	is($seat->granted('a', 'mode'),             "shared\nshared\nshared", 'are held together');
	is($client->visit('a', wait => 0)->outcome, 'Busy',                   'and keep a writer out');
	$readers[0]->leave->outcome;
	is($seat->granted('a'), join("\n", sort { $a <=> $b } map { $_->token } @readers[ 1, 2 ]), 'each ends alone');

	my @holders = map { $client->hold('s', max_holders => 2)->block } 1 .. 2;
	my $third   = $client->hold('s', max_holders => 2);
	$seat->await_waiters('s');
	$holders[0]->leave;
	is($third->block->leave->outcome, 'ok', 'a semaphore admits the next when one has left');
};

scenario 'asking again', sub {
	my ($seat) = @_;
	my $client = $seat->client;
	my $lock   = $client->hold([qw(a b)])->block;

	is($lock->visit('b')->outcome,          'AlreadyHeld', 'from inside the block is an error');
	is($lock->visit([qw(c a)])->outcome,    'AlreadyHeld', 'also in a set');
	is($lock->once('a', 'run')->outcome,    'AlreadyHeld', 'and for a run');
	my $inner = $lock->hold('c')->block;
	is($inner->visit('a')->outcome, 'AlreadyHeld', 'and from a block further in');
	is($inner->leave->outcome,      'ok',          'which may hold another name');
	is($lock->visit('c')->outcome,  'ok',          'and can take it again afterwards');

	my $other = $client->visit('a');
	$seat->await_waiters('a');
	is($lock->leave->outcome . q{ } . $other->outcome, 'ok ok', 'from outside the block it is a wait');
};

scenario 'grace', sub {
	my ($seat) = @_;

	$seat->sql('ALTER DATABASE ' . $seat->database . q{ SET lockfence.grace = '5min'});
	$seat->terminate('lockfence');
	$seat->terminate('application');
	my $client = $seat->client;
	$_->block for $client->hold('none'), $client->hold('own', grace => 90);
	is($seat->granted('none', q{coalesce(grace, '0')}), '00:00:00', 'is not taken from the database');
	is($seat->granted('own',  'grace'),                 '00:01:30', 'but from the caller');
};

done_testing();
