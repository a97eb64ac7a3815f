# The checks that every worker in plain SQL must pass.
package PlainWorker;

use strict;
use warnings;

use Drivers              qw(:all);
use Exporter             qw(import);
use Lockfence::Processes qw(stop_process);
use Lockfence::Test      qw(wait_until);
use Test::More;

our @EXPORT_OK = qw(run_after_wait check_worker check_errors);

# Runs a worker that has to queue.  Returns its outcome, and whether it waited with a snapshot.
sub run_after_wait {
	my ($server, @command) = @_;
	my $token = $server->hold('billing');

	reset_invoices($server);
	my $worker = start(@command);
	$server->await('SELECT count(*) = 1 FROM lockfence.waiters');
	my $snapshot = $server->run(
		'SELECT backend_xmin IS NOT NULL FROM lockfence.waiters JOIN pg_stat_activity USING (pid)');
	$server->release('billing', $token);
	return (finish($worker), $snapshot);
}

# $lost is what the worker prints when it has lost the lock.
sub check_worker {
	my ($server, $lost, @command) = @_;
	my $billed = sub { $server->run('SELECT count(billed_by) FROM invoices') };

	is_deeply([ run_after_wait($server, @command) ], [qw(ok f)], 'it waits, with no snapshot');
	is($server->run('SELECT count(billed_by), count(fence_token) FROM invoices'),
		'3|3', 'bills every invoice under its token');
	is($server->run('SELECT count(*) FROM lockfence.locks'), 0, 'and releases');

	my ($worker, $gate) = start_to_gate($server, 'DEFERRED', @command);
	is( $server->run(
			q{SELECT expires_at - acquired_at BETWEEN '30.000001 s' AND '1 hour' FROM lockfence.locks}),
		't', 'a step renews its lease of 30 seconds');
	$server->run(q{SELECT lockfence.force_release('billing')});
	$gate->quit;
	like(finish($worker), qr/^failed.*$lost/s, 'it stops when a commit is refused');
	is($billed->(), 0, 'having billed nothing');

	($worker, $gate) = start_to_gate($server, 'DEFERRED', @command);
	stop_process($worker->{harness}{KIDS}[0]{PID});
	$gate->quit;
	wait_until('the first invoice is billed', $billed);
	$server->run(q{SELECT lockfence.force_release('billing')});
	$worker->{harness}->signal('CONT');
	like(finish($worker), qr/^failed.*$lost/s, 'and when it was paused too long');
	is($billed->(), 1, 'having billed nothing more');

	($worker, $gate) = start_to_gate($server, 'DEFERRED', @command);
	evict($server);
	$gate->quit;
	like(finish($worker), qr/^failed.*$lost/s, 'an eviction is a lost lock');

	($worker, $gate) = start_to_gate($server, 'DEFERRED', @command);
	disconnect($server);
	like(finish($worker), qr/^failed(?!.*$lost)/s, 'another broken connection is not');
	$gate->quit;
	is($server->run('SELECT count(*) FROM lockfence.locks'), 0, 'and the lock is released');
	return;
}

# The command is a worker with no superuser's rights whose step, after its write, runs the statement in
# $SWALLOW and ignores its error, and then fails with the text in $FAIL if there is any.
# $own_error is what it prints when that failure is the one that ends it.
sub check_errors {
	my ($server, $own_error, $directory, @command) = @_;
	my $billed = sub { $server->run('SELECT count(billed_by) FROM invoices') };
	my $run    = sub {
		my ($statement, $failure) = @_;

		reset_invoices($server);
		return outcome($directory, "SWALLOW=$statement", "FAIL=$failure", @command);
	};

	like($run->('SELECT 1 / 0', q{}), qr/^failed.*(?:is aborted|failed transaction)/s,
		'a swallowed error does not pass for a commit');
	like($run->('SELECT 1', 'no funds'), $own_error, "the work's error is passed on");
	is($billed->(), 0, 'and its write is rolled back');
	like($run->('SELECT pg_terminate_backend(pg_backend_pid())', 'no funds'),
		$own_error, 'a failed rollback does not hide that error');

	$server->run('REVOKE EXECUTE ON FUNCTION lockfence.release FROM PUBLIC');
	like($run->('SELECT 1', 'no funds'), $own_error, 'nor does a failed release');
	is($server->run(q{SELECT lockfence.force_release('billing')}), 't', 'which leaves the lock to its lease');
	is($run->('SELECT 1', q{}) . $billed->(), 'ok3', 'and does not turn a success into a failure');
	is($server->run(q{SELECT lockfence.force_release('billing')}), 't', 'though it failed there too');
	$server->run('GRANT EXECUTE ON FUNCTION lockfence.release TO PUBLIC');
	return;
}

1;
