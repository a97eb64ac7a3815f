# The released scripts have not changed, and every way to this version gives the catalog of a fresh install.
use strict;
use warnings;

use Lockfence::Release qw(build_release install_release output_of releases);
use Lockfence::Test    qw(new_node sql);
use Lockfence::Upgrade qw(update_extension);
use File::Basename     qw(basename);
use PostgreSQL::Test::Utils;
use Test::More;

my $directory = PostgreSQL::Test::Utils::tempdir();

# Default privileges must not reach the objects that the update creates, either.
my $GENEROUS = <<'SQL';
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app;
ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO app;
ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO app;
SQL

# Dissolves the extension, so that pg_dump prints all of its objects.  Returns the file that has them.
sub definitions {
	my ($node, $database) = @_;
	my $beyond_pg_dump = sql($node, <<~'SQL', db => $database);
		SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
		WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'lockfence') ORDER BY 1;
		SELECT extversion, dumped::regclass::text, condition
		FROM pg_extension, unnest(extconfig, extcondition) AS config (dumped, condition) WHERE extname = 'lockfence' ORDER BY 2;
		SELECT pg_describe_object(classoid, objoid, objsubid), initprivs FROM pg_init_privs WHERE privtype = 'e' ORDER BY 1;

		DELETE FROM pg_init_privs WHERE privtype = 'e';
		DELETE FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'lockfence');
		SQL
	my $dump = output_of(qw(pg_dump --schema-only), $node->connstr($database));
	append_to_file("$directory/$database", "$beyond_pg_dump\n$dump\n" =~ s/^\\(?:un)?restrict .*//gmr);
	return "$directory/$database";
}

my %released = map { basename($_) => $_ } map { glob build_release($_) . '/{,sql/}lockfence--*.sql' } reverse releases();
is_deeply([ map { basename($_) } glob 'sql/lockfence--*.sql' ], [ sort keys %released ], 'sql/ has the released scripts');
ok(slurp_file("sql/$_") eq slurp_file($released{$_}), "$_ is as it was released") for sort keys %released;

# Each database is created by the release that it begins with, and updated by those in between.
my %ways = (from_1_0 => ['1.0.0'], from_1_1 => ['1.1.0'], step_by_step => [qw(1.0.0 1.1.0)], fresh => ['current']);
my $node = new_node('main', extension => 0);
sql($node, 'CREATE ROLE app');

for my $release (releases(), 'current') {
	install_release($release);
	$node->restart;
	for my $database (grep { $release eq 'current' || grep { $_ eq $release } @{ $ways{$_} } } sort keys %ways) {
		if ($ways{$database}[0] eq $release) {
			sql($node, "CREATE DATABASE $database");
			sql($node, $GENEROUS . 'CREATE EXTENSION lockfence', db => $database);
		}
		update_extension($node, $database);
		sql($node, qq{SELECT lockfence.acquire('under $release', 'a', '1 hour')}, db => $database);
	}
}

is(sql($node, <<~'SQL', db => $_), q{}, "$_: default privileges give no more than the right to read") for sort keys %ways;
	SELECT relname, privilege_type FROM pg_class, aclexplode(relacl)
	WHERE relnamespace = 'lockfence'::regnamespace AND grantee <> relowner AND privilege_type <> 'SELECT'
	SQL

my $fresh = definitions($node, 'fresh');
like(slurp_file($fresh), qr/^CREATE TABLE lockfence[.]leases/m, 'the dump has the definitions');
is(join(q{}, run_command([ qw(diff -u), $fresh, definitions($node, $_) ])), q{}, "$_: they are the same")
	for grep { $_ ne 'fresh' } sort keys %ways;

done_testing();
