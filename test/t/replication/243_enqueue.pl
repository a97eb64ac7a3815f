# enqueue and withdraw, when the quorum is lost or the primary fails over.

use strict;
use warnings;

use Lockfence::Calls qw(acquire await_locked $IMPATIENT);
use Lockfence::Cluster;
use Lockfence::Requests qw(request ask_for start_asking withdraw);
use Lockfence::Server;
use Lockfence::Test     qw(session);
use Test::More;

my $cluster = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");
my $admin   = session($cluster->primary);
my $TOKEN   = qr/\A\d+\z/;

sub long_leases {
	return $admin->run(
		q{SELECT coalesce(string_agg(name, ' ' ORDER BY name), '') FROM lockfence.grants WHERE expires_in > '11 seconds'});
}

sub release { my (@grant) = @_; return $admin->run('SELECT lockfence.release($1, $2)', @grant); }

subtest 'without the quorum' => sub {
	my $impatient = session($cluster->primary, options => $IMPATIENT);
	my $token     = acquire($admin, 'held');
	my ($direct, $queued) = (request('a', 'direct'), request('a', 'held'));

	$cluster->freeze($cluster->standbys);
	is(ask_for($impatient, $queued), 'place 1', 'a request can wait');
	is($impatient->outcome(q{SELECT lockfence.release('held', $1)}, $token), 'ERROR LF003', 'its turn comes');
	is(ask_for($impatient, $direct, $queued), 'ERROR LF003', 'no token is given');
	$admin->await(q{SELECT count(*) = 0 FROM lockfence.grants WHERE expires_in > '11 seconds'});
	is(withdraw($impatient, request('a', 'unknown')), 'ERROR LF003', 'withdraw cannot be sure either');
	$cluster->thaw;

	is(withdraw($admin, $direct), 't', 'a grant that was not reported can be withdrawn');
	like($token = ask_for($admin, $queued), $TOKEN, 'or claimed');
	is(long_leases(), 'held', 'which starts its lease');
	release('held', $token);
};

subtest 'a grant is taken back and claimed again under an unconfirmed renewal' => sub {
	my $server  = Lockfence::Server->around($cluster->primary);
	my $request = request('a', 'renewed', ttl => 600);
	my ($first, $retry, $renewer) = map { session($cluster->primary) } 1 .. 3;

	$cluster->freeze($cluster->standbys);
	start_asking($first, '0', $request);
	my $token = await_locked($admin, 'renewed');
	$renewer->start(q{SELECT lockfence.renew('renewed', $1, '1 hour')}, $token);
	$admin->await(q{SELECT expires_in > '11 minutes' FROM lockfence.locks WHERE name = 'renewed'});

	# The failure and the retry share a batch.
	my $keeper = $server->keeper;
	$server->freeze($keeper);
	$admin->run('SELECT pg_cancel_backend($1)', $first->pid);
	$first->finish;
	$server->await_sleep(start_asking($retry, '0', $request), 'Extension');
	$server->thaw($keeper);
	$cluster->thaw;

	is($retry->finish . q{ } . $renewer->finish, "$token t", 'both succeed');
	is($admin->run(q{SELECT expires_in > '11 minutes' FROM lockfence.locks WHERE name = 'renewed'}), 't', 'and the renewal stands');
	release('renewed', $token);
};

subtest 'a failover' => sub {
	my @names   = qw(claimed withdrawn unclaimed late waiting);
	my %token   = map { $_ => acquire($admin, $_) } @names;
	my %request = map { $_ => request('w', $_) } @names;

	ask_for($admin, values %request);
	release($_, $token{$_}) for grep { $_ ne 'waiting' } @names;
	my $claimed = ask_for($admin, $request{claimed});
	withdraw($admin, $request{withdrawn});
	is(ask_for(session(($cluster->standbys)[0]), $request{waiting}), 'ERROR 25006', 'a standby refuses');

	$admin = session($cluster->failover);
	is(withdraw($admin, @request{qw(claimed withdrawn unclaimed)}), "$claimed, t, t", 'only the reported grant stands');
	like(ask_for($admin, @request{qw(late waiting)}), qr/\A\d+, place 1\z/, 'the others go on');
	is($admin->run(q{SELECT string_agg(name, ' ' ORDER BY name) FROM lockfence.grants}), 'claimed late waiting', 'with no orphan');
	is(long_leases(), 'claimed late waiting', 'and with full leases');
};

done_testing();
