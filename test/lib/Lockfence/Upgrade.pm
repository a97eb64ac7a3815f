# What the upgrade tests share: the database "app" of an application that has built on our objects,
# the manual's update, and pg_upgrade.
package Lockfence::Upgrade;

use strict;
use warnings;

use Carp                   qw(croak);
use Exporter               qw(import);
use Lockfence::StoredState qw(check_state store_state);
use Lockfence::Test        qw(doc_block session sql);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK = qw(store_application check_application update_extension versions pg_upgrade $VERSION_NOW);

our ($VERSION_NOW) = slurp_file('lockfence.control') =~ /^default_version = '(.*)'/m;

my @VIEWS        = qw(locks waiters fences marks health stats);
my @VIEWS_OF_1_1 = qw(grants history runs policies metrics unfenced_writes);

# All that roles other than the owner may do to the objects, named in $1, that the application had a say in.
my $RIGHTS = <<'SQL';
SELECT object, grantee::regrole::text, privilege_type
FROM (SELECT relname, relacl, relowner FROM pg_class
	WHERE relnamespace = 'lockfence'::regnamespace AND relname = ANY (string_to_array($1, ' '))
	UNION ALL
	SELECT attname, attacl, 0 FROM pg_attribute WHERE attrelid = 'lockfence.stats'::regclass
	UNION ALL
	SELECT proname, proacl, proowner FROM pg_proc
	WHERE pronamespace = 'lockfence'::regnamespace AND proname = ANY (string_to_array($1, ' '))
) AS objects (object, acl, owner), aclexplode(acl)
WHERE grantee <> owner
ORDER BY 1, 2, 3
SQL

# What came with 1.1.0.  The names begin with "kept/", which sets them apart from a test's own.
my %RECORDS = (
	grants => q{SELECT name, mode, holder, token, owner, acquired_at, expires_at, max_holders, grace
		FROM lockfence.grants WHERE name LIKE 'kept/%' ORDER BY name, token},
	history    => q{SELECT * FROM lockfence.history WHERE name LIKE 'kept/%' ORDER BY token},
	runs       => 'SELECT * FROM lockfence.runs ORDER BY name, run',
	policies   => 'SELECT * FROM lockfence.policies ORDER BY prefix',
	exemptions => 'SELECT table_name, required, exempt FROM lockfence.unfenced_writes ORDER BY table_name::text',
);

sub store_records {
	my ($admin) = @_;

	$admin->run($_) for split /;\n/, <<~'SQL' =~ s/;\n\z//r;
		SELECT lockfence.set_policy('kept/billing', '{app}', max_ttl => '2 hours', full_history => true);
		SELECT lockfence.set_policy('kept/delayed', delay => '1 hour');
		CREATE TABLE optional (fence_token bigint);
		SELECT lockfence.protect('optional'), lockfence.require_token('optional', true, '{other}');

		SET ROLE app;
		SELECT lockfence.acquire_shared('kept/shared', 'reader ' || n, '1 hour', max_holders => 2) FROM generate_series(1, 2) AS n;
		SELECT lockfence.acquire_all('{kept/left, kept/right}', 'worker', '1 hour');
		SET lockfence.grace = '10min';
		SELECT lockfence.acquire('kept/graceful', 'worker', '1 hour');
		RESET lockfence.grace;
		SELECT lockfence.complete('kept/billing', 'today', lockfence.acquire('kept/billing', 'worker', '1 hour'));
		SELECT lockfence.release(name, token) FROM lockfence.grants WHERE name = 'kept/billing';
		RESET ROLE;
		SELECT lockfence.force_release('kept/delayed', lockfence.acquire('kept/delayed', 'worker', '1 hour'));
		SQL
	return;
}

sub check_records {
	my ($node, $database, $stored) = @_;
	my ($admin, $other) = map { session($node, db => $database, @{$_}) } [], [ user => 'other' ];

	is($admin->outcome($RECORDS{$_}), $stored->{$_}, "the $_ are the same") for sort keys %RECORDS;
	is($admin->outcome(q{SELECT count(*), bool_and(lockfence.renew(name, token)) FROM lockfence.grants WHERE name LIKE 'kept/%'}),
		'5|t', 'the shared grants, the set and the one with grace can be renewed');
	is($admin->outcome(q{SELECT lockfence.try_acquire_shared('kept/shared', 'third')}), 'NULL', 'the semaphore is full');
	is($other->outcome(q{SELECT lockfence.try_acquire('kept/delayed', 'early')}),       'NULL', "a policy's delay goes on");
	is($other->sqlstate(q{SELECT lockfence.try_acquire('kept/billing', 'intruder')}),   '42501', 'a policy binds');
	is($admin->outcome(q{SELECT state FROM lockfence.acquire_once('kept/billing', 'today', 'late')}), 'done', 'the run is done');
	is($admin->outcome(<<~'SQL'), 't', 'the history goes on');
		SELECT lockfence.force_release('one more', lockfence.acquire('one more', 'worker', '1 hour'))
		SQL
	is($admin->outcome(q{SELECT count(*) FROM lockfence.history WHERE name = 'one more' OR name LIKE 'kept/%'}), 3, 'after its old rows');
	return;
}

# Adds to what store_state stores: all else that the installed version can, and views and grants of
# the application's own.
sub store_application {
	my ($node) = @_;
	my $has_records = sql($node, q{SELECT default_version <> '1.0.0' FROM pg_available_extensions WHERE name = 'lockfence'}) eq 't';
	my $stored      = store_state($node, $has_records ? \&store_records : undef);
	my $admin       = session($node, db => 'app');

	$stored->{has_records} = $has_records;
	$stored->{views}       = [ @VIEWS, $has_records ? @VIEWS_OF_1_1 : () ];
	$stored->{objects}     = 'locks health stats leases force_release try_acquire';
	$admin->run("CREATE VIEW our_$_ AS SELECT * FROM lockfence.$_") for @{ $stored->{views} };
	$admin->run(<<~'SQL');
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
	if ($has_records) {
		$admin->run(<<~'SQL');
			REVOKE SELECT ON lockfence.history FROM PUBLIC;
			GRANT SELECT ON lockfence.history TO other;
			GRANT EXECUTE ON FUNCTION lockfence.set_policy TO app;
			SQL
		$stored->{objects} .= ' history set_policy';
		$stored->{$_} = $admin->run($RECORDS{$_}) || croak "no $_ were stored" for keys %RECORDS;
	}
	$stored->{rights} = $admin->run($RIGHTS, $stored->{objects});
	return $stored;
}

# Uses the locks, so call it once for each database.
sub check_application {
	my ($node, $database, $stored) = @_;
	my $admin = session($node, db => $database);

	is($admin->outcome($RIGHTS, $stored->{objects}), $stored->{rights}, 'its grants and revocations are the same');
	for my $view (@{ $stored->{views} }) {
		is($admin->outcome("SELECT (SELECT count(*) FROM our_$view) = count(*) FROM lockfence.$view"),
			't', "its view of $view works");
	}
	is($admin->outcome('SELECT holder = (lock).holder FROM our_holders, our_log'), 't',    'so do a view and a column built on those');
	is($admin->outcome(q{SELECT our_try('job')}),                                  'NULL', 'and its function');

	my $highest = check_state($node, $database, $stored);
	check_records($node, $database, $stored) if $stored->{has_records};
	return $highest;
}

sub update_extension {
	my ($node, $database) = @_;
	return sql($node, doc_block('docs/upgrading.md', 'sql', 'ALTER EXTENSION'), db => $database);
}

# Of the library and of the catalog, as in "2.0.0 1.1.0".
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
