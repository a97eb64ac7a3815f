# Fences and marks after a crash, a failover, a restore, pg_upgrade and logical replication.
use strict;
use warnings;

use Lockfence::Fence qw(%FENCE_KINDS fresh_table wait_until_blocked);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

my $node = new_node('main',
	conf => "wal_level = logical\nmax_prepared_transactions = 2\nlockfence.evict_after = 0\n");
my $directory = PostgreSQL::Test::Utils::tempdir();

for my $kind (sort keys %FENCE_KINDS) {
	fresh_table($node, $FENCE_KINDS{$kind});
	sql($node, q{BEGIN; INSERT INTO t VALUES (0, 1, 5); PREPARE TRANSACTION 'old'});
	$node->stop('immediate');
	$node->start;

	my $successor = session($node);
	$successor->start(q{BEGIN; INSERT INTO t VALUES (0, 1, 6); PREPARE TRANSACTION 'new'});
	wait_until_blocked($node, $successor);
	sql($node, q{COMMIT PREPARED 'old'});
	is($successor->sqlstate, '00000', "$kind: a successor waits for a prepared write");

	wait_until_blocked($node, $successor->start('INSERT INTO t VALUES (0, 1, 5)'));
	sql($node, q{COMMIT PREPARED 'new'});
	is($successor->sqlstate, 'LF001', "$kind: and a stale write for a prepared raise");
}

# Every mark is above what the rows carry, so none could be made again from them.
fresh_table($node, q{}, 'partitioned');
sql(
	$node, q{
	CREATE SCHEMA "a b";
	CREATE TABLE "a b"."É" (name text PRIMARY KEY, epoch bigint);
	CREATE TABLE manual (id int PRIMARY KEY REFERENCES manual, fence_token bigint);
	CREATE TABLE tied (fence_token bigint);
	INSERT INTO "a b"."É" VALUES ('', 1), (E'tab\t', 2);
	CREATE TRIGGER f BEFORE INSERT OR UPDATE OR DELETE ON manual
		FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token');
	SELECT lockfence.protect('"a b"."É"', 'epoch', 'name'), lockfence.protect('tied', lock => 'job');
	SELECT lockfence.raise_fence('t', 10), lockfence.raise_fence('manual', 20),
		lockfence.raise_fence('"a b"."É"', 30, ''), lockfence.raise_fence('"a b"."É"', 40, 'gone')});

my $state = q{
	SELECT * FROM lockfence.fences ORDER BY table_name::text;
	SELECT * FROM lockfence.marks ORDER BY token};
my $expected = sql($node, $state);
is(sql($node, 'SELECT count(*) FROM lockfence.marks'), 5, 'there are marks to lose');

sub is_whole {
	my ($server, $database, $name) = @_;
	my @stale = (
		'INSERT INTO t_1 VALUES (0, 1, 9)',
		'SET lockfence.token = 9; TRUNCATE t_rest',
		'INSERT INTO manual VALUES (1, 19)',
		q{INSERT INTO "a b"."É" VALUES ('gone', 39)},
		'INSERT INTO tied VALUES (1)');

	is(sql($server, $state, db => $database), $expected, "$name: fences and marks");
	return is_deeply(
		[ map { sqlstate($server, $_, db => $database) } @stale ],
		[ ('LF001') x @stale ],
		"$name: stale writes are refused");
}

$node->stop('immediate');
$node->start;
is_whole($node, 'postgres', 'crash');

my %restore_with = (
	plain     => [qw(psql -X -v ON_ERROR_STOP=1 -f)],
	custom    => [qw(pg_restore --exit-on-error)],
	directory => [qw(pg_restore --exit-on-error --jobs 4)]);

