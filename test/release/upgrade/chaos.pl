# Every promise holds through the upgrade from 1.1.0 under the chaos run's traffic, and after it.
use strict;
use warnings;

use IPC::Run qw(run);
use Test::More;

# Long enough for several outages, since one alone may meet no holder with grace.
my $passed =
  run([ qw(test/chaos/run --seed 1 --seconds 40 --only), 'upgrade,long-crash,cancel' ], '>&', \my $output);
ok($passed, 'no violation, and every promise was put to the test') ? note $output : diag $output;
like($output, qr/^upgrade +1$/m, 'the run included the upgrade');

done_testing();
