# What the drivers' tests share: programs made from the manual's examples, and the checks that
# every worker must pass.  A worker bills three invoices under the lock "billing".
package Drivers;

use strict;
use warnings;

use Carp           qw(croak);
use Exporter       qw(import);
use File::Basename qw(dirname);
use File::Path     qw(make_path);
use IPC::Run       ();
use Lockfence::Processes qw(stop_process);
use Lockfence::Server;
use Lockfence::Test         qw(doc_blocks wait_until);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

our @EXPORT_OK = qw(
  start_server replaced write_file files_of start finish outcome must_run npm_install
  reset_invoices start_to_gate run_after_wait check_worker
);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

# Starts a server, and points the PG* variables at it.
sub start_server {
	my (@settings) = @_;
	my $server = Lockfence::Server->new(@settings);

	## no critic (RequireLocalizedPunctuationVars)
	@ENV{qw(PGHOST PGPORT PGDATABASE PGUSER)} =
	  ($server->node->host, $server->node->port, 'postgres', $server->run('SELECT current_user'));
	return $server;
}

# The source with one piece of text replaced, if one is given.
sub replaced {
	my ($source, $text, $replacement) = @_;

	return $source if !defined $text;
	$source =~ s/\Q$text\E/$replacement/ or croak "the example has no $text";
	return $source;
}

sub write_file {
	my ($path, $text) = @_;

	make_path(dirname($path));
	unlink $path;
	append_to_file($path, $text);
	return;
}

# A page's blocks, by the file that the comment on their first line names.
sub files_of {
	my ($page, $language) = @_;
	return map { (/\A# (\S+)\n/ ? $1 : croak "a block of $page names no file") => $_ }
	  doc_blocks($page, $language);
}

sub start {
	my ($directory, @command) = @_;
	my $program = { output => q{} };

	$program->{harness} = IPC::Run::start([ 'env', '-C', "$directory", @command ],
		'<', \undef, '>&', \$program->{output}, IPC::Run::timeout(300));
	return $program;
}

# "ok", or "failed: ", and what it printed.
sub finish {
	my ($program) = @_;
	return ($program->{harness}->finish ? 'ok' : 'failed: ') . $program->{output};
}

sub outcome {
	my (@command) = @_;
	return finish(start(@command));
}

sub must_run {
	my (@command) = @_;
	my $outcome = outcome(@command);
	return $outcome =~ /\Aok(.*)/s ? $1 : croak "@command $outcome";
}

# Without the packages' own scripts, which would fetch programs from elsewhere.
sub npm_install {
	my ($directory, @packages) = @_;
	return must_run($directory, qw(npm install --prefix . --ignore-scripts --no-audit --no-fund),
		@packages);
}

# Unbills the invoices.  Their commits will stop at a gate while a session holds advisory lock 1.
sub reset_invoices {
	my ($server) = @_;

	$server->node->safe_psql('postgres', <<~'SQL');
		SET session_replication_role = replica;
		UPDATE invoices SET billed_by = NULL, fence_token = NULL;
		CREATE OR REPLACE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
		  AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		DROP TRIGGER IF EXISTS gate ON invoices;
		CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON invoices INITIALLY DEFERRED
		  FOR EACH ROW EXECUTE FUNCTION gate();
		SQL
	return;
}

# Returns a worker that is about to commit its first invoice, and the session that holds it up.
sub start_to_gate {
	my ($server, @command) = @_;
	my $gate = $server->session;

	reset_invoices($server);
	$gate->run('SELECT pg_advisory_lock(1)');
	my $worker = start(@command);
	$server->await(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'advisory'});
	return ($worker, $gate);
}

# Runs a worker that has to queue.  Returns its outcome, and whether it waited with a snapshot.
sub run_after_wait {
	my ($server, @command) = @_;
	my $token = $server->hold('billing');

	reset_invoices($server);
	my $worker = start(@command);
	$server->await('SELECT count(*) = 1 FROM lockfence.waiters');
	my $snapshot = $server->run(
		'SELECT backend_xmin IS NOT NULL FROM lockfence.waiters JOIN pg_stat_activity USING (pid)');
	$server->release('billing', $token);
	return (finish($worker), $snapshot);
}

# $lost is what the worker prints when it has lost the lock.
sub check_worker {
	my ($server, $lost, @command) = @_;
	my $billed = sub { $server->run('SELECT count(billed_by) FROM invoices') };

	is_deeply([ run_after_wait($server, @command) ], [qw(ok f)], 'it waits, with no snapshot');
	is($server->run('SELECT count(billed_by), count(fence_token) FROM invoices'),
		'3|3', 'bills every invoice under its token');
	is($server->run('SELECT count(*) FROM lockfence.locks'), 0, 'and releases');

	my ($worker, $gate) = start_to_gate($server, @command);
	is( $server->run(
			q{SELECT expires_at - acquired_at BETWEEN '30.000001 s' AND '1 hour' FROM lockfence.locks}),
		't', 'a step renews its lease of 30 seconds');
	$server->run(q{SELECT lockfence.force_release('billing')});
	$gate->quit;
	like(finish($worker), qr/^failed.*$lost/s, 'it stops when a commit is refused');
	is($billed->(), 0, 'having billed nothing');

	($worker, $gate) = start_to_gate($server, @command);
	stop_process($worker->{harness}{KIDS}[0]{PID});
	$gate->quit;
	wait_until('the first invoice is billed', $billed);
	$server->run(q{SELECT lockfence.force_release('billing')});
	$worker->{harness}->signal('CONT');
	like(finish($worker), qr/^failed.*$lost/s, 'and when it was paused too long');
	is($billed->(), 1, 'having billed nothing more');
	return;
}

1;
