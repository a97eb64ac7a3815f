# The workers in docs/drivers.md wait, work and stop as the page says, and its pitfalls are real.
use strict;
use warnings;

use Carp qw(croak);
use File::Temp;
use IPC::Run                ();
use Lockfence::Test         qw(:all);
use Lockfence::Threads      qw(stop_all_threads);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $PAGE = 'docs/drivers.md';
my $LOCK = q{'nightly-billing'};
my $JAR  = '/usr/share/java/postgresql.jar';
my $root = File::Temp->newdir;

# JDBC speaks only TCP.
my $node = new_node('main', conf => "listen_addresses = '127.0.0.1'\n");
my $user = sql($node, 'SELECT current_user');
@ENV{qw(PGHOST PGPORT PGDATABASE PGUSER)} = ($node->host, $node->port, 'postgres', $user);
@ENV{qw(GO111MODULE GOPATH CGO_ENABLED)}  = ('off', '/usr/share/gocode', 0);
$ENV{JDBC_URL} = "jdbc:postgresql://127.0.0.1:$ENV{PGPORT}/postgres?user=$user";

my %LANGUAGE = (
	python => { file => 'worker.py',  run => [qw(/usr/bin/python3 worker.py)] },
	js     => { file => 'worker.mjs', run => [qw(node worker.mjs)] },
	go     => { file => 'worker.go',  run => ['./worker'], build => [qw(go build worker.go)] },
	java   => {
		file  => 'Worker.java',
		build => [qw(javac -Xlint:all -Werror Worker.java)],
		run   => [ 'java', '-cp', "$JAR:.", 'Worker' ]
	});

sub must_run {
	my ($directory, @command) = @_;
	IPC::Run::run([ 'env', '-C', "$directory", @command ], '>&', \my $output) and return;
	croak "@command failed:\n$output";
}

# Builds the page's worker, or that worker with one piece of text replaced.
sub build {
	my ($language, $text, $replacement) = @_;
	my $source    = doc_block($PAGE, $language);
	my $directory = File::Temp::tempdir(DIR => $root);

	if (defined $text) {
		$source =~ s/\Q$text\E/$replacement/ or croak "the $language worker has no $text";
	}
	append_to_file("$directory/$LANGUAGE{$language}{file}", $source);
	must_run($directory, @{ $LANGUAGE{$language}{build} // ['true'] });
	return [ 'env', '-C', $directory, @{ $LANGUAGE{$language}{run} } ];
}

sub start {
	my ($command) = @_;
	my $worker = { output => q{} };
	$worker->{harness} = IPC::Run::start($command, '>&', \$worker->{output}, IPC::Run::timeout(300));
	return $worker;
}

# "ok", or "failed", and what it printed.
sub finish {
	my ($worker) = @_;
	return ($worker->{harness}->finish ? 'ok' : 'failed: ') . $worker->{output};
}

# The page's table, with a gate at which commits stop while a session holds advisory lock 1.
sub reset_invoices {
	sql($node, 'DROP TABLE IF EXISTS invoices;' . doc_block($PAGE, 'sql') . <<~'SQL');
		CREATE OR REPLACE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
		  AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON invoices INITIALLY DEFERRED
		  FOR EACH ROW EXECUTE FUNCTION gate();
		SQL
	return;
}

sub billed { return sql($node, 'SELECT count(billed_by) FROM invoices') }

# Returns a worker that is about to commit its first invoice, and the session that holds it up.
sub start_to_gate {
	my ($command) = @_;
	my $gate = session($node);

	reset_invoices();
	$gate->run('SELECT pg_advisory_lock(1)');
	my $worker = start($command);
	wait_for_sql($node, q{SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'}, 1);
	return ($worker, $gate);
}

# Runs a worker that has to queue.  Returns its outcome, and whether it waited with a snapshot.
sub run_after_wait {
	my ($command) = @_;
	my $token = sql($node, "SELECT lockfence.acquire($LOCK, 'test', '1 hour')");

	reset_invoices();
	my $worker = start($command);
	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 1);
	my $snapshot = sql($node,
		'SELECT backend_xmin IS NOT NULL FROM lockfence.waiters JOIN pg_stat_activity USING (pid)');
	sql($node, "SELECT lockfence.release($LOCK, $token)");
	return (finish($worker), $snapshot);
}

sub lease_hours { return sql($node, 'SELECT extract(hour FROM expires_in) FROM lockfence.locks') }

# Debian's node-pg needs Debian's own Node.js, which many machines have replaced.
must_run($root, qw(npm install --prefix . --ignore-scripts --no-audit --no-fund pg@8.23.1));

for my $language (sort keys %LANGUAGE) {
	subtest $language => sub {
		my $command = build($language);

		is_deeply([ run_after_wait($command) ], [qw(ok f)], 'it waits, with no snapshot');
		is(sql($node, 'SELECT count(billed_by), count(fence_token) FROM invoices'),
			'3|3', 'bills every invoice under its token');
		is(sql($node, 'SELECT count(*) FROM lockfence.locks'), 0, 'and releases');

		my ($worker, $gate) = start_to_gate($command);
		is(lease_hours(), 0, 'its lease is in the right unit');
		sql($node, "SELECT lockfence.force_release($LOCK)");
		$gate->quit;
		like(finish($worker), qr/^failed.*lost the lock/s, 'it stops when a commit is refused');
		is(billed(), 0, 'having billed nothing');

		($worker, $gate) = start_to_gate($command);
		stop_all_threads($worker->{harness}{KIDS}[0]{PID});
		$gate->quit;
		wait_until('the first invoice is billed', \&billed);
		sql($node, "SELECT lockfence.force_release($LOCK)");
		$worker->{harness}->signal('CONT');
		like(finish($worker), qr/^failed.*lost the lock/s, 'and when it was paused too long');
		is(billed(), 1, 'having billed nothing more');
	};
}

subtest 'the pitfalls' => sub {
	my $outcome = sub { reset_invoices(); finish(start(build(@_))) };

	like($outcome->(python => 'timedelta(seconds=30)', '30'),
		qr/smallint\) does not exist/, 'psycopg: an integer');
	like($outcome->(java => qq{?::interval)",\n${\(q{ } x 20)}LOCK, HOLDER, TTL.toString()}, '?)", LOCK, HOLDER, 30'),
		qr/integer\) does not exist/, 'JDBC: an integer');
	like($outcome->(java => '?::interval', '?'), qr/varying\) does not exist/, 'JDBC: no cast');
	like($outcome->(go => 'fmt.Sprintf("%d ms", ttl.Milliseconds())', 'ttl; fmt.Print()'),
		qr/^failed.*ttl/s, 'lib/pq: a Duration');
	is($outcome->(js => 'BigInt(rows[0].token)', 'rows[0].token; console.log(typeof token)'),
		"okstring\n", 'node-postgres: a token is a string');

	my ($worker, $gate) = start_to_gate(build(js => '"30 seconds"', '30000'));
	is(lease_hours(), 8, 'node-postgres: milliseconds');
	$gate->quit;
	finish($worker);

	my (undef, $snapshot) = run_after_wait(build(python => 'autocommit=True', q{}));
	is($snapshot, 't', 'psycopg: no autocommit');
};

done_testing();
