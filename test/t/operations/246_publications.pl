# No table of ours stalls a subscription to all tables, or changes the
# subscriber's own locks. Where PostgreSQL allows no cure, status warns.

use strict;
use warnings;

use Lockfence::Calls  qw(terminate_keeper);
use Lockfence::Client qw(lockfence use_node);
use Lockfence::Test   qw(doc_blocks new_node session sql wait_for_sql);
use PostgreSQL::Test::Utils qw(system_or_bail);
use Test::More;

my $publisher = new_node('publisher', conf => "wal_level = logical\nlockfence.history_rows = 2");
my $subscriber = new_node('subscriber', conf => "max_worker_processes = 20\nmax_logical_replication_workers = 10");
my $source     = session($publisher);
use_node($publisher);

my $TABLE = 'CREATE TABLE report (id serial PRIMARY KEY, fence_token bigint)';
my $STATE = <<~'SQL';
	SELECT name, mode, holder, token, owner, expires_at FROM lockfence.grants ORDER BY token;
	TABLE lockfence.policies; TABLE lockfence.history; TABLE lockfence.origin;
	SQL
my $MODES = <<~'SQL';
	SELECT relname, tgname, tgenabled FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
	WHERE relnamespace = 'lockfence'::regnamespace ORDER BY 1, 2
	SQL
my $SUBSCRIBED = <<~'SQL';
	SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_subscription_rel JOIN pg_class ON pg_class.oid = srrelid
	WHERE relnamespace = 'lockfence'::regnamespace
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

# Loads a database's own data into it again. That switches each table's triggers off and on.
sub restore_data {
	my ($database) = @_;
	my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';

	system_or_bail(qw(pg_dump --no-sync --format=custom --file), $dump, $subscriber->connstr($database));
	system_or_bail(qw(pg_restore --data-only --disable-triggers --exit-on-error --dbname), $subscriber->connstr($database), $dump);
	is(sql($subscriber, $MODES, db => $database), sql($subscriber, $MODES), 'a restore leaves the triggers as they were');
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
	restore_data($db) if $db eq 'as_text';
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
	TRUNCATE lockfence.lock_policies;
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
	is(sql($subscriber, q{SELECT token FROM lockfence.marks WHERE key = '0'}, db => $db), 50, 'marks arrive, and no reset');
	is(sql($subscriber, "ALTER SUBSCRIPTION $db REFRESH PUBLICATION;\n$SUBSCRIBED", db => $db),
		'completed_runs fence_marks', 'the worker does not even look at the other tables');
}

