# The place of a queued run: what it outlasts, and that nothing stays when the run gives up.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);
my @long = qw(--ttl 1h);

sub hold {
	my ($name) = @_;
	return sql($node, "SELECT lockfence.acquire('$name', 'other', '1 hour')");
}

sub release {
	my ($name, $token) = @_;
	return sql($node, "SELECT lockfence.release('$name', $token)");
}

sub line_up {
	my ($name, @holders) = @_;
	my @jobs;

	for my $holder (@holders) {
		push @jobs, start_lockfence('run', @long, '--holder', $holder, $name, qw(-- printenv LOCKFENCE_TOKEN));
		await_waiters($node, $name, scalar @jobs);
	}
	return @jobs;
}

sub await_sleeping_call {
	my ($holder) = @_;
	my $query = "SELECT pid FROM lockfence.waiters JOIN pg_stat_activity USING (pid) WHERE holder = '$holder'"
	  . q{ AND state = 'active' AND clock_timestamp() - query_start BETWEEN '100 ms' AND '1 s'};
	return wait_until("$holder sleeps in a call", sub { sql($node, $query) });
}

sub queue {
	return sql($node, q{SELECT name, place, holder, waiting_since FROM lockfence.waiters WHERE name <> 'dead' ORDER BY 1, 2});
}

sub left_behind {
	return queue() . sql($node, q{SELECT name FROM lockfence.locks WHERE holder <> 'other' AND name <> 'dead'});
}

sub allow_sleeping_calls {
	my ($count) = @_;
	return sql($node, "ALTER DATABASE postgres SET lockfence.max_blocked_calls = $count");
}

# The place of a dead waiter takes a while to lapse, so the other tests run meanwhile.
my $dead_token = hold('dead');
my ($dead, $after_dead) = line_up('dead', qw(killed next));
my $last_call = await_sleeping_call('killed');
$dead->signal('KILL')->code;
wait_for_sql($node, "SELECT count(*) FROM pg_stat_activity WHERE pid = $last_call", 0);
release('dead', $dead_token);

subtest 'a dropped connection and a killed keeper' => sub {
	my $token = hold('kept');
	my @jobs  = line_up('kept', qw(first second));
	my $queue = queue();

	my $dropped = await_sleeping_call('first');
	sql($node, "SELECT pg_terminate_backend($dropped, 60000)");
	await_sleeping_call('first');
	is(queue(), $queue, 'the first keeps its place on a new connection');

	is(sql($node, q{SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'}),
		't', 'the keeper is killed');
	sql($node, 'SELECT lockfence.ping()');
	is(queue(), $queue, 'and both keep theirs');

	release('kept', $token);
	is($_->code . $_->err, 0, 'a waiter runs, silently') for @jobs;
	cmp_ok($jobs[0]->out, '<', $jobs[1]->out, 'in order of arrival');
};

subtest 'a statement_timeout' => sub {
	local $ENV{PGOPTIONS} = '-c statement_timeout=300ms';
	my $token = hold('hurried');
	my ($job) = line_up('hurried', 'first');
	my $queue = queue();

	$node->wait_for_log(qr/(?:statement timeout.*){2}/s);
	is(queue(), $queue, 'costs no place');
	release('hurried', $token);
	is($job->code . $job->err, 0, 'and is not mentioned');
};

for my $sleepers (8, 0) {
	subtest $sleepers ? 'giving up during a call' : 'giving up between calls' => sub {
		allow_sleeping_calls($sleepers);
		my $token = hold('left');

		is(lockfence(qw(run -w 300ms left), @{$_}, qw(-- true))->code . left_behind(), 75, "-w leaves nothing: run @{$_}")
		  for [], [qw(--also free)], ['-s'], [qw(--once k)];
		is(lockfence(qw(run outer -- lockfence run left --also outer -- true))->code . left_behind(), 75, 'nor does an inner run that must not wait');

		my ($job) = line_up('left', 'first');
		await_sleeping_call('first') if $sleepers;
		is($job->signal('TERM')->code . $job->err . left_behind(), 143, 'nor a signal');

		# A sleeping call reports the grant, which must then be released.  Otherwise it is unclaimed.
		($job) = line_up('left', 'first');
		await_sleeping_call('first') if $sleepers;
		$job->signal('STOP');
		release('left', $token);
		wait_until('the lock is granted', sub { is_listed($node, 'left') });
		is($job->signal('INT')->signal('CONT')->code . $job->out . $job->err . left_behind(), 130, 'nor a signal that meets the grant');
	};
}
allow_sleeping_calls(8);

subtest 'a grant whose reply is lost' => sub {
	my $token = hold('unheard');
	my ($job) = line_up('unheard', 'first');
	my $backend = await_sleeping_call('first');

	# The run gives up on its call, and only then does the server get to answer it.
	kill 'STOP', $backend;
	release('unheard', $token);
	wait_until('the lock is granted', sub { is_listed($node, 'unheard') });
	my $code = $job->signal('TERM')->code;
	kill 'CONT', $backend;
	wait_for_sql($node, "SELECT count(*) FROM pg_stat_activity WHERE pid = $backend", 0);
	is($code . $job->out . $job->err . left_behind(), 143, 'is given back');
};

subtest 'a refusal while queued' => sub {
	sql($node, 'CREATE ROLE worker LOGIN; GRANT USAGE ON SCHEMA lockfence TO worker');
	my $token = hold('refused');
	my $job   = queue_job('refused', @long, qw(-d user=worker));
	await_waiters($node, 'refused', 1);

	sql($node, 'REVOKE EXECUTE ON FUNCTION lockfence.enqueue FROM PUBLIC');
	is($job->code . left_behind(), 69, 'leaves nothing either');
	release('refused', $token);
};

is($after_dead->code . $after_dead->err, 0, 'a waiter that was killed outright does not hold up the next for its ttl');

done_testing();
