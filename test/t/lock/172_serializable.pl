# What our calls read of our own tables ties no serializable transactions together.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server   = Lockfence::Server->new;
my @sessions = map { $server->session(options => '-c default_transaction_isolation=serializable') } 0 .. 2;
my @tokens   = map { $server->hold("job $_") } 0 .. 2;

my $PREDICATE_LOCKS = q{SELECT relation::regclass FROM pg_locks WHERE mode = 'SIReadLock' AND pid = pg_backend_pid()};

for my $call (
	q{complete('job N', 'run', TOKEN)},
	q{forget('job N', 'run')},
	map { "expect_run('job N', $_)" } q{'1 day'}, q{'2 days'}, 'NULL'
	)
{
	for my $n (0 .. 2) {
		$sessions[$n]->run('BEGIN');
		$sessions[$n]->run('SELECT lockfence.' . $call =~ s/\bN\b/$n/r =~ s/TOKEN/$tokens[$n]/r);
	}
	is($sessions[0]->run($PREDICATE_LOCKS), q{}, "$call takes no predicate lock");
	is_deeply([ map { $_->sqlstate('COMMIT') } reverse @sessions ], [ ('00000') x 3 ], 'and three of them commit');
}

subtest 'guards take none, and see only the latest version of a grant' => sub {
	my ($session) = @sessions;
	my @shared = map { $server->run(q{SELECT lockfence.acquire_shared('crowd', $1, '1 hour')}, $_) } 1 .. 40;

	$session->run('BEGIN; SELECT 1');
	$server->run(q{SELECT lockfence.force_release('job 0'), lockfence.force_release('crowd', $1)}, $shared[20]);
	my $later = $server->hold('later');

	is($session->sqlstate("SELECT lockfence.guard($_)"), '00000', "$_ is live") for "'later', $later", map { "'crowd', $_" } @shared[ 0, -1 ];
	for my $ended ("'job 0', $tokens[0]", "'crowd', $shared[20]") {
		is($session->sqlstate("SAVEPOINT s; SELECT lockfence.guard($ended)"), 'LF001', "$ended is not");
		like($session->error, qr/forced to end/, 'as the history tells');
		$session->run('ROLLBACK TO s');
	}
	is($session->run($PREDICATE_LOCKS), q{}, 'no predicate lock is held');
	$session->run('COMMIT');
};

done_testing();
