# The client libraries: outages, with three hosts in the connection string. Through PgBouncer each
# of those is a pooler in front of one node.

use strict;
use warnings;

use Lockfence::Cluster;
use Lockfence::Scenarios qw(:all);
use Lockfence::Test      qw(wait_until);
use Test::More;
use Time::HiRes qw(time);

my $TTL = 7;

my $cluster = Lockfence::Cluster->new(conf => "max_connections = 100\nlog_statement = none");
set_up($cluster->standbys, $cluster->primary);
$cluster->catch_up;

scenario 'terminated connections', sub {
	my ($seat) = @_;
	my $client = $seat->client;
	my $lock   = $client->hold('held', ttl => $TTL)->block;

	$seat->take('wanted');
	my $waiter = $client->hold('wanted');
	$seat->await_waiters('wanted');
	my $rival = $seat->session->start(q{SELECT lockfence.acquire('wanted', 'rival', '1 hour', '1 hour')});
	$seat->await_waiters('wanted', 2);

	$seat->await_renewals('held', 1);
	cmp_ok($seat->terminate('lockfence'), '>', 0, 'are ours');
	$seat->await_renewals('held', 1);
	is($lock->leave->outcome, 'ok', 'cost a holder nothing');
	$seat->force_release('wanted');
	is($waiter->block->leave->outcome, 'ok', 'and a waiter not even its place');
	$rival->finish;
};

sub outage {
	my ($seat) = @_;
	my $client = $seat->client;
	my $plain  = $client->hold('plain', ttl => $TTL)->block;
	my $graced = $client->hold('graced', ttl => $TTL, grace => 600)->block;
	my $run    = $client->once('job', 'run ' . $plain->token, ttl => $TTL, grace => 600)->block;
	my $long   = $client->hold('long')->block;
	my $brief  = $client->hold('brief')->block;

	$seat->take('wanted');
	my $waiter = $client->hold('wanted');
	$seat->await_waiters('wanted');
	$seat->hang_up;
	together('begin');

	my $began    = time;
	my $newcomer = $seat->client->visit('new');
	is($brief->leave('result')->value, 'result', 'lets a block end');
	my $told_at = $plain->await_told;
	wait_until('the leases have run out', sub { time > $began + $TTL });
	my $check = $graced->start('check');
	if ($seat->flavour eq 'node') {
		ok($graced->told_at, 'aborts the signal of a lock in doubt');
	}
	else {
		ok(!$graced->told_at, 'does not interrupt work that has grace');
	}
	is($plain->outcome('check'), 'LockLost', 'is a loss without grace');
	ok(!$check->has_ended, 'and with it keeps a check waiting');
	together('end');

	is($check->outcome, 'ok', 'until the lease is renewed');
	is($graced->must('aborted'), 'false', 'when there is a new signal') if $seat->flavour eq 'node';
	is($seat->granted('graced'), $graced->token, 'under the same token');
	$seat->open_application($client);
	is($graced->write_note('kept')->leave->outcome, 'ok', 'which can write');
	is($plain->leave->outcome, 'LockLost', 'stays a loss without grace');
	cmp_ok($told_at, '<', $seat->await_expiry($plain), 'of which the work was told before the lease ended');

	is($run->leave->value, $seat->flavour eq 'node' ? 'LockLost' : 'true', 'records a run unless its work was told to stop');

	is($newcomer->outcome, 'ok', 'is waited out by a new client');
	$seat->force_release('wanted');
	is($waiter->block->leave->outcome, 'ok', 'and by a waiter');
	is($_->leave->outcome, 'ok', 'does no harm to lock ' . $_->name) for $graced, $long;
	is($seat->leftovers, q{}, 'and no release is forgotten');
	return;
}

my $crash = sub { $cluster->kill_nodes($cluster->primary) };
scenario 'a restart',  \&outage, begin => $crash, end => sub { $cluster->start($cluster->primary) };
scenario 'a failover', \&outage, begin => $crash, end => sub { $cluster->promote };

$cluster->rejoin(grep { $_ != $cluster->primary } $cluster->nodes);

scenario 'a failover that loses a commit', sub {
	my ($seat)      = @_;
	my $client      = $seat->application;
	my $run         = $client->once('job', 'lost')->block;
	my $transaction = $run->write_note('lost', complete => $TRUE, on => 'connection');

	# A cancel of the wait for the standbys has the same effect.
	$transaction->must(sql => (text => 'SET LOCAL synchronous_commit = off'));
	together('cut_off');
	is($transaction->leave->outcome, 'ok', 'comes after the work has seen it succeed');
	$seat->hang_up;
	together('fail_over');

	is($run->leave->failure . $seat->notes, 'Error 25P02', 'makes once fail');
	is($client->once('job', 'lost', script => [])->value, 'true', 'and leaves the run to be done');
	},
	cut_off   => sub { $cluster->cut_off($cluster->standbys) },
	fail_over => sub { $cluster->failover };

done_testing();
