# The HTTP server on three nodes: no quorum, a deposed primary, a crash, a frozen server.
use strict;
use warnings;

use Lockfence::Client qw(await_waiters freeze_node thaw_nodes);
use Lockfence::Processes qw(stop_process);
use Lockfence::Serve qw(answer_on outcome);
use Lockfence::Test  qw(:all);
use Lockfence::Cluster;
use Test::More;

my $cluster = Lockfence::Cluster->new;

# Short, so that failures come soon.  Calls that must succeed are repeated, as clients are told to.
my $server = Lockfence::Serve->start($cluster->connstr . q{ options='-c lockfence.timeout=700ms'});

sub with_retries {
	my ($call) = @_;
	return wait_until('the answer is not 503',
		sub { my $answer = $call->(); $answer->{status} != 503 && $answer });
}

sub keyed_acquire {
	my ($name) = @_;
	my $claim = { holder => 'a', seconds => 600 };
	return with_retries(
		sub { $server->request(POST => "/v1/locks/$name", $claim, 'Idempotency-Key' => 'k') });
}

# A slow machine may also run into the short timeout before the keeper has answered.
sub past_keeper {
	my ($call) = @_;
	return wait_until('the keeper answers',
		sub { my $answer = $call->(); outcome($answer) ne '503 no-database' && $answer });
}

sub health { return $server->request(GET => '/healthz') }

my $token = keyed_acquire('leader')->{json}{token};

subtest 'no quorum' => sub {
	is(outcome(with_retries(\&health)), '200', 'healthy at first');
	$cluster->freeze($cluster->standbys);
	is(outcome(past_keeper(\&health)), '503 no-quorum', 'the probe alone notices frozen standbys');

	my $answer = past_keeper(sub { $server->acquire('unconfirmed') });
	is(outcome($answer),                  '503 no-quorum', 'nothing is granted');
	is($answer->{headers}{'retry-after'}, 1,               'with Retry-After');
	is(outcome(past_keeper(sub { $server->renew('leader', $token) })), '503 no-quorum', 'or renewed');

	is(outcome(past_keeper(sub { $server->complete('leader', $token, 'r') })), '503 no-quorum', 'or completed');

	$cluster->thaw;
	is(outcome(with_retries(\&health)),       '200', 'it recovers by itself');
	is(outcome(keyed_acquire('unconfirmed')), '201', 'and no grant was left behind');
};

subtest 'a deposed primary that still runs' => sub {
	my $old = $cluster->primary;
	$cluster->promote;

	is(outcome(with_retries(sub { $server->renew('leader', $token) })),
		'200', 'the holder renews on the new primary');
	cmp_ok(keyed_acquire('next')->{json}{token}, '>', $token + 1e9, 'whose tokens are higher');
	$cluster->rejoin($old);
};

subtest 'waiters on a primary that freezes and is deposed' => sub {
	my $patient = Lockfence::Serve->start($cluster->connstr . q{ options='-c lockfence.timeout=60s'}, qw(--timeout 5s));
	my %held    = map { $_ => keyed_acquire($_)->{json}{token} } qw(one two);
	my %waiter  = map { $_ => $patient->queue($_) } keys %held;
	my $old     = $cluster->primary;
	await_waiters($old, $_, 1) for keys %held;

	# So the waiters' patience does not depend on how long the promotion takes.
	stop_process($patient->pid);
	freeze_node($old);
	$cluster->promote;
	kill 'CONT', $patient->pid;

	for my $name (sort keys %held) {
		ok(await_waiters($cluster->primary, $name, 1), 'move to the new primary, with no other traffic');
		sql($cluster->primary, "SELECT lockfence.release('$name', $held{$name})", options => '-c lockfence.timeout=60s');
		is(outcome(answer_on($waiter{$name})), '201', 'and get the lock there');
	}
	thaw_nodes();
	$patient->stop;
	$cluster->rejoin($old);
};

subtest 'a crash of the primary' => sub {
	my $patient = Lockfence::Serve->start($cluster->connstr . q{ options='-c lockfence.timeout=60s'});
	my $waiter  = $patient->queue('leader');
	wait_for_sql($cluster->primary, 'SELECT count(*) FROM lockfence.waiters', 1);
	$cluster->stop($cluster->primary);

	is(outcome(answer_on($waiter)), '503 no-database', 'a waiter is told');
	is(outcome(health()),           '503 no-database', 'and so is the probe');
	my $answer = $server->renew('leader', $token);
	is(outcome($answer),                  '503 no-database', 'and a holder');
	is($answer->{headers}{'retry-after'}, 1,                 'with Retry-After');

	$cluster->promote;
	is(outcome(with_retries(sub { $server->renew('leader', $token) })), '200', 'the lease survives');
	is(with_retries(sub { $server->inspect('leader') })->{json}{token}, $token, 'with its token');
	$patient->stop;
};

subtest 'a frozen connection' => sub {
	my $hasty = Lockfence::Serve->start($cluster->connstr . ' application_name=hasty', qw(--timeout 1s));
	my $sessions = q{SELECT pid FROM pg_stat_activity WHERE application_name = 'hasty'};
	my $renew    = sub { $hasty->renew('leader', $token) };

	with_retries($renew);
	my @pids = split /\n/, sql($cluster->primary, $sessions);
	kill 'STOP', @pids;
	is(outcome($renew->()),           '503 no-database', 'is given up at the timeout');
	is(outcome(with_retries($renew)), '200',             'and replaced');
	kill 'CONT', @pids;
	$hasty->stop;
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
