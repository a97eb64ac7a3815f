# A short seeded run, with one fault of each kind: lockfence keeps every promise.
# The upgrade needs a stage of its own, so it is left to `make test-upgrade`.
use strict;
use warnings FATAL => 'all';

use IPC::Run qw(run);
use Test::More;

# How many short leases last until their next call depends on the machine.
my $passed = run([qw(test/chaos/run --seed 1 --seconds 0 --gap 0 --min-success 0 --skip upgrade)], '>&', \my $output);
ok($passed, 'no violation, and every promise was put to the test') ? note $output : diag $output;
like($output, qr/^$_ +[1-9]/m, "the run included $_")
  for qw(kill-keeper step-clock fill-disk power-cut depose-primary promote-lagging-standby
  rejoin-diverged-primary promote-asynchronous-standby restore-snapshot kill-pooler pause-library);
like($output, qr/^transaction +[1-9]/m, 'the libraries took part');

done_testing();
