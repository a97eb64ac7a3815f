# The Java and Go workers in docs/examples wait, work and stop, and the mistakes in docs/drivers.md are real.
use strict;
use warnings;

use File::Temp;
use Lockfence::Test         qw(doc_block);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

use lib 'test/drivers';
use Drivers     qw(:all);
use PlainWorker qw(run_after_wait check_worker check_errors);

my $PAGE = 'docs/drivers.md';
my $JAR  = '/usr/share/java/postgresql.jar';
my $root = File::Temp->newdir;

# JDBC speaks only TCP.
my $server = start_server(q{listen_addresses = '127.0.0.1'});
$server->node->safe_psql('postgres', doc_block($PAGE, 'sql') . <<~'SQL');
	CREATE ROLE shop LOGIN;
	GRANT USAGE ON SCHEMA lockfence TO shop;
	GRANT ALL ON invoices TO shop;
	SQL
local @ENV{qw(GO111MODULE GOPATH CGO_ENABLED)} = ('off', '/usr/share/gocode', 0);
local $ENV{JDBC_URL} = "jdbc:postgresql://127.0.0.1:$ENV{PGPORT}/postgres?user=shop";

my %LANGUAGE = (
	go   => { file => 'worker.go', run => [qw(PGUSER=shop ./worker)], build => [qw(go build worker.go)] },
	java => {
		file  => 'Worker.java',
		build => [ qw(javac -Xlint:all,-path -Werror -cp), $JAR, 'Worker.java' ],
		run   => [ 'java', '-cp', "$JAR:.", 'Worker' ]
	});

# Builds the manual's worker, with any pieces of text replaced.  Returns its command.
sub worker {
	my ($language, @changes) = @_;
	my $directory = File::Temp::tempdir(DIR => $root);
	my $file      = $LANGUAGE{$language}{file};

	write_file("$directory/$file", replaced(slurp_file("docs/examples/$file"), @changes));
	must_run($directory, @{ $LANGUAGE{$language}{build} });
	return ($directory, @{ $LANGUAGE{$language}{run} });
}

subtest 'Java' => sub {
	check_worker($server, qr/Worker\$LockLost/, worker('java'));
	check_errors($server, qr/^failed: Exception in thread "main" java.sql.SQLException: no funds/,
		worker(java => 'tx -> run(' => 'tx -> { run(', 'HOLDER, id));' => <<~'JAVA'));
			HOLDER, id);
			try { run(tx, System.getenv("SWALLOW")); } catch (SQLException swallowed) {}
			if (!System.getenv("FAIL").isEmpty()) throw new SQLException(System.getenv("FAIL"));
			});
			JAVA
};

subtest 'Go' => sub {
	check_worker($server, qr/lock lost/, worker('go'));
	check_errors($server, qr/^failed: [\d\/: ]+no funds$/,
		worker(go => '"log"' => '"log"; "errors"; "os"', 'holder, id)' => <<~'GO'));
			holder, id)
			tx.Exec(os.Getenv("SWALLOW"))
			if os.Getenv("FAIL") != "" { err = errors.New(os.Getenv("FAIL")) }
			GO
};

subtest 'the pitfalls' => sub {
	like(outcome(worker(java => '?::interval)", name, HOLDER, TTL' => '?)", name, HOLDER, 30')),
		qr/integer\) does not exist/, 'JDBC: an integer');
	like(outcome(worker(java => '?::interval' => '?')), qr/varying\) does not exist/, 'JDBC: no cast');
	like(outcome(worker(go => '"log"' => '"log"; "time"', '"30 seconds"' => '30 * time.Second')),
		qr/^failed.*ttl/s, 'lib/pq: a Duration');

	my @psycopg = ($root, '/usr/bin/python3', '-c', <<~'PYTHON');
		import psycopg, sys
		psycopg.connect().execute("CALL lockfence.wait_for('billing', 'python', %s)", [eval(sys.argv[1])])
		PYTHON
	like(outcome(@psycopg, '30'), qr/smallint\) does not exist/, 'psycopg: an integer');
	is_deeply([ run_after_wait($server, @psycopg, '"1 second"') ], [qw(ok t)], 'psycopg: no autocommit');

	npm_install($root, $PG_PACKAGE);
	is(outcome($root, qw(node --input-type=module --eval), <<~'JS'), "okstring\n", 'node-postgres: a token is a string');
		import pg from "pg";
		const db = new pg.Pool({ allowExitOnIdle: true });
		const { rows } = await db.query("CALL lockfence.wait_for('report', 'node', $1)", [30000]);
		console.log(typeof rows[0].token);
		JS
	is($server->run(q{SELECT extract(hour FROM expires_in) FROM lockfence.locks WHERE name = 'report'}),
		8, 'node-postgres: milliseconds');
};

done_testing();
