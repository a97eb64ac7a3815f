# lockfence run when things go wrong on one server: the command never outlives its lease.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(time);

my $node = new_node('main');
use_node($node);
my @short = qw(--ttl 4s);

sub ended_in_time {
	my ($job, $lease_end) = @_;
	wait_until('the group is gone', sub { $job->group_is_gone });
	cmp_ok($job->last_beat, '<', $lease_end, 'the group was gone before the lease ended');
	is($job->signals, 'TERM', 'SIGTERM came first');
	return;
}

subtest 'kill -9' => sub {
	for my $victims ([qw(pid)], [qw(watchdog)], [qw(pid watchdog)]) {
		my $job = start_job("kill @{$victims}", qw(--ttl 1h));
		is(scalar(processes($job->{group})), 2, 'the command and its child run');

		# Stopped first, so that neither has time to act on the other's death.
		kill 'STOP', @{$job}{ @{$victims} };
		kill 'KILL', reverse @{$job}{ @{$victims} };
		ok(wait_until('the group is gone', sub { $job->group_is_gone }), "they die with: @{$victims}");
		is($job->code, $victims->[0] eq 'pid' ? 'signal 9' : 71, 'the exit code');
	}
};

subtest 'the watchdog is killed in the queue' => sub {
	my $holder = start_job('unused', qw(--ttl 1h));
	my $waiter = queue_job('unused', qw(--ttl 1h));
	await_waiters($node, 'unused', 1);
	kill 'KILL', split q{ }, slurp_file("/proc/$waiter->{pid}/task/$waiter->{pid}/children");
	$holder->finish_command->code;

	like($waiter->code . $waiter->err, qr/\A71.*not started/, 'the command does not start');
	is(is_listed($node, 'unused'), 0, 'and the grant is given back');
};

subtest 'lockfence is stopped, or its grant is ended' => sub {
	my $revoked = start_job('revoked', @short);
	my $stopped = start_job('stopped', @short)->signal('STOP');
	my $end     = lease_end($node, 'stopped');

	# This one is granted a lease that runs out while it sleeps.
	my $token   = sql($node, q{SELECT lockfence.acquire('slept', 'other', '1 hour')});
	my $sleeper = queue_job('slept', @short);
	await_waiters($node, 'slept', 1);
	$sleeper->signal('STOP');
	sql($node, "SELECT lockfence.release('slept', $token), lockfence.force_release('revoked')");

	is($revoked->code, 76, 'a lost lock stops the command');
	like($revoked->err, qr/"revoked" was lost.*status 137/s, 'and says so');
	ok($revoked->group_is_gone, 'group and all');

	ended_in_time($stopped, $end);
	is($stopped->signal('CONT')->code, 76, 'a stopped lockfence reports the loss when it wakes');

	$token = sql($node, q{SELECT lockfence.acquire('slept', 'other', '1 hour', '1 minute')});
	$sleeper->signal('CONT');
	wait_until('it acts', sub { sql($node, 'TABLE lockfence.waiters') || !$sleeper->is_running || $sleeper->has_started });
	ok(!$sleeper->has_started, 'a grant that was slept through starts nothing');
	sql($node, "SELECT lockfence.release('slept', $token)");
	cmp_ok($sleeper->await_start->{token}, '>', $token, 'it queues again');
	is($sleeper->finish_command->code, 0, 'and then runs');
};

subtest 'the server freezes' => sub {
	my $job     = start_job('frozen', @short);
	my $done    = start_job('done',   qw(--ttl 1h));
	my $waiting = queue_job('frozen');
	await_waiters($node, 'frozen', 1);

	await_renewal($node, 'frozen');
	my $end = lease_end(freeze_node($node), 'frozen');

	is($waiting->signal('TERM')->code, 143, 'a signal still ends a wait');
	$done->finish_command(7);
	ended_in_time($job, $end);
	is($job->code, 76, 'the exit does not wait for the server');
	like($job->err, qr/could not be renewed in time/, 'and is explained');

	is($done->signal('TERM')->code, 7, 'a release that fails keeps the exit code');
	like($done->err, qr/could not release lock "done"/, 'and is reported');
	thaw_nodes();
};

subtest 'a dropped connection and a restart' => sub {
	my $job    = start_job('kept', qw(--ttl 15s));
	my $waiter = queue_job('kept');
	await_waiters($node, 'kept', 1);
	my $others = q{pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()};
	is(sql($node, "SELECT bool_or(pg_terminate_backend(pid, 60000)) FROM $others"), 't', 'the connections are dropped');
	await_waiters($node, 'kept', 1);

	my $due = lease_end($node, 'kept') - 10;
	$node->stop('immediate');
	wait_until('a renewal has failed', sub { time > $due + 0.2 });
	$node->start;
	wait_until('it is renewed', sub { lease_end($node, 'kept') > $due + 11 });

	ok(!$waiter->has_started, 'the waiter still waits');
	is($job->finish_command->code . $job->signals . $job->err, 0, 'the command is not disturbed');
	is($waiter->await_start->finish_command->code,             0, 'and the waiter gets its turn');
};

subtest 'a grant whose reply is lost' => sub {

	# With a standby that does not exist, the grant is committed and never answered.
	sql($node, q{ALTER SYSTEM SET synchronous_standby_names = 'absent'});
	$node->restart;
	my $job = queue_job('lost', qw(--ttl 1h));
	my $token = wait_until('it is granted', sub { sql($node, q{SELECT token FROM lockfence.locks WHERE name = 'lost'}) });
	ok(!$job->has_started, 'starts nothing');

	sql($node, 'ALTER SYSTEM RESET synchronous_standby_names; CHECKPOINT');
	$node->stop('immediate');
	$node->start;
	is($job->await_start->{token}, $token, 'and is found again by the retry');

	sql($node, q{SELECT lockfence.force_release('lost')});
	is($job->finish_command(3)->code, 3, 'a loss that is seen only at the end keeps the exit code');
	like($job->err, qr/lost before it could be released/, 'and is reported');
};

done_testing();
