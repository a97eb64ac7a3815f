# A database connection on which every statement has a deadline.
package Chaos::Connection;

use strict;
use warnings FATAL => 'all';

use DBI;
use DBD::Pg qw(:async);
use IO::Handle;
use POSIX ();
use Socket qw(SHUT_RDWR);

use Chaos::System qw(now);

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
	return bless { handle => $handle, socket => $socket, statements => {} }, $class;
}

sub send_query
{
	my ($self, $sql, @parameters) = @_;
	local $SIG{__WARN__} = sub { $self->{warned} = 1 };
	$self->{warned} = 0;
	my $statement = $self->{statements}{$sql} //=
	  $self->{handle}->prepare($sql, { pg_async => PG_ASYNC });
	$self->{pending} = $statement->execute(@parameters) ? $statement : undef;
	return;
}

# Returns an error (a SQLSTATE, "timeout" or "lost") or '', and the result's
# first value: undef with no row, '' for a statement that has no result.
sub result
{
	my ($self, $seconds) = @_;
	local $SIG{__WARN__} = sub { $self->{warned} = 1 };
	my $statement = delete $self->{pending} or return $self->_fail('lost');
	return $self->_fail('timeout') if !$self->_answered_within($seconds);
	if (!$statement->pg_result)
	{
		my $sqlstate = $statement->state || $self->{handle}->state;
		return $sqlstate if $sqlstate =~ /\A(?:LF|25P|40|42|53|55P|57014|XX)/;
		return $self->_fail($sqlstate || 'lost');
	}
	return ('', '') if !$statement->{NUM_OF_FIELDS};
	my ($value) = $statement->fetchrow_array;
	$statement->finish;
	return ('', $value);
}

# Whether the last statement drew a warning, as a commit does when its wait
# for the standbys is cancelled.
sub warned { my ($self) = @_; return $self->{warned} }

sub is_open { my ($self) = @_; return defined $self->{handle} }

sub hang_up
{
	my ($self) = @_;
	return if !$self->is_open;

	# With the socket shut, the driver's goodbyes cannot wait for a stuck server.
	local $SIG{__WARN__} = sub { };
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
	my $deadline = now() + $seconds;
	vec(my $watched = '', fileno $self->{socket}, 1) = 1;
	while ((my $remaining = $deadline - now()) > 0)
	{
		select my $readable = $watched, undef, undef, $remaining;
		return 1 if $self->{handle}->pg_ready;
	}
	return 0;
}

1;
