# The control: under the same traffic and faults, a plain SQL lease table and a
# NEW-against-OLD trigger must be caught.
use strict;
use warnings FATAL => 'all';

use IPC::Run qw(run);
use Test::More;

my $faults = join ',', qw(pause-holder kill-primary drop-synchronous-names depose-primary);
run([ qw(test/chaos/run --system plain --seed 1 --seconds 0 --patience 3 --only), $faults ],
	'>&', \my $output);
is($? >> 8, 1, 'the run fails');
note $output;

unlike($output, qr/^PROBLEM/m, 'it ran to its end');

# The scenes bring these about on purpose; 2 and 5 need luck.
like($output, qr/^VIOLATION of guarantee $_:/m, "guarantee $_ is broken") for 1, 3, 4, 6, 7, 8, 9;
like($output, qr/^VIOLATION of guarantee 7: an update was lost/m, 'the counter loses updates');
like($output, qr/^VIOLATION of min_hold:/m, 'min_hold is ignored');
like($output, qr/^VIOLATION of watch: watch returned early/m, 'watch does not wait');

done_testing();
