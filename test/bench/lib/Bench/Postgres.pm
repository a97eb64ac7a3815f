# A throwaway primary on loopback, alone or with two standbys of which one must confirm each commit.
# PostgreSQL's test modules are no use here: they take over standard output and detune the server.
package Bench::Postgres;

use strict;
use warnings;
use feature qw(state);
use parent  qw(Bench::Server);

use Bench::Tools qw(output_of read_file append_file free_ports now wait_until);
use Carp         qw(croak);
use DBI;
use File::Temp qw(tempdir);
use Lockfence::Session;

my $PREVIOUS_RELEASE = 'ae53d68';

# After half of this, a postmaster kills the processes that have not obeyed it.
my $STOP_SECONDS = 10;

# Checkpoints are kept out of the measurements.
my @SETTINGS = (
	q{listen_addresses = '127.0.0.1'},
	'fsync = on',
	'synchronous_commit = on',
	'shared_buffers = 512MB',
	'max_connections = 600',
	'max_worker_processes = 24',
	'max_wal_size = 16GB',
	'checkpoint_timeout = 1h',
	'jit = off',
);

# Builds lockfence 1.1.0 into a PostgreSQL of its own, and returns that one's bindir.
sub previous_release {
	state $bindir;
	return $bindir //= do {
		my $directory = tempdir('previous.XXXX', TMPDIR => 1);
		output_of(qw(git archive --prefix=source/ -o), "$directory/tar", $PREVIOUS_RELEASE);
		output_of('tar', '-xf', "$directory/tar", '-C', $directory);
		output_of(qw(make -j2 install with_http=no -C),
			"$directory/source", "PG_CONFIG=$ENV{PG_CONFIG}", "DESTDIR=$directory/root");
		output_of('test/scripts/private-postgresql', "$directory/root");
	};
}

# Options: nodes (1 or 3), set (lines for postgresql.conf), and bindir if not the stage's.
sub start {
	my ($class, %option)        = @_;
	my ($port,  @standby_ports) = free_ports($option{nodes});
	my $self = $class->new('pg');

	$self->{port}          = $port;
	$self->{standby_ports} = \@standby_ports;
	$self->{pg_ctl}        = $option{bindir} ? "$option{bindir}/pg_ctl" : 'pg_ctl';
	$self->initialise(@SETTINGS, @{ $option{set} });
	$self->start_node('primary', $port);
	$self->sql('CREATE EXTENSION lockfence');
	$self->add_standbys if @standby_ports;
	return $self;
}

# The socket is in a private directory.  Other users can reach loopback, so that takes a password.
sub initialise {
	my ($self, @settings) = @_;
	my $directory = $self->{directory};

	$self->{password} = read_file('/proc/sys/kernel/random/uuid') =~ s/\n//r;
	append_file("$directory/password", $self->{password});
	output_of(
		qw(initdb -U bench -E UTF8 --no-locale --auth-local=trust --auth-host=scram-sha-256),
		"--pwfile=$directory/password",
		"$directory/primary"
	);
	append_file(
		"$directory/primary/postgresql.conf",
		join "\n", "unix_socket_directories = '$directory'",
		@settings, q{}
	);
	return;
}

sub control {
	my ($self, $node, @arguments) = @_;
	my $log = $self->log_of($node);

	eval { output_of($self->{pg_ctl}, '-D', "$self->{directory}/$node", '-l', $log, '-t', 600, @arguments); 1 }
	  or croak $@, read_file($log);
	return;
}

sub start_node {
	my ($self, $node, $port) = @_;
	append_file("$self->{directory}/$node/postgresql.conf", "port = $port\ncluster_name = $node\n");
	$self->control($node, 'start');
	return;
}

sub add_standbys {
	my ($self) = @_;

	for my $port (@{ $self->{standby_ports} }) {
		output_of(
			qw(pg_basebackup --write-recovery-conf --checkpoint=fast),
			'-d',            $self->conninfo, '-D', "$self->{directory}/standby$port",
			'--create-slot', "--slot=standby$port"
		);
		$self->start_node("standby$port", $port);
	}
	$self->sql(q{ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'});
	$self->sql('SELECT pg_reload_conf()');
	$self->wait_for(q{SELECT count(*) = 2 FROM pg_stat_replication WHERE sync_state = 'quorum'});
	return;
}

# Load arrives over TCP, as the other servers' does.
sub conninfo {
	my ($self, $database) = @_;
	return "host=127.0.0.1 port=$self->{port} user=bench password=$self->{password} dbname="
	  . ($database // 'postgres');
}

sub load_options {
	my ($self, $database) = @_;
	return (postgres => $self->conninfo($database));
}

sub new_session {
	my ($self, $database, $port) = @_;
	return DBI->connect("dbi:Pg:host=$self->{directory} port=$port user=bench dbname=$database",
		undef, undef, { RaiseError => 1, PrintError => 0, PrintWarn => 0 });
}

sub host { my ($self) = @_; return $self->{directory}; }
sub port { my ($self) = @_; return $self->{port}; }

# A session as the tests have them, whose statements may fail or be left running.
sub session {
	my ($self) = @_;
	return Lockfence::Session->new($self, user => 'bench');
}

# Runs statements, on the primary unless a port is given.  Returns the last one's first value.
sub sql {
	my ($self, $sql, $database, $port) = @_;
	my @place     = ($database // 'postgres', $port // $self->{port});
	my $session   = delete $self->{sessions}{"@place"} // $self->new_session(@place);
	my $statement = $session->prepare($sql, { pg_direct => 1 });

	# A session whose statement is interrupted is not used again.
	$statement->execute;
	$self->{sessions}{"@place"} = $session;
	return $statement->{NUM_OF_FIELDS} ? $statement->fetchall_arrayref->[0][0] : undef;
}

sub wait_for {
	my ($self, @query) = @_;
	return wait_until(sub { $self->sql(@query) });
}

# Waits until the standbys have replayed everything.
sub settle {
	my ($self) = @_;
	my $position = $self->sql('SELECT pg_current_wal_flush_lsn()');

	for my $port (@{ $self->{standby_ports} }) {
		$self->wait_for("SELECT pg_last_wal_replay_lsn() >= '$position'", undef, $port);
	}
	return;
}

sub add_database {
	my ($self, $database) = @_;
	return if $self->sql("SELECT count(*) FROM pg_database WHERE datname = '$database'");

	$self->sql("CREATE DATABASE $database");
	$self->sql('CREATE EXTENSION lockfence', $database);
	return;
}

sub keeper_pid {
	my ($self, $database) = @_;
	return $self->sql(<<~'SQL', $database);
		SELECT pid FROM pg_stat_activity
		WHERE backend_type = 'lockfence keeper' AND datname = current_database()
		SQL
}

sub restart {
	my ($self) = @_;
	delete $self->{sessions};
	$self->control('primary', qw(restart -m fast));
	return;
}

# An immediate shutdown, as by pg_ctl, which would wait in vain for a server that is frozen.
sub stop {
	my ($self) = @_;
	my @postmasters = map { read_file($_) =~ /\A(\d+)/ } grep { -e } glob "$self->{directory}/*/postmaster.pid";
	my $deadline    = now() + $STOP_SECONDS;

	kill $_, @postmasters for qw(QUIT CONT);
	delete $self->{sessions};
	wait_until(sub { now() > $deadline || !grep { -e "/proc/$_/cwd" } @postmasters });
	return;
}

1;
