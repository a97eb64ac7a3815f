package Lockfence::Session;

# A database session whose statements can be left running while the test does
# something else. It needs no process of its own, so a test can have hundreds.
#
# A statement's outcome is one string, so that is() shows what went wrong:
# its rows as psql -At prints them, with NULL spelled out, or "ERROR" and the
# SQLSTATE (08000 for a lost connection). Several statements in one string go
# as one message: they stop at the first error, and the last one's rows count.

use strict;
use warnings FATAL => 'all';

use Carp    qw(croak);
use DBD::Pg qw(:async);
use DBI;
use IO::Socket;
use Lockfence::Wait qw(wait_until $PATIENCE);
use POSIX           ();
use Scalar::Util    qw(weaken);
use Socket          qw(SHUT_RDWR);

# Perl's final destruction keeps no order, and the driver crashes if a statement outlives its connection.
my %sessions_of_process;

END {
	$_->quit for grep { defined } values %{ $sessions_of_process{$$} };
}

# Takes libpq's connection keywords, which override the node's.
sub new {
	my ($class, $node, %keywords) = @_;
	my %connection = (
		host   => $node->host,
		port   => $node->port,
		dbname => 'postgres',
		%keywords
	);
	my $self = bless {}, $class;

	$self->{dbh} = DBI->connect(
		'dbi:Pg:' . join(q{ }, map { "$_='$connection{$_}'" } keys %connection),
		undef, undef,
		{
			PrintError                => 0,
			pg_bool_tf                => 1,
			pg_enable_utf8            => 0,
			pg_expand_array           => 0,
			pg_placeholder_dollaronly => 1,
		}
	) or croak "could not connect: $DBI::errstr";
	$self->{pid} = $self->{dbh}{pg_pid};
	weaken($sessions_of_process{$$}{$self} = $self);
	return $self;
}

sub pid { my ($self) = @_; return $self->{pid}; }

# The whole text of the last statement's error, or of the one that ended the session.
sub error { my ($self) = @_; return $self->{error}; }

# Has the server prepare the statements that come again, for a session that runs many.
sub keep_statements {
	my ($self) = @_;
	$self->{kept} //= {};
	return $self;
}

sub is_open { my ($self) = @_; return $self->{dbh} && !$self->{lost}; }

# Sends a statement and does not wait for it.
sub start {
	my ($self, $sql, @parameters) = @_;

	$self->{sql} = $sql;
	return $self if $self->{lost};
	$self->{statement} = ($self->{kept} // {})->{$sql} //=
		{ handle => $self->{dbh}->prepare($sql, { pg_async => PG_ASYNC }) };
	@{$self}{qw(error failure)} = ();
	$self->{socket} //= $self->{dbh}{pg_socket};
	$self->{statement}{handle}->execute(@parameters) or $self->_note_failure;
	return $self;
}

sub _note_failure {
	my ($self) = @_;
	my $dbh = $self->{dbh};
	@{$self}{qw(failure error)} = ($dbh->state || '08000', $dbh->errstr // 'connection lost');

	# The driver reports success for whatever is sent on a broken connection.
	@{$self}{qw(failure lost)} = ('08000', 1) if $dbh->{pg_socket} < 0;
	return;
}

# Whether the statement that was sent has yet to be answered.
sub busy {
	my ($self) = @_;
	return !$self->{failure} && !$self->{dbh}->pg_ready && !$self->{dbh}->err;
}

# Waits for the statement that was sent, for so many seconds at most.
sub is_answered_within {
	my ($self, $seconds) = @_;
	return 1 if $self->{failure};

	vec(my $watched = q{}, $self->{socket}, 1) = 1;
	while ($seconds > 0) {
		(undef, $seconds) = select my $readable = $watched, undef, undef, $seconds;
		return 1 if !$self->busy;
	}
	return 0;
}

# For a statement that has been answered: its SQLSTATE if it failed, or else undef and its rows.
# There are no rows, not even an empty array, if it is not a query.
sub answer {
	my ($self) = @_;

	$self->_note_failure    if !$self->{failure} && !$self->{dbh}->pg_result;
	return $self->{failure} if $self->{failure};
	my $statement = $self->{statement};
	$statement->{is_query} //= $statement->{handle}{NUM_OF_FIELDS} // 0;
	return (undef, $statement->{is_query} ? $statement->{handle}->fetchall_arrayref : undef);
}

# Waits for the statement that was sent, and returns its outcome.
sub finish {
	my ($self) = @_;
	croak "no answer to $self->{sql}" if $self->busy && !$self->is_answered_within($PATIENCE);

	my ($failure, $rows) = $self->answer;
	return $failure ? "ERROR $failure" : join "\n", map { _format_row($_) } @{ $rows // [] };
}

sub _format_row {
	my ($row) = @_;
	return join q{|}, map { $_ // 'NULL' } @{$row};
}

# Runs a statement and returns its outcome.
sub outcome {
	my ($self, @statement) = @_;
	return $self->start(@statement)->finish;
}

# Runs a statement, or with none waits for the one that was sent. Returns the
# SQLSTATE, which is 00000 for success.
sub sqlstate {
	my ($self, @statement) = @_;
	@statement ? $self->outcome(@statement) : $self->finish;
	return $self->{failure} // '00000';
}

# Runs a statement that has to succeed, and returns its rows.
sub run {
	my ($self, @statement) = @_;
	my $outcome = $self->outcome(@statement);

	croak "$statement[0] failed: $self->{error}" if defined $self->{error};
	return $outcome;
}

# The same for a command that locks lockfence's tables. The keeper cancels it if it has to wait.
sub run_again_if_cancelled {
	my ($self, $command) = @_;

	wait_until($command, sub { $self->sqlstate($command) ne '40P01' || $self->{error} !~ /holds up lock calls/ });
	croak "$command failed: $self->{error}" if defined $self->{error};
	return;
}

# Repeats a query until it returns true.
sub await {
	my ($self, @statement) = @_;

	wait_until("@statement", sub { $self->run(@statement) eq 't' });
	return;
}

sub _socket {
	my ($self) = @_;
	return IO::Socket->new_from_fd(POSIX::dup($self->{dbh}{pg_socket}), 'r+');
}

# Cuts the connection without a word to the server, as a killed client does.
sub hang_up {
	my ($self) = @_;

	shutdown $self->_socket, SHUT_RDWR or croak "shutdown: $!";
	return;
}

# Sends a message that needs no answer, as a client with a pipeline would.
sub send_flush {
	my ($self) = @_;

	syswrite $self->_socket, pack 'aN', 'H', 4 or croak "write: $!";
	return;
}

sub quit {
	my ($self) = @_;
	return if !$self->{dbh};

	# The driver would wait for a statement that is still running.
	shutdown $self->_socket, SHUT_RDWR if $self->{dbh}{pg_async_status} == 1 && $self->busy;
	delete $self->{statement};
	$self->{dbh}{Warn} = 0;
	delete($self->{dbh})->disconnect;
	delete $self->{kept};
	return;
}

sub DESTROY {
	my ($self) = @_;

	return if ${^GLOBAL_PHASE} eq 'DESTRUCT';
	delete $sessions_of_process{$$}{$self};
	$self->quit;
	return;
}

1;
