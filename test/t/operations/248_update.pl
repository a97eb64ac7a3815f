# ALTER EXTENSION lockfence UPDATE in a database that is in use, and has rights of its own.
# test/release/upgrade has the tests that need the old library.

use strict;
use warnings;

use Lockfence::Server;
use Lockfence::Test qw(doc_block doc_blocks wait_until);
use PostgreSQL::Test::Utils qw(run_command);
use Test::More;

my $PAGE   = 'docs/upgrading.md';
my $UPDATE = doc_block($PAGE, 'sql', 'ALTER EXTENSION');

my $server = Lockfence::Server->new;
$server->run('CREATE ROLE app LOGIN; CREATE ROLE other LOGIN');

sub old_database {
	my ($name) = @_;
	local $ENV{LOCKFENCE_CREATE} =
		q{CREATE EXTENSION lockfence VERSION '1.0.0'; GRANT USAGE ON SCHEMA lockfence TO app, other};
	return $server->new_database($name);
}

subtest 'lock calls go on while it waits' => sub {
	my $admin = old_database('busy');
	my ($reader, $updater) = map { $server->session(dbname => 'busy') } 1, 2;

	$admin->run(q{SET lockfence.timeout = '10s'});
	for my $statement ((map { "TABLE lockfence.$_" } qw(locks waiters fences health marks stats leases)),
		map { "LOCK lockfence.$_" } qw(fence_marks origin))
	{
		$admin->run('SELECT lockfence.ping()');
		$reader->run("BEGIN; $statement");
		$updater->start("BEGIN; $UPDATE; ROLLBACK");
		wait_until('the update waits or ends',
			sub { !$updater->busy || $server->run('SELECT pg_blocking_pids($1)', $updater->pid) ne '{}' });
		is($admin->sqlstate('SELECT lockfence.ping()'), '00000', "behind $statement");
		$reader->run('COMMIT');
		is($updater->sqlstate, '00000', 'and it succeeds');
	}
};

subtest 'a role that may create objects in the schema' => sub {
	my $admin = old_database('open');

	$admin->run('GRANT ALL ON SCHEMA lockfence TO app');
	$server->session(dbname => 'open', user => 'app')->run(<<~'SQL');
		CREATE FUNCTION lockfence.unnest(oid[]) RETURNS SETOF oid
		LANGUAGE plpgsql AS $$ BEGIN RAISE 'the wrong unnest'; END $$;
		CREATE AGGREGATE lockfence.array_agg(oid) (sfunc = oidlarger, stype = oid);
		SQL
	my $path = $admin->run('BEGIN; SHOW search_path');
	is($admin->outcome("$UPDATE; SHOW search_path"), $path, 'the update succeeds, and leaves the search_path alone');
	is($admin->outcome(<<~'SQL'), 0, "nothing of ours uses that role's functions");
		SELECT count(*) FROM pg_depend JOIN pg_proc ON refclassid = pg_proc.tableoid AND refobjid = pg_proc.oid
		WHERE proowner = 'app'::regrole
		SQL
};

subtest 'new functions are closed by default' => sub {
	my $admin = old_database('closed');
	my $app   = $server->session(dbname => 'closed', user => 'app');

	$admin->run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC; $UPDATE");
	is($app->sqlstate("TABLE lockfence.$_"), '00000', "a role reads $_") for qw(locks waiters fences health metrics);
};

subtest 'a role that could read the counter is dropped afterwards' => sub {
	my $admin = old_database('dumped');

	$admin->run("CREATE ROLE backup; GRANT SELECT ON lockfence.tokens TO backup; $UPDATE");
	is($admin->run(q{SELECT has_sequence_privilege('backup', 'lockfence.tokens', 'SELECT')}), 't', 'it still can');
	$admin->run('DROP OWNED BY backup; DROP ROLE backup');
	my ($dump) = run_command([ 'pg_dump', $server->node->connstr('dumped') ]);
	like($dump, qr/CREATE EXTENSION/, 'there is a dump');
	unlike($dump, qr/^REVOKE/m, 'with no trace of the role');
};

subtest 'the views are closed as documented' => sub {
	my $admin = old_database('private');

	$admin->run('REVOKE SELECT ON ALL TABLES IN SCHEMA lockfence FROM PUBLIC');
	$admin->run(join q{}, doc_blocks($PAGE, 'sql', 'Rights'));
	is($admin->run(<<~'SQL'), q{}, 'no new view is open');
		SELECT relname FROM pg_class
		WHERE relnamespace = 'lockfence'::regnamespace AND relkind = 'v' AND has_table_privilege('other', oid, 'SELECT')
		SQL
	is($server->session(dbname => 'private', user => 'app')->sqlstate('TABLE lockfence.grants'),
		'00000', 'but to the role that is named');
};

done_testing();
