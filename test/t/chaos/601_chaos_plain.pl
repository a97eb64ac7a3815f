# The control: under the same traffic and faults, a plain SQL lease table and a
# NEW-against-OLD trigger must be caught.
use strict;
use warnings FATAL => 'all';

use IPC::Run qw(run);
use Test::More;

# The scenes bring these about on purpose; 2 and 5 need luck.
my %FINDING = (
	map({ ("guarantee $_ is broken" => "guarantee $_:") } 1, 3, 4, 6, 7, 8, 9),
	'the counter loses updates' => 'guarantee 7: an update was lost',
	'min_hold is ignored' => 'min_hold:',
	'watch does not wait' => 'watch: watch returned early');

my @until = map { "--until=VIOLATION of $_" } values %FINDING;
my $faults = join ',', qw(pause-holder kill-primary drop-synchronous-names depose-primary);
run([ qw(test/chaos/run --system plain --seed 1 --seconds 0 --gap 0 --patience 2 --only), $faults, @until ],
	'>&', \my $output);
is($? >> 8, 1, 'the run fails');
note $output;

unlike($output, qr/^PROBLEM/m, 'it ran to its end');
like($output, qr/^VIOLATION of $FINDING{$_}/m, $_) for sort keys %FINDING;

done_testing();