# In one step, a parallel restore may create the parent's trigger before it has loaded a partition.
my %steps = (directory => [ [qw(--section=pre-data --section=data)], ['--section=post-data'] ]);
for my $format (sort keys %restore_with) {
	my $dump = "$directory/$format";

	sql($node, "CREATE DATABASE $format TEMPLATE template0");
	system_or_bail('pg_dump', '-F', $format, '-f', $dump, '-d', $node->connstr('postgres'));
	for my $step (@{ $steps{$format} // [ [] ] }) {
		system_or_bail(@{ $restore_with{$format} }, @{$step}, $dump, '-d', $node->connstr($format));
	}
	is_whole($node, $format, "$format dump");
}

sql($node, 'CREATE DATABASE partial TEMPLATE template0');
system_or_bail('pg_dump', '-T', 'manual', '-f', "$directory/partial", $node->connstr('postgres'));
system_or_bail(@{ $restore_with{plain} }, "$directory/partial", $node->connstr('partial'));
is(sql($node, 'SELECT token FROM lockfence.marks ORDER BY 1', db => 'partial'),
	"2\n10\n30\n40", 'a table left out of a dump takes only its own marks');

sql($node, q{SELECT lockfence.reset_fence('t', 1); SET lockfence.token = 1; TRUNCATE t},
	db => 'partial');
system_or_bail(qw(pg_dump -a --disable-triggers -T manual -T), '"a b".*', '-f', "$directory/data",
	$node->connstr('postgres'));
system_or_bail(@{ $restore_with{plain} }, "$directory/data", $node->connstr('partial'));
is(sqlstate($node, 'INSERT INTO t VALUES (0, 1, 9)', db => 'partial'),
	'LF001', 'a restore of data alone merges its marks with those that are there');

$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
is(sql($standby, $state), $expected, 'the views work on a standby');
$standby->promote;
is_whole($standby, 'postgres', 'failover');

# A subscriber to everything, whose tables have other OIDs and higher marks of their own.
my $tables = q{
	CREATE TABLE whole (id int PRIMARY KEY, fence_token bigint);
	CREATE TABLE keyed (LIKE whole INCLUDING ALL);};
my $protect = q{SELECT lockfence.protect('whole'), lockfence.protect('keyed', per => 'id');};
sql($_, 'CREATE DATABASE feed') for $node, $standby;
sql($standby, 'CREATE TABLE shifts_oids (); CREATE EXTENSION lockfence;' . $tables . $protect,
	db => 'feed');
sql($standby, q{SELECT lockfence.raise_fence('whole', 100)}, db => 'feed');
sql($node, "CREATE EXTENSION lockfence; $tables CREATE PUBLICATION everything FOR ALL TABLES",
	db => 'feed');
my $publisher = $node->connstr('feed') =~ s/'/''/gr;
sql(
	$standby,
	"CREATE SUBSCRIPTION s CONNECTION '$publisher' PUBLICATION everything "
	  . 'WITH (copy_data = off, binary)',
	db => 'feed');
sql(
	$node, $protect . q{
	CREATE UNLOGGED TABLE only_here (fence_token bigint);
	SELECT lockfence.protect('only_here');
	DROP TABLE only_here;
	SET lockfence.token = 50;
	TRUNCATE whole;
	INSERT INTO whole VALUES (1), (2);
	DELETE FROM whole WHERE id = 1;
	INSERT INTO keyed VALUES (7);
	SET lockfence.token = 51;
	UPDATE keyed SET id = 7}, db => 'feed');
wait_for_sql($standby, 'SELECT fence_token FROM keyed', 51, db => 'feed');
is(sql($standby, 'TABLE whole', db => 'feed'), '2|50', 'logical replication keeps flowing');
is(sql($standby, 'SELECT * FROM lockfence.marks WHERE key IS NOT NULL', db => 'feed'),
	'keyed|7|51', 'and carries marks that are published');
sql($standby, 'DROP SUBSCRIPTION s', db => 'feed');
$standby->stop;

sql($node, "DROP DATABASE $_") for 'feed', 'partial', sort keys %restore_with;
$node->stop;
my $upgraded = PostgreSQL::Test::Cluster->new('upgraded');
$upgraded->init;
my $bindir = $node->config_data('--bindir');
my @old    = ('-b', $bindir, '-d', $node->data_dir,     '-p', $node->port);
my @new    = ('-B', $bindir, '-D', $upgraded->data_dir, '-P', $upgraded->port);
system_or_bail('env', '-C', $directory, 'pg_upgrade', '--no-sync', '-s', $node->host, @old, @new);
$upgraded->start;
is_whole($upgraded, 'postgres', 'pg_upgrade');

done_testing();
