# PgBouncer in transaction mode, before one node. It has that node's port, on another socket.
package Chaos::Pooler;

use strict;
use warnings FATAL => 'all';

use IO::Socket::UNIX;
use POSIX ();
use PostgreSQL::Test::Utils ();

use Chaos::System qw(write_file);
use Lockfence::Wait qw(wait_until);

my $sockets;

sub new
{
	my ($class, $node, $directory) = @_;
	my ($host, $port, $user) = ($node->host, $node->port, scalar getpwuid $<);
	my $files = "$directory/pgbouncer-" . $node->name;
	$sockets //= PostgreSQL::Test::Utils::tempdir_short();
	write_file("$files.ini", '>', <<~"INI");
		[databases]
		postgres = host=$host port=$port user=$user connect_query='SET lockfence.timeout = 1000'
		[pgbouncer]
		unix_socket_dir = $sockets
		listen_port = $port
		auth_type = any
		pool_mode = transaction
		default_pool_size = 30
		server_round_robin = 1
		server_login_retry = 0.1
		logfile = $files.log
		log_connections = 0
		log_disconnections = 0
		INI
	return bless { port => $port, configuration => "$files.ini" }, $class;
}

sub host { return $sockets }
sub port { my ($self) = @_; return $self->{port} }

sub start
{
	my ($self) = @_;
	$self->{pid} = fork // die "cannot fork: $!\n";
	if (!$self->{pid})
	{
		exec qw(pgbouncer --quiet), $self->{configuration} or POSIX::_exit(127);
	}
	wait_until('PgBouncer listens', sub { IO::Socket::UNIX->new(Peer => "$sockets/.s.PGSQL.$self->{port}") });
	return $self;
}

sub signal
{
	my ($self, $signal) = @_;
	kill $signal => $self->{pid};
	return;
}

sub stop
{
	my ($self) = @_;
	return if !$self->{pid};
	$self->signal('KILL');
	waitpid delete $self->{pid}, 0;
	return;
}

1;
