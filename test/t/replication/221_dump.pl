# A dump in any format carries the locks, the counter, the fences, the marks,
# the runs with their attempts and promises, the policies and the history.

use strict;
use warnings;

use Lockfence::Calls     qw(new_timeline);
use Lockfence::StoredState qw(check_state store_state);
use Lockfence::Test      qw(new_node session sql);
use Lockfence::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

# The dump comes from a later timeline than the one it is restored on, and no
# role or table has the same OID on both servers.
my ($old, $new) = map { new_node($_) } qw(old new);
new_timeline($old);
$new->safe_psql('postgres', join q{;}, map { "CREATE ROLE filler$_" } 1 .. 7);
my $kept = store_state($old, sub { sql($old, <<~'SQL', db => 'app', user => 'app') });
	SELECT lockfence.expect_run('export', '1 day');
	SELECT lockfence.fail('export', 'today', token, 'no disk') FROM lockfence.acquire_once('export', 'today', 'worker');
	SELECT lockfence.acquire_once('export', 'today', 'worker', '1 hour');
	SQL
$old->safe_psql('postgres', 'CREATE ROLE backup LOGIN IN ROLE pg_read_all_data');
sql($old, <<~'SQL', db => 'app');
	SELECT lockfence.set_policy('billing', '{app}', max_ttl => '2 hours', full_history => true);
	SET ROLE app;
	SELECT lockfence.acquire('billing', 'worker', '1 hour') AS token \gset
	SELECT lockfence.complete('billing', 'today', :token);
	SELECT lockfence.release('billing', :token);
	RESET ROLE;
	SELECT lockfence.force_release('stuck', lockfence.acquire('stuck', 'worker', '1 hour'));
	SQL
my $RECORDS = 'TABLE lockfence.runs; TABLE lockfence.policies; TABLE lockfence.history ORDER BY token; '
	. 'TABLE lockfence.attempts ORDER BY token; TABLE lockfence.jobs';
my $records = sql($old, $RECORDS, db => 'app');
is($records =~ tr/\n//, 6, 'a run, a policy, two ends, two attempts and a job are on record');
my $directory = PostgreSQL::Test::Utils::tempdir;

sub dump_to {
	my ($file, @options) = @_;
	command_ok(
		[ 'pg_dump', '--no-sync', @options, '--file', "$directory/$file", $old->connstr('app') ],
		'pg_dump');
	return "$directory/$file";
}

sub check_restored {
	my ($node, $database) = @_;
	my ($app, $other) = map { session($node, db => $database, user => $_) } qw(app other);

	is(sql($node, $RECORDS, db => $database), $records, 'the records are the same');
	check_state($node, $database, $kept);
	is($app->outcome(q{SELECT state FROM lockfence.acquire_once('billing', 'today', 'h')}), 'done', 'the run is done');
	is($other->sqlstate(q{SELECT lockfence.acquire('billing', 'h')}), '42501', 'the policy binds');
	$app->run(q{SELECT lockfence.release('billing', lockfence.acquire('billing', 'h'))});
	is($app->outcome('SELECT count(*) FROM lockfence.history'), 3, 'the history goes on');
	$app->run(q{SELECT lockfence.release(name, token) FROM lockfence.grants WHERE name = 'export'});
	is($app->outcome('SELECT failures FROM lockfence.jobs'), 2, 'and so do the attempts');
	is($app->sqlstate(q{SELECT lockfence.expect_run('export', NULL)}), '00000', "the promise is still the role's");
	return;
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
	check_restored($new, 'app');
	is($new->safe_psql('app', 'SHOW lockfence.evict_after'),
		'7s', "the database's settings came along");
};

subtest 'plain, taken by a member of pg_read_all_data' => sub {
	my $file = dump_to('plain', '--username', 'backup');
	command_ok(
		[ 'psql', '-X', '-v', 'ON_ERROR_STOP=1', '-f', $file, empty_database($new, 'plain') ],
		'psql');
	check_restored($new, 'plain');
};

subtest 'parallel' => sub {
	my $file = dump_to('parallel', '--format', 'directory', '--jobs', '3');
	command_ok([ 'pg_restore', '--jobs', '3', '--dbname', empty_database($new, 'parallel'), $file ],
		'pg_restore');
	check_restored($new, 'parallel');
};

subtest 'as INSERT statements, in one transaction, into the same server' => sub {
	my $file = dump_to('inserts', '--format', 'custom', '--inserts');
	command_ok(
		[ 'pg_restore', '--single-transaction', '--dbname', empty_database($old, 'again'), $file ],
		'pg_restore'
	);
	check_restored($old, 'again');
};

subtest 'with session_replication_role = replica' => sub {
	my $file = dump_to('replica', '--format', 'custom');
	local $ENV{PGOPTIONS} = '-c session_replication_role=replica';
	command_ok([ 'pg_restore', '--dbname', empty_database($new, 'replica'), $file ], 'pg_restore');
	delete $ENV{PGOPTIONS};
	check_restored($new, 'replica');
};

subtest 'into a cluster without the roles' => sub {
	my $bare = new_node('bare');
	my $file = dump_to('ownerless', '--format', 'custom');
	command_ok([ qw(pg_restore --no-owner --no-acl --exit-on-error --dbname), empty_database($bare, 'app'), $file ],
		'pg_restore');
	sql($bare, 'CREATE ROLE stranger LOGIN; GRANT USAGE ON SCHEMA lockfence TO PUBLIC', db => 'app');
	my ($admin, $stranger) = (session($bare, db => 'app'), session($bare, db => 'app', user => 'stranger'));

	my $lock = q{SELECT holder, token, expires_at FROM lockfence.locks WHERE name = 'job'};
	is($admin->outcome($lock), session($old, db => 'app')->run($lock), 'a lock keeps its lease');
	is($stranger->sqlstate(q{SELECT lockfence.acquire('job', 'h')}),          '55P03', 'it stays held');
	is($stranger->sqlstate("SELECT lockfence.release('job', $kept->{token})"), '42501', 'by nobody here');
	is($stranger->sqlstate(q{SELECT lockfence.acquire('billing', 'h')}),      '42501', 'a policy admits nobody else');
	is($stranger->sqlstate(q{SELECT lockfence.forget('billing', 'today')}),   '42501', 'nor is a run theirs');
	is($admin->outcome('SELECT count(*) FROM lockfence.history'), 2, 'the history is whole');
	command_ok([ qw(sh -c), 'pg_dump "$0" | psql -Xq -v ON_ERROR_STOP=1 "$1"', $bare->connstr('app'), empty_database($bare, 'again') ],
		'all that can be dumped and restored again');
	is(sql($bare, $lock, db => 'again'), $admin->run($lock), 'with the lock');

	$admin->run('CREATE ROLE app LOGIN');
	is(session($bare, db => 'app', user => 'app')->outcome(q{SELECT state FROM lockfence.acquire_once('billing', 'today', 'h')}),
		'done', 'the policy admits its role once that exists, and the run is done');
	is($admin->outcome(q{SELECT lockfence.force_release('job')}), 't', 'the lock can be released by force');
};

subtest 'over the database that it came from, whose keeper runs' => sub {
	my $file = dump_to('clean', '--format', 'custom');
	$old->safe_psql('app', q{SELECT lockfence.force_release('job')});
	command_ok([ 'pg_restore', '--clean', '--dbname', $old->connstr('app'), $file ], 'pg_restore');
	check_restored($old, 'app');
};

done_testing();
