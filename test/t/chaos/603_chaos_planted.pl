# The traffic brings out, and the checker finds, a fault planted in each of these features.
use strict;
use warnings FATAL => 'all';

use IPC::Run qw(run);
use Test::More;

my %FINDING = (
	'a set takes only one lock' => qr/guarantee 5: a grant was gone before its lease ended, on set/,
	'acquire_any takes too many' => qr/sets: acquire_any gave too many/,
	'renew_all renews too little' => qr/guarantee 1: the lock was granted .*, on partial/,
	'release_all releases nothing' => qr/refusals: a free lock was refused, on partial/,
	'a semaphore has no limit' => qr/shared: a semaphore had too many holders/,
	'a writer shares a lock' => qr/guarantee 1: the lock was granted .*, on full/,
	'grace is dropped' => qr/grace: .*, on graceful/,
	'complete records nothing' => qr/once: a run(?:'s work was committed| that was done was granted) again/,
	'forget forgets nothing' => qr/once: a forgotten run was said to be done/,
	'complete leaves no note' => qr/attempts: finish recorded a run whose work was rolled back/,
	'fail drops its detail' => qr/attempts: an attempt has the wrong outcome or detail/,
	'fail drops its delay' => qr/delay: the lock was granted during the delay of a failure/,
	'attempts are missing' => qr/attempts: a grant for a run has no attempt/,
	'jobs shows no run' => qr/jobs: a job is missing, or has the wrong last run/,
	'pruning leaves no floor' => qr/guarantee 7: a write committed after one with a higher token, on pruned/,
	'pruning shuts a holder out' => qr/guarantee 5: a grant was gone before its lease ended, on pruned/,
	'the history has a wrong reason' => qr/history: the history gives the wrong reason/,
	'enqueue loses its place' => qr/guarantee 6: a waiter was served before one ahead of it, on line/,
	'withdraw leaves an orphan' => qr/withdraw: a withdrawn request kept the lock, on raced/,
	'withdraw lets a late call in' => qr/withdraw: a withdrawn request was not refused, on raced/,
	'withdraw disowns a grant' => qr/withdraw: a grant was both reported and withdrawn, on raced/,
	'a delay is dropped' => qr/delay: the lock was granted during its policy's delay/);

my @options = qw(--system planted --seed 1 --seconds 0 --gap 0 --patience 3 --only long-crash);
run([ 'test/chaos/run', @options, map { "--until=VIOLATION of $_" } values %FINDING ], '>&', \my $output);
is($? >> 8, 1, 'the run fails');
note $output;

unlike($output, qr/^PROBLEM/m, 'it ran to its end');
like($output, qr/^VIOLATION of $FINDING{$_}/m, $_) for sort keys %FINDING;

done_testing();
