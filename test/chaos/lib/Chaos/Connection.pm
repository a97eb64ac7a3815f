# A database connection on which every statement has a deadline.
package Chaos::Connection;

use strict;
use warnings FATAL => 'all';

use DBI;
use DBD::Pg qw(:async);
use IO::Handle;
use POSIX ();
use Socket qw(SHUT_RDWR);

# The driver turns the server's notices into warnings; our own are fatal.
my $notices = 0;
$SIG{__WARN__} = sub { $notices++ };

# Returns undef if the server does not accept the connection.
sub new
{
	my ($class, $socket_directory, $conninfo) = @_;
	my $handle = DBI->connect(
		"dbi:Pg:host='$socket_directory' port=5432 dbname=postgres connect_timeout=10 "
		  . ($conninfo // ''),
		'chaos', '',
		{ AutoCommit => 1, PrintError => 0, PrintWarn => 1, RaiseError => 0 }) or return;
	my $socket = IO::Handle->new_from_fd(POSIX::dup($handle->{pg_socket}), 'r');
	vec(my $watched = '', fileno $socket, 1) = 1;
	return bless { handle => $handle, socket => $socket, watched => $watched, notices_before => 0 },
	  $class;
}

sub send_query
{
	my ($self, $sql, @parameters) = @_;
	my $statement = $self->{statements}{$sql} //=
	  { handle => $self->{handle}->prepare($sql, { pg_async => PG_ASYNC }) };
	$self->{pending} = $statement->{handle}->execute(@parameters) ? $statement : undef;
	return;
}

# Returns an error (a SQLSTATE, "timeout" or "lost") or '', and the result's
# first value: undef with no row, '' for a statement that has no result.
sub result
{
	my ($self, $seconds) = @_;
	my $pending = delete $self->{pending} or return $self->_fail('lost');
	my $statement = $pending->{handle};
	$self->{notices_before} = $notices;
	return $self->_fail('timeout') if !$self->_answered_within($seconds);
	if (!$statement->pg_result)
	{
		my $sqlstate = $statement->state || $self->{handle}->state;
		return $sqlstate if $sqlstate =~ /\A(?:LF|25P|40|42|53|55P|57014|XX)/;
		return $self->_fail($sqlstate || 'lost');
	}
	return ('', '') if !($pending->{columns} //= $statement->{NUM_OF_FIELDS} // 0);
	my $row = $statement->fetchrow_arrayref;
	return ('', $row && $row->[0]);
}

# Whether the last statement drew a warning, as a commit does when its wait
# for the standbys is cancelled.
sub warned { my ($self) = @_; return $notices > $self->{notices_before} }

sub is_open { my ($self) = @_; return defined $self->{handle} }

sub hang_up
{
	my ($self) = @_;
	return if !$self->is_open;

	# With the socket shut, the driver's goodbyes cannot wait for a stuck server.
	shutdown $self->{socket}, SHUT_RDWR;
	$self->{handle}->disconnect;
	delete @{$self}{qw(pending statements handle socket)};
	return;
}

sub DESTROY
{
	my ($self) = @_;
	$self->hang_up if ${^GLOBAL_PHASE} ne 'DESTRUCT';
	return;
}

sub _fail
{
	my ($self, $error) = @_;
	$self->hang_up;
	return $error;
}

sub _answered_within
{
	my ($self, $seconds) = @_;
	while ($seconds > 0)
	{
		(undef, $seconds) = select my $readable = $self->{watched}, undef, undef, $seconds;
		return 1 if $self->{handle}->pg_ready;
	}
	return 0;
}

1;
