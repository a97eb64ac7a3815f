# The checks that every worker on a client library must pass.
package LibraryWorker;

use strict;
use warnings;

use Drivers              qw(:all);
use Exporter             qw(import);
use Lockfence::Client    qw(start_pooler);
use Lockfence::Processes qw(stop_process);
use Test::More;

our @EXPORT_OK = qw(check_library_worker);

sub billed {
	my ($server) = @_;
	return $server->run('SELECT count(billed_by) FROM invoices');
}

# The error that ended a worker is the last that Python prints, and the first that Node.js does.
sub is_lost {
	my ($outcome) = @_;
	my $python = qr/^lockfence\S*LockLost:[ ](?!.*^Traceback)/msx;
	my $node   = qr/\Afailed:[ ](?:\N*\n){2}[ ]*\^+\n+LockLost\b/x;

	return $outcome =~ /\Afailed/ && $outcome =~ /$python|$node/;
}

sub check_loss {
	my ($server, $worker, $name) = @_;
	my $outcome = finish($worker);

	ok(is_lost($outcome), "$name is LockLost") or diag($outcome);
	is(billed($server), 0, 'and nothing is written');
	return;
}

sub check_hold {
	my ($server, @command) = @_;

	my ($worker, $gate) = start_to_gate($server, 'DEFERRED', @command);
	my $token = $server->run('SELECT token FROM lockfence.locks');
	$gate->quit;
	is(finish($worker), 'ok', 'it runs');
	is($server->run('SELECT count(billed_by) FROM invoices WHERE fence_token = $1', $token),
		3, 'and commits under its token');

	($worker, $gate) = start_to_gate($server, 'DEFERRED', @command);
	$server->run(q{SELECT lockfence.force_release('billing')});
	$gate->quit;
	check_loss($server, $worker, 'a refused commit');

	($worker, $gate) = start_to_gate($server, 'IMMEDIATE', @command);
	evict($server);
	$gate->quit;
	check_loss($server, $worker, 'an eviction during a statement');

	($worker, $gate) = start_to_gate($server, 'IMMEDIATE', @command);
	stop_process($worker->{harness}{KIDS}[0]{PID});
	$gate->quit;
	$server->await(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE state = 'idle in transaction'});
	evict($server);
	$worker->{harness}->signal('CONT');
	check_loss($server, $worker, 'an eviction during a pause');

	($worker, $gate) = start_to_gate($server, 'IMMEDIATE', @command);
	disconnect($server);
	like(finish($worker), qr/^failed(?!.*LockLost)/s, "another broken connection is the driver's error");
	$gate->quit;
	is($server->run('SELECT count(*) FROM lockfence.locks'), 0, 'and the lock is released');
	return;
}

sub check_once {
	my ($server, @command) = @_;

	my ($worker, $gate) = start_to_gate($server, 'DEFERRED', @command);
	$server->run(q{SELECT lockfence.force_release('billing')});
	$gate->quit;
	check_loss($server, $worker, 'a refused complete');

	# The transaction that wrote the record shows that it was not left to finish.
	is(outcome(@command), 'ok', 'the next attempt runs');
	is( $server->run(
			'SELECT count(billed_by) FROM invoices, lockfence.completed_runs AS run WHERE invoices.xmin = run.xmin'),
		3, 'and commits together with its record');
	reset_invoices($server);
	is(outcome(@command) . billed($server), 'ok0', 'a later one does nothing');
	$server->run('SELECT lockfence.forget(name, run) FROM lockfence.runs');
	return;
}

# Takes these commands: "hold" is the page's, "once" completes a run in its transaction, and, for an ORM,
# "outside" calls guard with no transaction.  With "pooler" they also run through PgBouncer.
sub check_library_worker {
	my ($server, $name, %worker) = @_;
	my %hosts = (directly => $server->node->host);

	$hosts{'through PgBouncer'} = start_pooler($server->node, 'pool_mode = transaction') if $worker{pooler};
	for my $route (sort keys %hosts) {
		local $ENV{PGHOST} = $hosts{$route};

		subtest "$name, $route" => sub {
			check_hold($server, @{ $worker{hold} });
			check_once($server, @{ $worker{once} });
			return if !$worker{outside};
			like(outcome(@{ $worker{outside} }), qr/^failed.*guard needs an open transaction/s,
				'guard outside a transaction raises');
		};
	}
	return;
}

1;
