# Setting the wall clock back does not put off an eviction.
use strict;
use warnings;

use Lockfence::Clock;
use Lockfence::Fence qw(fresh_table open_transaction was_evicted);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = new_node('main', conf => "lockfence.evict_after = 100ms\n");
my $file = $node->basedir . '/clock';

append_to_file("$file.stepped", pack 'q', -3600);
$node->stop;
Lockfence::Clock->new($file)->start(sub { $node->start });

# dd cannot run under the sanitizers, which the server may have preloaded.
fresh_table($node, q{});
sql(
	$node, qq{
	CREATE FUNCTION step_clock() RETURNS boolean LANGUAGE plpgsql AS \$\$
	BEGIN
		COPY (SELECT WHERE false) TO PROGRAM 'LD_PRELOAD= dd conv=notrunc status=none if=$file.stepped of=$file';
		RETURN true;
	END\$\$});

# The successor moves the clock itself, between the start of its statement and its wait for the row.
my $stale     = open_transaction($node, 'UPDATE t SET fence_token = 5 WHERE id = 1');
my $successor = session($node);
is($successor->sqlstate('UPDATE t SET fence_token = 6 WHERE id = 1 AND step_clock()'),
	'00000', 'the successor gets through');
cmp_ok($successor->run('SELECT extract(epoch FROM now())'), '<', time - 3000, 'with the clock back');
ok(was_evicted($node, $stale->pid), 'and the stale transaction was evicted');

done_testing();
