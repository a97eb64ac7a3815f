# A short seeded run, with one fault of each kind: lockfence keeps every guarantee.
use strict;
use warnings FATAL => 'all';

use IPC::Run qw(run);
use Test::More;

my $passed =
  run([qw(test/chaos/run --seed 1 --operations 10000 --faults 0 --failovers 2)], '>&', \my $output);
ok($passed, 'no violation, and enough succeeded') ? note $output : diag $output;
like($output, qr/^$_ +[1-9]/m, "the run included $_") for qw(kill-keeper depose-primary step-clock);
diag $1 if $output =~ /^(NOT TESTED.*)/m;

done_testing();