subtest "a subscriber's marks never fall" => sub {
	my $here  = session($subscriber, db => 'as_text');
	my $marks = q{SELECT string_agg(concat(key, '=', token), ' ' ORDER BY key) FROM lockfence.marks WHERE table_name = $1::regclass};
	my $after = sub {
		my ($change, $table, $expected, $description) = @_;
		$source->run($change);
		passes($description, @databases);
		is($here->run($marks, $table), $expected, "leaves $expected");
	};

	for my $side ($source, $here, session($subscriber, db => 'as_binary')) {
		$side->run('CREATE TABLE whole (fence_token bigint); CREATE TABLE keyed (id int, fence_token bigint)');
		$side->run(q{SELECT lockfence.protect('whole'), lockfence.protect('keyed', per => 'id')}) if $side != $source;
	}
	$here->run(q{SELECT lockfence.raise_fence('whole', 9), lockfence.raise_fence('keyed', 9, '1')});
	$source->run(q{SELECT lockfence.protect('whole'), lockfence.protect('keyed', per => 'id')});

	$after->('INSERT INTO whole VALUES (5)', 'whole', '=9', 'a lower token');
	is($here->sqlstate('INSERT INTO whole VALUES (8)'), 'LF001', 'what was refused still is');
	$after->('INSERT INTO whole VALUES (10)',          'whole', '=10', 'a higher token');

	# The worker raises the mark, and then waits for the table before it can commit.
	my $blocker = session($subscriber, db => 'as_text');
	my $waiting = q{SELECT count(*) = $1 FROM pg_stat_activity WHERE datname = 'as_text' AND wait_event_type = 'Lock'};
	my $watcher = session($subscriber);
	for my $race ([ 12, 11, 'LF001' ], [ 13, 14, '00000' ]) {
		my ($theirs, $ours, $outcome) = @$race;

		$blocker->run('BEGIN; LOCK report');
		$source->run("INSERT INTO whole VALUES ($theirs); INSERT INTO report (fence_token) VALUES (1)");
		$watcher->await($waiting, 1);
		$here->start("INSERT INTO whole VALUES ($ours)");
		$watcher->await($waiting, 2);
		$blocker->run('COMMIT');
		is($here->sqlstate, $outcome, "token $ours here, while $theirs arrives");
	}
	$after->(q{SELECT lockfence.unprotect('whole')}, 'whole', '=14', 'unprotect');

	$after->('INSERT INTO keyed VALUES (1, 4), (1, 5), (2, 6), (3, 20)', 'keyed', '1=9 2=6 3=20', 'lower tokens for a key');
	$after->(q{SELECT lockfence.prune_marks('keyed', 7)},                'keyed', '1=9 3=20 =6',  'pruning');

	$here->run(q{SELECT lockfence.prune_marks('keyed', 10)});
	$after->('INSERT INTO keyed VALUES (1, 7), (2, 7), (2, 11)', 'keyed', '1=9 2=11 3=20 =9', 'keys that were pruned here');
	$after->(q{SELECT lockfence.unprotect('keyed')},             'keyed', '2=11 3=20 =9',     'unprotect');

	$after->(q{TRUNCATE lockfence.fence_marks; SELECT lockfence.protect('report', per => 'id')},
		'keyed', '2=11 3=20 =9', 'TRUNCATE');
	is($here->sqlstate('INSERT INTO keyed VALUES (3, 19)'), 'LF001', 'and the fence finds them');
};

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

subtest 'other ways to switch triggers' => sub {
	my $installed = sql($subscriber, $MODES);

	for my $switch ('ENABLE TRIGGER USER', 'ENABLE TRIGGER discard_replicated', 'DISABLE TRIGGER ALL') {
		is(sql($subscriber, "ALTER TABLE lockfence.leases $switch; $MODES"), $installed, $switch);
	}
};

subtest 'a subscriber that 1.1.0 has left with ordinary triggers' => sub {

	# Without the event trigger, this library does what that release did.
	sql($subscriber, 'CREATE DATABASE spoilt');
	sql($subscriber, <<~"SQL", db => 'spoilt');
		CREATE EXTENSION lockfence VERSION '1.1.0';
		$TABLE;
		ALTER EVENT TRIGGER lockfence_after_ddl DISABLE;
		SELECT format('ALTER TABLE lockfence.%I ENABLE TRIGGER ALL', tablename) FROM pg_tables WHERE schemaname = 'lockfence' \\gexec
		SQL
	subscribe('spoilt', 'everything', 'binary = false', 'old');
	like(sql($subscriber, $SUBSCRIBED, db => 'spoilt'), qr/leases origin/, 'it subscribes to the locks');

	sql($subscriber, 'ALTER EVENT TRIGGER lockfence_after_ddl ENABLE ALWAYS; ALTER EXTENSION lockfence UPDATE', db => 'spoilt');
	is(sql($subscriber, $MODES,      db => 'spoilt'), sql($subscriber, $MODES), 'the update mends the triggers');
	is(sql($subscriber, $SUBSCRIBED, db => 'spoilt'), 'fence_marks',            'and the subscription');

	$source->run(q{UPDATE lockfence.leases SET holder = 'changed'});
	passes('which goes on', 'spoilt');
	is(sql($subscriber, q{SELECT count(*) FROM lockfence.leases WHERE holder = 'changed'}, db => 'spoilt'),
		0, "without the publisher's locks");
};

done_testing();
