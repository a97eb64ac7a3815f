# Setting the wall clock back does not put off an eviction.
use strict;
use warnings;

use Carp             qw(croak);
use Lockfence::Fence qw(fresh_table open_transaction);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my $node  = new_node('main', conf => "lockfence.evict_after = 2s\n");
my $clock = $node->basedir . '/clock';

append_to_file($clock,         "+0\n");
append_to_file("$clock.stepped", "-3600\n");
$node->stop;
{
	local $ENV{LD_PRELOAD} = (run_command([qw(faketime -f +0 printenv LD_PRELOAD)]))[0];
	local $ENV{FAKETIME_TIMESTAMP_FILE}      = $clock;
	local $ENV{FAKETIME_NO_CACHE}            = 1;
	local $ENV{FAKETIME_DONT_FAKE_MONOTONIC} = 1;
	$node->start;
}

fresh_table($node, q{});
my $stale     = open_transaction($node, 'INSERT INTO t VALUES (0, 1, 5)');
my $observer  = session($node);
my $successor = session($node)->start('INSERT INTO t VALUES (0, 1, 6)');
wait_until('the successor to wait',
	sub { $successor->is_done || $observer->sql('SELECT count(*) FROM pg_locks WHERE NOT granted') });

rename "$clock.stepped", $clock or croak "could not replace $clock: $!";
cmp_ok($observer->sql('SELECT extract(epoch FROM now())'), '<', time - 3000, 'the clock is back');
is($successor->result->{state}, '00000', 'the successor gets through');
isnt($stale->sqlstate('COMMIT'), '00000', 'and the stale transaction is gone');

done_testing();
