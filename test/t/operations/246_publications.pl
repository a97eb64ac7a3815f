# No table of ours stalls a subscription to all tables, or changes the
# subscriber's own locks. Where PostgreSQL allows no cure, status warns.

use strict;
use warnings;

use Lockfence::Calls  qw(terminate_keeper);
use Lockfence::Client qw(lockfence use_node);
use Lockfence::Test   qw(doc_blocks new_node session sql wait_for_sql);
use Test::More;

my $publisher = new_node('publisher', conf => "wal_level = logical\nlockfence.history_rows = 2");
my $subscriber = new_node('subscriber', conf => "max_worker_processes = 16\nmax_logical_replication_workers = 8");
my $source     = session($publisher);
use_node($publisher);

my $TABLE = 'CREATE TABLE report (id serial PRIMARY KEY, fence_token bigint)';
my $STATE = <<~'SQL';
	SELECT name, mode, holder, token, owner, expires_at FROM lockfence.grants ORDER BY token;
	TABLE lockfence.policies; TABLE lockfence.history; TABLE lockfence.origin;
	SQL

# Leaves a row in every table, under the same names on both sides.
sub fill_tables {
	my ($node, $role, %where) = @_;
	sql($node, <<~"SQL", %where);
		$TABLE;
		SELECT lockfence.protect('report', per => 'id');
		SELECT lockfence.set_policy('job', roles => '{$role}', full_history => true);
		SET ROLE $role;
		SELECT lockfence.release('job', lockfence.acquire('job', 'first'));
		SELECT lockfence.complete('job', 'today', lockfence.acquire('job', 'second', '1 hour'));
		SELECT lockfence.acquire_shared('readers', 'reader', '1 hour');
		SQL
	return;
}

# A subscription applies changes in order, so a row that arrives shows that none before it stalled.
sub passes {
	my ($description, @databases) = @_;
	my $id = $source->run(q{INSERT INTO report (fence_token) VALUES (1) RETURNING id});
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $arrived = "SELECT count(*) = 1 FROM report WHERE id = $id";

	ok(wait_for_sql($subscriber, $arrived, 't', db => $_), "$description: $_") for @databases;
	return;
}

