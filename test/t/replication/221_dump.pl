# A dump in any format carries the locks, the counter, the fences and the marks.

use strict;
use warnings;

use Lockfence::Calls     qw(new_timeline);
use Lockfence::StoredState qw(check_state store_state);
use Lockfence::Test      qw(new_node);
use Lockfence::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

# The dump comes from a later timeline than the one it is restored on, and no
# role or table has the same OID on both servers.
my ($old, $new) = map { new_node($_) } qw(old new);
new_timeline($old);
$new->safe_psql('postgres', join q{;}, map { "CREATE ROLE filler$_" } 1 .. 7);
my $kept = store_state($old);
$old->safe_psql('postgres', 'CREATE ROLE backup LOGIN IN ROLE pg_read_all_data');
my $directory = PostgreSQL::Test::Utils::tempdir;

sub dump_to {
	my ($file, @options) = @_;
	command_ok(
		[ 'pg_dump', '--no-sync', @options, '--file', "$directory/$file", $old->connstr('app') ],
		'pg_dump');
	return "$directory/$file";
}

sub empty_database {
	my ($node, $name) = @_;
	$node->safe_psql('postgres', "CREATE DATABASE $name");
	return $node->connstr($name);
}

subtest 'custom format, as documented' => sub {
	local $ENV{OLD} = $old->connstr;
	local $ENV{NEW} = $new->connstr;
	my $commands = Lockfence::Cluster::documented('Dump and restore', 'sh');
	command_ok([ 'sh', '-ec', qq{cd "\$0"\n$commands}, $directory ], 'the commands succeed');
	check_state($new, 'app', $kept);
	is($new->safe_psql('app', 'SHOW lockfence.evict_after'),
		'7s', "the database's settings came along");
};

subtest 'plain, taken by a member of pg_read_all_data' => sub {
	my $file = dump_to('plain', '--username', 'backup');
	command_ok(
		[ 'psql', '-X', '-v', 'ON_ERROR_STOP=1', '-f', $file, empty_database($new, 'plain') ],
		'psql');
	check_state($new, 'plain', $kept);
};

subtest 'parallel' => sub {
	my $file = dump_to('parallel', '--format', 'directory', '--jobs', '3');
	command_ok([ 'pg_restore', '--jobs', '3', '--dbname', empty_database($new, 'parallel'), $file ],
		'pg_restore');
	check_state($new, 'parallel', $kept);
};

subtest 'as INSERT statements, in one transaction, into the same server' => sub {
	my $file = dump_to('inserts', '--format', 'custom', '--inserts');
	command_ok(
		[ 'pg_restore', '--single-transaction', '--dbname', empty_database($old, 'again'), $file ],
		'pg_restore'
	);
	check_state($old, 'again', $kept);
};

subtest 'over the database that it came from, whose keeper runs' => sub {
	my $file = dump_to('clean', '--format', 'custom');
	$old->safe_psql('app', q{SELECT lockfence.force_release('job')});
	command_ok([ 'pg_restore', '--clean', '--dbname', $old->connstr('app'), $file ], 'pg_restore');
	check_state($old, 'app', $kept);
};

done_testing();
