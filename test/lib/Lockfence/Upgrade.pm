# What the upgrade tests share: the database "app" of an application that has built on our objects,
# the manual's update, and pg_upgrade.
package Lockfence::Upgrade;

use strict;
use warnings;

use Exporter               qw(import);
use Lockfence::StoredState qw(check_state store_state);
use Lockfence::Test        qw(doc_block session sql);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(store_application check_application update_extension versions pg_upgrade $VERSION_NOW);

our ($VERSION_NOW) = slurp_file('lockfence.control') =~ /^default_version = '(.*)'/m;

my @VIEWS = qw(locks waiters fences marks health stats);

# All that roles other than the owner may do to the objects that the application had a say in.
my $RIGHTS = <<'SQL';
SELECT object, grantee::regrole::text, privilege_type
FROM (SELECT relname, relacl, relowner FROM pg_class
	WHERE relnamespace = 'lockfence'::regnamespace AND relname IN ('locks', 'health', 'stats', 'leases')
	UNION ALL
	SELECT attname, attacl, 0 FROM pg_attribute WHERE attrelid = 'lockfence.stats'::regclass
	UNION ALL
	SELECT proname, proacl, proowner FROM pg_proc
	WHERE pronamespace = 'lockfence'::regnamespace AND proname IN ('force_release', 'try_acquire')
) AS objects (object, acl, owner), aclexplode(acl)
WHERE grantee <> owner
ORDER BY 1, 2, 3
SQL

# Adds views and grants of the application's own to what store_state stores.
sub store_application {
	my ($node) = @_;
	my $stored = store_state($node);

	sql($node, join(q{}, map { "CREATE VIEW our_$_ AS SELECT * FROM lockfence.$_;" } @VIEWS) . <<~'SQL', db => 'app');
		CREATE VIEW our_holders AS SELECT holder FROM our_locks WHERE lockfence.is_held(name, coalesce(token, 0)) AND name = 'job';
		CREATE FUNCTION our_try(name text) RETURNS bigint RETURN lockfence.try_acquire(name, 'us');
		CREATE TABLE our_log (lock lockfence.locks);
		INSERT INTO our_log SELECT l FROM lockfence.locks AS l WHERE name = 'job';

		REVOKE SELECT ON lockfence.locks, lockfence.health, lockfence.stats FROM PUBLIC;
		GRANT SELECT ON lockfence.locks, lockfence.health TO app;
		GRANT SELECT (grants) ON lockfence.stats TO other;
		GRANT SELECT, TRIGGER ON lockfence.leases TO other;
		GRANT EXECUTE ON FUNCTION lockfence.force_release TO other;
		REVOKE EXECUTE ON FUNCTION lockfence.try_acquire FROM PUBLIC;
		GRANT EXECUTE ON FUNCTION lockfence.try_acquire TO other;
		SQL
	$stored->{rights} = sql($node, $RIGHTS, db => 'app');
	return $stored;
}

# Uses the locks, so call it once for each database.
sub check_application {
	my ($node, $database, $stored) = @_;
	my $admin = session($node, db => $database);

	is(sql($node, $RIGHTS, db => $database), $stored->{rights}, 'its grants and revocations are the same');
	for my $view (@VIEWS) {
		is($admin->outcome("SELECT (SELECT count(*) FROM our_$view) = count(*) FROM lockfence.$view"),
			't', "its view of $view works");
	}
	is($admin->outcome('SELECT holder = (lock).holder FROM our_holders, our_log'), 't',    'so do a view and a column built on those');
	is($admin->outcome(q{SELECT our_try('job')}),                                  'NULL', 'and its function');
	return check_state($node, $database, $stored);
}

sub update_extension {
	my ($node, $database) = @_;
	return sql($node, doc_block('docs/upgrading.md', 'sql', 'ALTER EXTENSION'), db => $database);
}

# Of the library and of the catalog, as in "1.1.0 1.0.0".
sub versions {
	my ($node, $database) = @_;
	return sql($node, <<~'SQL', db => $database);
		SELECT library_version || ' ' || extversion FROM lockfence.health_facts(), pg_extension
		WHERE extname = 'lockfence'
		SQL
}

# Takes two stopped nodes.
sub pg_upgrade {
	my ($old, $new) = @_;
	my $upgraded = run_log(
		[
			'env', '--chdir', $new->basedir, 'pg_upgrade', '--no-sync',
			'--old-bindir'  => $old->config_data('--bindir'),
			'--new-bindir'  => $new->config_data('--bindir'),
			'--old-datadir' => $old->data_dir,
			'--new-datadir' => $new->data_dir,
			'--socketdir'   => $new->host,
		]
	);

	return if ok($upgraded, 'pg_upgrade succeeds');
	my @logs = glob $new->data_dir . '/pg_upgrade_output.d/*/log/*.log';
	diag map { slurp_file($_) =~ /(ERROR:(?:.*\n){1,12})/g } @logs;
	return;
}

1;
