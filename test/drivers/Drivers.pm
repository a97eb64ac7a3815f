# What the drivers' tests share: programs made from the manual's examples, and a gate that holds
# them up.  A worker bills three invoices under the lock "billing".
package Drivers;

use strict;
use warnings;

use Carp           qw(croak);
use Cwd            qw(getcwd);
use Exporter       qw(import);
use File::Basename qw(dirname);
use File::Find     qw(find);
use File::Path     qw(make_path);
use IPC::Run       ();
use Lockfence::Server;
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);

our @EXPORT_OK = qw(
  start_server replaced write_file files_of start finish outcome must_run npm_install $PG_PACKAGE
  reset_invoices start_to_gate evict disconnect
);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

# Debian's node-pg needs Debian's own Node.js, which many machines have replaced.
our $PG_PACKAGE = 'pg@8.23.1';

# Starts a server, and points the PG* variables at it.
sub start_server {
	my (@settings) = @_;
	my $server = Lockfence::Server->new('lockfence.evict_after = 100ms', @settings);

	## no critic (RequireLocalizedPunctuationVars)
	@ENV{qw(PGHOST PGPORT PGDATABASE PGUSER)} =
	  ($server->node->host, $server->node->port, 'postgres', $server->run('SELECT current_user'));
	$ENV{PYTHONPATH} = getcwd() . '/clients/python';
	return $server;
}

# The source with each piece of text in the list replaced by the one after it.
sub replaced {
	my ($source, @changes) = @_;

	while (my ($text, $replacement) = splice @changes, 0, 2) {
		$source =~ s/\Q$text\E/$replacement/ or croak "the example has no $text";
	}
	return $source;
}

sub write_file {
	my ($path, $text) = @_;

	make_path(dirname($path));
	unlink $path;
	append_to_file($path, $text);
	return;
}

# The text of each file of an example in docs/examples, by its path in that example.
sub files_of {
	my ($example) = @_;
	my $top = "docs/examples/$example";
	my %files;

	find({ no_chdir => 1, wanted => sub { $files{s{^\Q$top/}{}r} = slurp_file($_) if -f } }, $top);
	return %files;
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
# An IMMEDIATE gate stops the UPDATE instead.
sub reset_invoices {
	my ($server, $timing) = @_;

	$timing //= 'DEFERRED';
	$server->node->safe_psql('postgres', <<~"SQL");
		SET session_replication_role = replica;
		UPDATE invoices SET billed_by = NULL, fence_token = NULL;
		CREATE OR REPLACE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
		  AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		DROP TRIGGER IF EXISTS gate ON invoices;
		CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON invoices INITIALLY $timing
		  FOR EACH ROW EXECUTE FUNCTION gate();
		SQL
	return;
}

# Returns a worker that is at the gate, and the session that holds it up.
sub start_to_gate {
	my ($server, $timing, @command) = @_;
	my $gate = $server->session;

	reset_invoices($server, $timing);
	$gate->run('SELECT pg_advisory_lock(1)');
	my $worker = start(@command);
	$server->await(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'advisory'});
	return ($worker, $gate);
}

# Gives the lock to a successor, until the worker's open transaction has been evicted.
sub evict {
	my ($server) = @_;
	my $before = $server->run('SELECT evictions FROM lockfence.stats');

	$server->run(q{SELECT lockfence.force_release('billing')});
	my $token = $server->hold('billing');
	$server->await('SELECT evictions > $1 FROM lockfence.stats', $before);
	$server->await(q{SELECT count(*) = 0 FROM pg_locks WHERE relation = 'invoices'::regclass});
	$server->release('billing', $token);
	return;
}

# Ends the connection of the worker at the gate, whose lock is still good.
sub disconnect {
	my ($server) = @_;
	return $server->run(q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'advisory'});
}

1;
