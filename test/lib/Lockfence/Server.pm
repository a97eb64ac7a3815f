package Lockfence::Server;

# One throwaway server with the extension, and the moves that the lock tests
# have in common. It keeps a superuser's session of its own, for looking on.

use strict;
use warnings FATAL => 'all';

use Carp qw(croak);
use File::Temp;
use IPC::Run ();
use Lockfence::Processes qw(process_status stop_process);
use Lockfence::Session;
use Lockfence::Test qw(new_node wait_until);
use PostgreSQL::Test::Utils;

# Stopped processes would keep a failed test's server from shutting down.
my %frozen;
END { kill 'CONT', keys %frozen; }

# Takes lines for postgresql.conf.
sub new {
	my ($class, @settings) = @_;
	my $conf = join "\n", 'log_statement = none', 'autovacuum = off', @settings;

	return $class->around(new_node('server', conf => $conf));
}

# For a node that is already running, such as a cluster's primary.
sub around {
	my ($class, $node) = @_;
	return bless { node => $node }, $class;
}

sub node { my ($self) = @_; return $self->{node}; }

sub session {
	my ($self, %keywords) = @_;
	return Lockfence::Session->new($self->node, %keywords);
}

sub _onlooker { my ($self) = @_; return $self->{onlooker} //= $self->session; }

sub run     { my ($self, @sql) = @_; return $self->_onlooker->run(@sql); }
sub outcome { my ($self, @sql) = @_; return $self->_onlooker->outcome(@sql); }
sub await   { my ($self, @sql) = @_; return $self->_onlooker->await(@sql); }

# Takes "name = value" for ALTER SYSTEM, and asks for a reload.
sub configure {
	my ($self, @settings) = @_;

	$self->run("ALTER SYSTEM SET $_") for @settings;
	$self->run('SELECT pg_reload_conf()');
	return;
}

# Creates a database with the extension, and returns a session in it.
sub new_database {
	my ($self, $name, $options) = @_;

	$self->run("CREATE DATABASE $name " . ($options // q{}));
	my $session = $self->session(dbname => $name);
	$session->run($ENV{LOCKFENCE_CREATE});
	return $session;
}

# Takes a lock for longer than any test runs, and returns the token.
sub hold {
	my ($self, $name, $holder) = @_;
	return $self->run(q{SELECT lockfence.acquire($1, $2, '1 hour')}, $name, $holder // 'holder');
}

sub release {
	my ($self, @grant) = @_;
	return $self->run('SELECT lockfence.release($1, $2)', @grant);
}

sub is_held {
	my ($self, @grant) = @_;
	return $self->run('SELECT lockfence.is_held($1, $2)', @grant);
}

# A lock's holder according to the keeper, or NULL.
sub holder {
	my ($self, $name) = @_;
	return $self->run(q{SELECT holder FROM lockfence.watch($1, NULL, '0')}, $name);
}

# The holders that wait for a lock, next one first.
sub queue {
	my ($self, $name) = @_;
	return $self->run(
		q{SELECT coalesce(string_agg(holder, ' ' ORDER BY place), '')
		  FROM lockfence.waiters WHERE name = $1}, $name
	);
}

# Sends a statement that waits for a lock, and returns its session once the
# keeper has put it in the queue.
sub enqueue_with {
	my ($self, $session, @statement) = @_;

	$session->start(@statement);
	$self->await('SELECT count(*) > 0 FROM lockfence.waiters WHERE pid = $1', $session->pid);
	return $session;
}

# The same, for a plain acquire in a new session.
sub enqueue {
	my ($self, $name, $holder) = @_;
	return $self->enqueue_with($self->session,
		q{SELECT lockfence.acquire($1, $2, '1 hour', '1 hour')},
		$name, $holder);
}

# Returns when the session's backend sleeps in a wait of the given type.
sub await_sleep {
	my ($self, $session, $type) = @_;
	return $self->await(
		'SELECT count(*) = 1 FROM pg_stat_activity WHERE pid = $1 AND wait_event_type = $2',
		$session->pid, $type);
}

sub await_exit {
	my ($self, $pid) = @_;
	return $self->await('SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $pid);
}

# Returns when the keeper has swept every ended lease, and so has no more to do.
sub await_sweep {
	my ($self) = @_;
	return $self->await(
		'SELECT (SELECT count(*) FROM lockfence.leases) = count(*) FROM lockfence.locks');
}

# The pids of a database's keepers: one, or none.
sub keeper {
	my ($self, $database) = @_;
	return $self->run(
		q{SELECT pid FROM pg_stat_activity
		  WHERE backend_type = 'lockfence keeper' AND datname = $1},
		$database // 'postgres'
	);
}

sub terminate {
	my ($self, $pid) = @_;

	$self->run('SELECT pg_terminate_backend($1)', $pid);
	return $self->await_exit($pid);
}

# How often the processes have gone to sleep, and so how often they have woken.
sub wakeups {
	my ($self, @pids) = @_;
	my $total = 0;

	$total += process_status($_, 'voluntary_ctxt_switches') for @pids;
	return $total;
}

sub shared_kilobytes {
	my ($self, $pid) = @_;
	return process_status($pid, 'RssShmem');
}

# Stops one of the server's processes. It is stopped while asleep, so that it
# holds no lightweight lock.
sub freeze {
	my ($self, $pid) = @_;

	$frozen{$pid} = 1;
	wait_until(
		"process $pid is stopped in its sleep",
		sub {
			stop_process($pid);
			return 1 if $self->_sleeps($pid);
			kill 'CONT', $pid;
			return 0;
		}
	);
	return;
}

sub _sleeps {
	my ($self, $pid) = @_;
	return 't' eq $self->run(
		q{SELECT wait_event_type IN ('Extension', 'Activity', 'Client')
		  FROM pg_stat_activity WHERE pid = $1}, $pid
	);
}

sub thaw {
	my ($self, $pid) = @_;

	kill 'CONT', $pid or croak "could not continue $pid: $!";
	delete $frozen{$pid};
	return;
}

# Stops the WAL writer, so that the next crash loses whatever nobody flushed.
sub freeze_wal_writer {
	my ($self) = @_;
	return $self->freeze(
		$self->run(q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'}));
}

# Kills the keeper and any frozen process with SIGKILL, which crashes the
# server, and returns when it has recovered.
sub crash {
	my ($self) = @_;
	my $log_size = -s $self->node->logfile;

	kill 'KILL', $self->keeper, keys %frozen;
	%frozen = ();
	delete $self->{onlooker};
	$self->node->wait_for_log(qr/ready to accept connections/, $log_size);
	return;
}

# Takes a shutdown mode, and code to run while the server is down.
sub restart {
	my ($self, $mode, $meanwhile) = @_;

	delete $self->{onlooker};
	$self->node->stop($mode // 'fast');
	$meanwhile->() if $meanwhile;
	$self->node->start;
	return;
}

# Starts a pgbench script. Returns a function that waits for its end, and
# returns what went wrong: nothing, if all is well.
sub start_pgbench {
	my ($self, $script, @options) = @_;
	my $file = File::Temp->new;
	my @command =
		('pgbench', '--no-vacuum', "--file=$file", @options, $self->node->connstr('postgres'));

	append_to_file($file->filename, $script);
	my $run = IPC::Run::start(\@command, \undef, \my $report, \my $errors,
		IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default));
	return sub { $run->finish; undef $file; return $errors; };
}

sub pgbench {
	my ($self, @arguments) = @_;
	return $self->start_pgbench(@arguments)->();
}

1;
