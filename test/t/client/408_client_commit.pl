# A statement's row reaches the program before its commit, and counts only once that has succeeded.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Serve  qw(outcome);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);

# The notice has the server send the row at once, as it does with a long answer.
sub at_commit {
	my ($statement) = @_;
	sql($node, <<~"SQL");
		CREATE OR REPLACE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql
		    AS \$\$ BEGIN RAISE NOTICE 'committing'; $statement; RETURN NULL; END \$\$;
		SQL
	return;
}

at_commit(q{RAISE 'the commit fails'});

# No trigger fires for the extension's own rows, so finish() also writes to a table that has one.
sql($node, <<~'SQL');
	CREATE TABLE completions ();
	CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON completions
	    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit();
	ALTER FUNCTION lockfence.finish RENAME TO real_finish;
	CREATE FUNCTION lockfence.finish(name text, run text, token bigint) RETURNS boolean LANGUAGE sql
	    AS 'SELECT lockfence.real_finish(name, run, token); INSERT INTO public.completions DEFAULT VALUES RETURNING true';
	SQL

sub records {
	my ($name) = @_;
	return sql($node, "SELECT count(*) FROM lockfence.runs WHERE name = '$name'");
}

subtest 'serve, when the commit fails' => sub {
	my $server = Lockfence::Serve->start($node->connstr('postgres'));
	my $token  = $server->hold('failing', run => 'r');
	my $answer = $server->complete('failing', $token, 'r');

	like(outcome($answer) . " $answer->{content}", qr/^503 no-database .*SQLSTATE P0001/, 'it answers with that failure');

	at_commit('PERFORM pg_terminate_backend(pg_backend_pid())');
	like($server->complete('failing', $token, 'r')->{content}, qr/SQLSTATE 57P01/, 'also if that ends the session');

	at_commit('NULL');
	is(outcome($server->complete('failing', $token, 'r')) . q{ } . records('failing'), '204 1', 'a repeat confirms the record');
	$server->stop;
};

subtest 'serve, when the commit does not end' => sub {
	my $server  = Lockfence::Serve->start($node->connstr('postgres'), qw(--timeout 2s));
	my $token   = sql($node, q{SELECT lockfence.acquire('hanging', 'psql', '1 hour')});
	my $blocker = session($node);

	$blocker->run('SELECT pg_advisory_lock(1)');
	at_commit('PERFORM pg_advisory_xact_lock(1)');
	like($server->complete('hanging', $token, 'r')->{content}, qr/no primary answered/, 'the row is no answer');
	$blocker->quit;
	$server->stop;
};

done_testing();
