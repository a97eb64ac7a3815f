# Three workers race through 200 runs, while they are killed and paused, and while the database
# crashes and fails over.  Each run's work commits exactly once.

use strict;
use warnings;

use List::Util         qw(shuffle);
use Lockfence::Cluster qw(insist);
use Lockfence::Test    qw(session wait_until);
use POSIX              qw(_exit WNOHANG);
use Test::More;
use Time::HiRes qw(sleep);

my $WORKERS        = 3;
my $RUNS_PER_ROUND = 8;
my $STEP_SECONDS   = 0.015;

my $cluster = Lockfence::Cluster->new(conf => "lockfence.evict_after = 100ms\nlog_statement = none");
my %workers;    # the runs of each, by pid

END { kill 'KILL', keys %workers; }

sub connect_to_primary {
	my @nodes = $cluster->nodes;
	return session(
		$nodes[0],
		host                 => join(q{,}, map { $_->host } @nodes),
		port                 => join(q{,}, map { $_->port } @nodes),
		target_session_attrs => 'primary'
	);
}

# In any order, and slowly enough for a fault to come between any two statements.
sub commit_work {
	my ($session, $run, $token) = @_;
	my @work = shuffle "SELECT lockfence.complete('billing', '$run', $token)",
		"UPDATE balance SET amount = amount + 1, runs = runs || $run";

	for my $statement ('BEGIN', @work, 'COMMIT') {
		$session->run($statement);
		sleep rand $STEP_SECONDS;
	}
	return;
}

# After an error it connects again, and first repeats the transaction, whose reply may have been lost.
sub work {
	my (@runs) = @_;
	my ($session, $token, $failures);

	while (@runs) {
		my $repeated = $token;
		next if eval {
			my $state = 'granted';

			$session //= connect_to_primary();
			($state, $token) = split /[|]/,
				$session->run(q{SELECT * FROM lockfence.acquire_once('billing', $1, $2, $3, '1 hour')},
				$runs[0], $$, 0.5 + ($failures // 0) / 100)
				if !$repeated;
			if ($state eq 'granted') {
				commit_work($session, $runs[0], $token);
				$session->run(q{SELECT lockfence.release('billing', $1)}, $token);
			}
			shift @runs;
			($token, $failures) = ();
			1;
		};
		undef $token if $repeated && $session;
		undef $session;
		$failures++;    # a slow machine needs a longer lease
		sleep 0.05;
	}
	return;
}

sub start_worker {
	my (@runs) = @_;
	my $pid = fork // die "fork: $!\n";

	if ($pid == 0) {
		srand;
		_exit(eval { work(@runs); 1 } ? 0 : 1);
	}
	$workers{$pid} = \@runs;
	return;
}

sub all_have_finished {
	delete @workers{ grep { waitpid($_, WNOHANG) > 0 } keys %workers };
	return !%workers;
}

sub holder {
	return insist($cluster->primary, q{SELECT holder FROM lockfence.locks WHERE name = 'billing'});
}

my %faults = (
	kill => sub {
		my ($pid) = @_;

		kill 'KILL', $pid;
		waitpid $pid, 0;
		start_worker(@{ delete $workers{$pid} });
	},
	pause => sub {
		my ($pid) = @_;

		kill 'STOP', $pid;
		wait_until('it has lost the lock', sub { holder() ne $pid });
		sleep rand 0.3;
		kill 'CONT', $pid;
	},
	crash => sub {
		$cluster->kill_nodes($cluster->primary);
		$cluster->start($cluster->primary);
		$cluster->await_streaming($cluster->standbys);
	},
	failover => sub {
		my $old = $cluster->primary;

		$cluster->failover;
		$cluster->rejoin($old);
	},
);

session($cluster->primary)->run(q{CREATE TABLE balance AS SELECT 0 AS amount, '{}'::integer[] AS runs});

my $last_run = 0;
for my $fault (shuffle +('kill') x 9, ('pause') x 10, ('crash') x 4, ('failover') x 2) {
	my $victim;

	# Each comes late for some runs, too.
	$last_run += $RUNS_PER_ROUND;
	start_worker(grep { $_ > 0 } $last_run - 2 * $RUNS_PER_ROUND .. $last_run) for 1 .. $WORKERS;

	wait_until('one is at work', sub { all_have_finished() || $workers{ $victim = holder() } });
	sleep rand 2 * $STEP_SECONDS;
	$faults{$fault}->($victim) if %workers;
	wait_until("the workers finish after a $fault", \&all_have_finished);
}

my $admin = session($cluster->primary);
is($admin->run('SELECT amount FROM balance'), 200, 'the balance has one for each run');
is($admin->run('SELECT unnest(runs) FROM balance ORDER BY 1'), join("\n", 1 .. 200), 'none twice, and none left out');
is($admin->run('SELECT count(*) FROM lockfence.runs'), 200, 'each has its record');
cmp_ok($admin->run(q{SELECT count(*) FROM lockfence.history WHERE reason = 'expired'}), '>', 0, 'faults have hit holders');
is($admin->run(q{SELECT run, token FROM lockfence.attempts WHERE outcome = 'completed' ORDER BY token}),
	$admin->run('SELECT run, token FROM lockfence.runs ORDER BY token'), 'the completed attempts are those records');
$admin->await('SELECT count(*) = 0 FROM lockfence.grants');
is($admin->run(q{SELECT count(*) FROM lockfence.attempts WHERE outcome = 'running'}), 0, 'and none runs after its grant');

done_testing();
