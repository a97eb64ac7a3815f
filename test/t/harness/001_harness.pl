# The helpers that the other tests trust report errors, blocking and lost connections truly.
use strict;
use warnings;

use Lockfence::Test qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my $node  = new_node('main', extension => 0);
my $raise = q{DO $$BEGIN RAISE 'no' USING errcode = 'LF001', detail = 'D.', hint = 'H.'; END$$};

is(sql($node, 'SELECT 1, 2; SELECT 3'), "1|2\n3", 'sql returns rows');
is_deeply([ @{ attempt($node, $raise) }{qw(state message detail hint)} ],
	[qw(LF001 no D. H.)], 'attempt returns the fields of an error');
is(sqlstate($node, 'SELECT 1', db => 'absent'), '08006', 'a refused connection is no success');
is(sql($node, 'SHOW work_mem', options => '-c work_mem=7MB'), '7MB', 'options reach the server');

my ($holder, $waiter, $victim) = map { session($node) } 1 .. 3;
is($holder->sqlstate($raise), 'LF001', 'a session reports an error');
$holder->run('SELECT pg_advisory_lock(1)');
$_->start('SELECT 42 FROM pg_advisory_lock(1)') for $waiter, $victim;
wait_for_sql($node, 'SELECT count(*) FROM pg_locks WHERE NOT granted', 2);
ok($waiter->busy, 'a blocked statement is not done');

sql($node, 'SELECT pg_terminate_backend(' . $victim->pid . ')');
is($victim->sqlstate, '08000', 'a terminated session fails');
like($victim->error, qr/due to administrator command/, 'tells why');
is($victim->sqlstate('SELECT 1'), '08000', 'and fails from then on');
$holder->quit;
is($waiter->finish, 42, 'the blocked statement finishes');

my $page = PostgreSQL::Test::Utils::tempdir() . '/page.md';
append_to_file($page, "## A\n```sh\n# one\n```\n### B\n```sh\ntwo\n```\n## C\n```sh\nthree\n```\n");
is_deeply([ doc_blocks($page, 'sh', 'A') ], [ "# one\n", "two\n" ], 'blocks of a section');
is(doc_block($page, 'sh', qr/thr/), "three\n", 'a block by its content');
isnt(free_port(), free_port(), 'ports are not given twice');

done_testing();
