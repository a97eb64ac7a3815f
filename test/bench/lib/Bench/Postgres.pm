# A throwaway primary on loopback, alone or with two standbys of which one must confirm each commit.
# PostgreSQL's test modules are no use here: they take over standard output and detune the server.
package Bench::Postgres;

use strict;
use warnings;

use Bench::Tools qw(output_of read_file append_file free_ports now);
use Carp         qw(croak);
use DBI;
use File::Path  qw(remove_tree);
use File::Temp  qw(tempdir);
use Time::HiRes qw(sleep);

my $PATIENCE = 600;

# Checkpoints are taken between measurements, not during them.
my @SETTINGS = (
	q{listen_addresses = '127.0.0.1'},
	'fsync = on',
	'synchronous_commit = on',
	'shared_buffers = 512MB',
	'max_wal_size = 4GB',
	'checkpoint_timeout = 1h',
	'jit = off',
);

# Options: nodes (1 or 3) and settings (lines for postgresql.conf).
sub start {
	my ($class, %option)        = @_;
	my ($port,  @standby_ports) = free_ports($option{nodes});
	my $self = bless { directory => tempdir('pg.XXXX', TMPDIR => 1), port => $port }, $class;

	$self->{standby_ports} = \@standby_ports;
	$self->initialise(@SETTINGS, @{ $option{settings} });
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
	my $data = "$self->{directory}/$node";

	eval { output_of('pg_ctl', '-D', $data, '-l', "$data.log", '-t', $PATIENCE, @arguments); 1 }
	  or croak $@, read_file("$data.log");
	return;
}

sub start_node {
	my ($self, $node, $port) = @_;
	append_file("$self->{directory}/$node/postgresql.conf", "port = $port\ncluster_name = $node\n");
	$self->control($node, 'start');
	push @{ $self->{nodes} }, $node;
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
	$self->sql('ALTER DATABASE postgres SET lockfence.min_standbys = 1');
	$self->sql(q{ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'});
	$self->sql('SELECT pg_reload_conf()');
	$self->wait_for(q{SELECT count(*) = 2 FROM pg_stat_replication WHERE sync_state = 'quorum'});
	return;
}

# Load arrives over TCP, as etcd's does.
sub conninfo {
	my ($self, $database) = @_;
	return "host=127.0.0.1 port=$self->{port} user=bench password=$self->{password} dbname="
	  . ($database // 'postgres');
}

sub local_conninfo {
	my ($self, $database) = @_;
	return "host=$self->{directory} port=$self->{port} user=bench dbname="
	  . ($database // 'postgres');
}

# A connection that stays open.
sub session {
	my ($self, $database) = @_;
	return DBI->connect('dbi:Pg:' . $self->local_conninfo($database),
		undef, undef, { RaiseError => 1, PrintError => 0, PrintWarn => 0 });
}

# Runs statements on a new connection.  Returns what they print.
sub sql {
	my ($self, $sql, $database) = @_;
	return output_of(qw(psql -XAtq -v ON_ERROR_STOP=1 -c),
		$sql, '-d', $self->local_conninfo($database));
}

sub wait_for {
	my ($self, $condition) = @_;
	my $deadline = now() + $PATIENCE;
	my $pause    = 0.01;

	while ($self->sql($condition) ne 't') {
		croak "never true: $condition" if now() > $deadline;
		sleep $pause;
		$pause *= 2 if $pause < 0.5;
	}
	return;
}

# So that no side pays for replaying another's work.
sub await_standbys {
	my ($self) = @_;
	my $position = $self->sql('SELECT pg_current_wal_flush_lsn()');

	for my $port (@{ $self->{standby_ports} }) {
		local $self->{port} = $port;
		$self->wait_for("SELECT pg_last_wal_replay_lsn() >= '$position'");
	}
	return;
}

sub add_database {
	my ($self, $database) = @_;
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
	$self->control('primary', qw(restart -m fast));
	return;
}

sub stop {
	my ($self) = @_;
	for my $node (@{ $self->{nodes} }) {
		$self->control($node, qw(stop -m immediate));
	}
	remove_tree($self->{directory});
	return;
}

1;