sub subscribe {
	my ($database, $publication, $options, $published) = @_;
	my $conninfo = $publisher->connstr($published // 'postgres') =~ s/'//gr;
	sql($subscriber, "CREATE SUBSCRIPTION $database CONNECTION '$conninfo' PUBLICATION $publication WITH ($options)",
		db => $database);
	wait_for_sql($subscriber, q{SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel}, 't', db => $database);
	return;
}

sql($publisher,  'CREATE ROLE remote; GRANT USAGE ON SCHEMA lockfence TO remote');
sql($subscriber, 'CREATE ROLE local');
fill_tables($publisher, 'remote');
sql($publisher, <<~'SQL');
	CREATE TABLE doomed AS SELECT 1::bigint AS fence_token;
	SELECT lockfence.protect('doomed');
	SQL

subtest 'the documented publication' => sub {
	sql($publisher, doc_blocks('docs/deployment.md', 'sql', 'Logical replication'));
	is(lockfence('status')->err, q{}, 'draws no warning');
	sql($subscriber, 'CREATE DATABASE bare');
	sql($subscriber, "$TABLE; CREATE TABLE doomed (fence_token bigint)", db => 'bare');
	subscribe('bare', 'app', 'binary = false');
	passes('and needs no extension on the subscriber', 'bare');
	sql($subscriber, 'DROP SUBSCRIPTION bare', db => 'bare');
	sql($publisher,  'ALTER PUBLICATION app ADD TABLE lockfence.completed_runs');
	is(lockfence('status')->err, q{}, 'nor do the runs draw one');
};

sql($publisher, 'CREATE PUBLICATION everything FOR ALL TABLES');
like(lockfence('status')->err, qr/\Alockfence: warning: publication "everything" \N*stalls\N*FOR TABLE\N*\n\z/,
	'status warns of one for all tables');

my %before;
my @databases = qw(as_text as_binary);
for my $db (@databases) {
	sql($subscriber, "CREATE DATABASE $db");
	sql($subscriber, <<~'SQL', db => $db);
		CREATE EXTENSION lockfence;
		GRANT USAGE ON SCHEMA lockfence TO local;
		CREATE TABLE doomed (fence_token bigint);
		SQL
	fill_tables($subscriber, 'local', db => $db);
	$before{$db} = sql($subscriber, $STATE, db => $db);
	subscribe($db, 'everything', 'binary = ' . ($db eq 'as_binary' ? 'true' : 'false'));
}
passes('the first copy', @databases);

sql($publisher, <<~'SQL');
	SELECT lockfence.renew(name, token, '2 hours') FROM lockfence.grants;
	SELECT lockfence.forget('job', 'today');
	SELECT lockfence.complete('job', 'today', token) FROM lockfence.grants WHERE name = 'job';
	SELECT lockfence.force_release(name) FROM lockfence.locks;
	SELECT lockfence.set_policy('job', roles => '{remote}', max_ttl => '1 day');
	SELECT lockfence.drop_policy('job');
	SET ROLE remote;
	SELECT lockfence.complete('brief', 'today', lockfence.acquire('brief', 'h', '1 hour'));
	SELECT lockfence.release(name, token) FROM lockfence.grants;
	SELECT lockfence.acquire('brief', 'h', '1 second');
	SELECT lockfence.release('job', lockfence.acquire('job', 'third'));
	RESET ROLE;
	SELECT lockfence.raise_fence('report', 50, key => '0'), lockfence.reset_fence('report', 40, key => '0');
	SELECT lockfence.raise_fence('doomed', 2);
	DROP TABLE doomed;
	INSERT INTO lockfence.origin VALUES (1, 1);
	SQL
terminate_keeper($source);
$source->run('SELECT lockfence.ping()');
$source->await(q{SELECT count(*) = 1 FROM lockfence.origin});
$source->await(q{SELECT count(*) = 0 FROM lockfence.leases});
passes('every kind of change', @databases);

for my $db (@databases) {
	is(sql($subscriber, $STATE, db => $db), $before{$db}, "the subscriber's own state is untouched: $db");
	is(sql($subscriber, 'TABLE lockfence.runs', db => $db), sql($publisher, 'TABLE lockfence.runs'), 'runs arrive');
	is(sql($subscriber, 'SELECT count(*) FROM lockfence.completed_runs WHERE owner::oid > 10', db => $db),
		0, "but an absent role's do not pass to another");
	is(sql($subscriber, q{SELECT token FROM lockfence.marks WHERE key = '0'}, db => $db), 40, 'marks arrive');
}
is(sql($subscriber, 'SELECT sum(apply_error_count + sync_error_count) FROM pg_stat_subscription_stats'),
	0, 'nothing failed on the way');

sql($publisher, q{INSERT INTO report (fence_token) VALUES (1000000)});
passes('tokens above its counter', 'as_text');
is(
	sql($subscriber, <<~'SQL', db => 'as_text'), 't', 'are no fault of a subscriber');
	SELECT FROM lockfence.protect('report', per => 'id', lock => 'job-{key}');
	SELECT ok FROM lockfence.health WHERE item = 'tokens';
	SQL

subtest 'a subscriber that is updated before its publisher' => sub {
	sql($_, 'CREATE DATABASE old') for $publisher, $subscriber;
	sql($subscriber, "CREATE EXTENSION lockfence; $TABLE", db => 'old');
	sql($publisher, <<~"SQL", db => 'old');
		CREATE EXTENSION lockfence VERSION '1.0.0';
		$TABLE;
		CREATE PUBLICATION everything FOR ALL TABLES;
		SQL
	subscribe('old', 'everything', 'binary = true', 'old');

	# This library serves no lock call there, so these stand for the old keeper's writes.
	$source = session($publisher, db => 'old');
	$source->run(<<~'SQL');
		INSERT INTO lockfence.leases VALUES (now(), 1, 1, NULL, 1, now(), now(), current_user::regrole, false, true, 'job', 'h');
		UPDATE lockfence.leases SET released = true;
		UPDATE lockfence.origin SET timeline = 2;
		SQL
	passes('goes on', 'old');
};

done_testing();
