# The manual's recipe takes a table under load from unprotected to enforced, with no failed write.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Lockfence::Test qw(doc_blocks);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(time);

my ($create, $migrate, $count, $require) =
	doc_blocks('docs/protecting-tables.md', 'sql', 'Fencing a live table');

my $server = Lockfence::Server->new('lockfence.evict_after = -1');
my $began  = time;

# Client n is converted once n < progress.converted. All end, with a known error, when told to.
$server->run($_)
	for $create, 'INSERT INTO stock SELECT g, 0 FROM generate_series(1, 4) g',
	'CREATE TABLE progress AS SELECT 0 AS converted, 1 AS running',
	'CREATE TABLE done (client int, had_token boolean)';
my $finish = do {
	local $ENV{PGAPPNAME} = 'shop';
	$server->start_pgbench(<<~'SCRIPT', qw(--client=4 --time=80 --rate=400 --protocol=prepared));
		SELECT converted, 1 / running AS go_on FROM progress \gset
		BEGIN;
		\if :client_id < :converted
		SELECT lockfence.use_token(7);
		\endif
		UPDATE stock SET quantity = quantity + 1 WHERE id = :client_id + 1;
		INSERT INTO done VALUES (:client_id, :client_id::int < :converted::int);
		COMMIT;
		SCRIPT
};

sub statements { return (split /[|]/, $server->run($count))[0]; }

sub await_writes {
	my $before = $server->run('SELECT count(*) FROM done');
	return $server->await('SELECT count(*) > $1 + 40 FROM done', $before);
}

await_writes();
$server->run($migrate);
await_writes();
like($server->run($count), qr/^[1-9]\d*[|].+[|]shop$/, 'the view names the writers with no token');
is($server->run('SELECT enforced FROM lockfence.fences'), 'f', 'the fence is not yet enforced');

for my $client (0 .. 3) {
	$server->run('UPDATE progress SET converted = $1 + 1', $client);
	$server->await('SELECT bool_or(had_token) FROM done WHERE client = $1', $client);
}
my $final = statements();
await_writes();
is(statements(), $final, 'the count stands still once all are converted');

$server->run($require);
await_writes();
$server->run('UPDATE progress SET running = 0');
is_deeply([ $finish->() =~ /ERROR:\s+(.*)/g ], [ ('division by zero') x 4 ], 'no write failed');
is($server->run('SELECT sum(quantity) - (SELECT count(*) FROM done) FROM stock'), 0, 'or was lost');
is($server->run('SELECT enforced FROM lockfence.fences'), 't', 'the fence is enforced');
is($server->outcome('DELETE FROM stock'), 'ERROR LF002', 'and wants a token');

my @logged = slurp_file($server->node->logfile) =~ /"stock" passed with no fencing token\n(.*)/g;
like($logged[0], qr/from role ".+", application "shop"/, 'the log names a writer');
cmp_ok(scalar @logged, '<=', 1 + (time - $began) / 10, 'at a bounded rate');

subtest 'no write without a token commits after one is required' => sub {
	my ($writer, $owner) = map { $server->session } 1 .. 2;

	$server->run(q{SELECT lockfence.require_token('stock', false)});
	$writer->run('BEGIN; UPDATE stock SET quantity = 0');
	$server->await_sleep($owner->start($require), 'Lock');
	is($writer->outcome('COMMIT'),            q{},           'an open writer finishes first');
	is($owner->finish,                        q{},           'then the owner');
	is($writer->outcome('DELETE FROM stock'), 'ERROR LF002', 'and its session learns of that');
};

subtest 'a dump keeps both options' => sub {
	my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
	my $node = $server->node;

	$server->run($_)
		for q{CREATE ROLE "o'dd, {role}"}, 'CREATE DATABASE restored',
		q{SELECT lockfence.require_token('stock', false, ARRAY['o''dd, {role}'])};
	system_or_bail(qw(pg_dump -Fc -f), $dump, $node->connstr('postgres'));
	$server->run(q{DROP ROLE "o'dd, {role}"});
	system_or_bail(qw(pg_restore --exit-on-error -d), $node->connstr('restored'), $dump);
	is( $server->session(dbname => 'restored')
			->run('SELECT required, exempt[1] FROM lockfence.unfenced_writes'),
		q{f|o'dd, {role}},
		'even where the role is absent');
};

done_testing();
