# What 1.0.0 stored comes through a dump and through pg_upgrade, and an updated catalog is as a
# fresh one.
use strict;
use warnings;

use Lockfence::Release qw(install_release output_of);
use Lockfence::Test    qw(new_node sql);
use Lockfence::Upgrade qw(check_application pg_upgrade store_application update_extension versions $VERSION_NOW);
use PostgreSQL::Test::Utils;
use Test::More;

my $directory = PostgreSQL::Test::Utils::tempdir();

# Default privileges must not reach the objects that the update creates, either.
my $GENEROUS = <<'SQL';
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO app;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app;
SQL

# Dissolves the extension, so that pg_dump prints all of its objects.
sub definitions {
	my ($node, $database) = @_;
	my $beyond_pg_dump = sql($node, <<~'SQL', db => $database);
		SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
		WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'lockfence') ORDER BY 1;
		SELECT extversion, extconfig::regclass[], extcondition FROM pg_extension WHERE extname = 'lockfence';
		SELECT pg_describe_object(classoid, objoid, objsubid), initprivs FROM pg_init_privs WHERE privtype = 'e' ORDER BY 1;

		DELETE FROM pg_init_privs WHERE privtype = 'e';
		DELETE FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'lockfence');
		SQL
	my $dump = output_of(qw(pg_dump --schema-only), $node->connstr($database));
	return [ grep { !/^\\(?:un)?restrict / } split /\n/, "$beyond_pg_dump\n$dump" ];
}

sub restore {
	my ($node, $dump, $database) = @_;

	sql($node, "CREATE DATABASE $database");
	command_ok([ qw(pg_restore --exit-on-error --dbname), $node->connstr($database), "$directory/$dump" ], 'pg_restore succeeds');
	return;
}

sub dump_app {
	my ($node, $dump) = @_;
	return output_of(qw(pg_dump --no-sync --format=custom), "--file=$directory/$dump", $node->connstr('app'));
}

install_release('1.0.0');
my $old    = new_node('old', extension => 0);
my $stored = store_application($old);
sql($old, 'CREATE DATABASE updated');
sql($old, $GENEROUS . q{CREATE EXTENSION lockfence; SELECT lockfence.acquire('job', 'a', '1 hour')}, db => 'updated');
dump_app($old, 'of_1.0.0');
$old->stop;
install_release('current');

my $new = new_node('new', extension => 0);
subtest 'pg_upgrade' => sub {
	$new->stop;
	pg_upgrade($old, $new);
	$new->start;
	is(versions($new, 'app'), "$VERSION_NOW 1.0.0", 'it leaves the catalog at 1.0.0');

	sql($new, 'CREATE DATABASE not_updated TEMPLATE app');
	check_application($new, 'not_updated', $stored);
};

subtest 'a dump of 1.0.0' => sub {
	restore($new, 'of_1.0.0', 'restored');
	is(versions($new, 'restored'), "$VERSION_NOW $VERSION_NOW", 'it gives a new catalog');
	check_application($new, 'restored', $stored);
};

subtest 'a dump after the update' => sub {
	update_extension($new, 'app');
	dump_app($new, 'updated');
	restore($new, 'updated', 'restored_again');
	check_application($new, 'restored_again', $stored);
};

subtest 'an updated catalog and a fresh one' => sub {
	$old->start;
	update_extension($old, 'updated');
	sql($old, 'CREATE DATABASE fresh');
	sql($old, $GENEROUS . 'CREATE EXTENSION lockfence', db => 'fresh');

	is(sql($old, <<~'SQL', db => 'updated'), q{}, 'default privileges give no more than the right to read');
		SELECT relname, privilege_type FROM pg_class, aclexplode(relacl)
		WHERE relnamespace = 'lockfence'::regnamespace AND grantee <> relowner AND privilege_type <> 'SELECT'
		SQL
	my ($updated, $fresh) = map { definitions($old, $_) } qw(updated fresh);
	ok((grep { /^CREATE TABLE lockfence[.]leases/ } @{$fresh}), 'the dump has the definitions');
	is_deeply($updated, $fresh, 'they are the same');
};

done_testing();
