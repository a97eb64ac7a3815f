# Another library has used up the server's spare shared memory before the first lock call.

use strict;
use warnings FATAL => 'all';

use File::Temp      qw(tempdir);
use Lockfence::Test qw(attempt new_node sql sqlstate);
use PostgreSQL::Test::Utils qw(run_command system_or_bail);
use Test::More;

my $library = tempdir(CLEANUP => 1) . '/use_up_memory.so';
my ($headers) = run_command([ $ENV{PG_CONFIG}, '--includedir-server' ]);
system_or_bail(qw(cc -D_GNU_SOURCE -shared -fPIC -I), $headers, '-o', $library, 'test/lib/use_up_memory.c');

my $node    = new_node('server');
my $ACQUIRE = q{SELECT lockfence.acquire('job', 'x')};

$node->restart;
sql($node, "LOAD '$library'");
my $result = attempt($node, $ACQUIRE);
is($result->{state}, '53200', 'the call fails');
like($result->{hint}, qr/Restart.*shared_preload_libraries/, 'and says what to do');

$node->append_conf('postgresql.conf', 'shared_preload_libraries = lockfence');
$node->restart;
sql($node, "LOAD '$library'");
is(sqlstate($node, $ACQUIRE), '00000', 'preloading prevents it');

done_testing();
