# A client's connection to the primary, which records every call in the history.
#
# Lock calls reconnect by themselves. Statements on tables never do, so that
# what a client read and what it then writes always belong to one server.
package Chaos::Traffic::Session;

use strict;
use warnings FATAL => 'all';

use POSIX ();

use Chaos::Connection;
use Chaos::History;
use Chaos::System qw(nap);

# How long a client waits for an answer, beyond the wait that it asked for.
my $ANSWER_SECONDS = 3;

my %IS_REFUSAL = map { $_ => 1 } qw(55P03 LF001);
my %IS_COMMIT = map { $_ => 1 } qw(write raise);

my %ACQUIRE = (
	function => 'SELECT lockfence.try_acquire($1, $2, $3, $4, $5, $6, true)',
	volatile => 'SELECT lockfence.try_acquire($1, $2, $3, $4, $5, $6, false)',
	procedure => 'CALL lockfence.wait_for($1, $2, $3, $4, $5, $6, NULL)');

sub new
{
	my ($class, %options) = @_;
	my $recorder = Chaos::History->recorder("$options{history}/client.$options{name}");
	return bless { %options, recorder => $recorder, connections => 0, labels => 0 }, $class;
}

sub patience { my ($self) = @_; return $self->{patience} }

# Unique in the run; it begins with the client's name and a dot.
sub new_label { my ($self) = @_; return "$self->{name}." . ++$self->{labels} }

sub is_connected
{
	my ($self) = @_;
	return $self->{connection} && $self->{connection}->is_open;
}

sub hang_up { my ($self) = @_; delete $self->{connection}; return }

sub ensure_connected
{
	my ($self) = @_;
	return if $self->is_connected;
	my $options = join ' ', map { "-c$_" } @{ $self->{settings} };
	while (!$self->is_connected)
	{
		POSIX::_exit(1) if getppid != $self->{parent};
		$self->{node} = readlink "$self->{directory}/primary";
		$self->{origin} = "node=$self->{node} by=$self->{name}/" . ++$self->{connections};
		$self->{connection} = Chaos::Connection->new("$self->{directory}/$self->{node}",
			"target_session_attrs=read-write options='$options'")
		  or nap(0.05 + rand 0.1);
	}
	return;
}

# Some clients stay with a deposed primary, and some leave it.
sub consider_moving
{
	my ($self) = @_;
	$self->hang_up
	  if rand() < 0.5 && $self->is_connected
	  && $self->{node} ne readlink "$self->{directory}/primary";
	return;
}

# Sends a call; finish() collects it. $facts go into the history as they are.
sub start
{
	my ($self, $kind, $lock, $facts, @query) = @_;
	return if !$self->is_connected;
	$self->{pending} = $kind;
	$self->{seconds} =
	  $facts->{behind} ? $self->{patience} : $ANSWER_SECONDS + ($facts->{wait} // 0);
	$self->{recorder}->begin($kind, $lock, $facts, $self->{origin});
	$self->{connection}->send_query(@query);
	return;
}

# Returns the call's value, or undef unless it succeeded. NULL is a refusal.
sub finish
{
	my ($self) = @_;
	$self->{outcome} = 'unknown';
	my $kind = delete $self->{pending} or return;
	my ($error, $value) = $self->{connection}->result($self->{seconds});

	# PostgreSQL warns of a commit that no standby has; a lock call may not.
	$error ||= 'unconfirmed' if $IS_COMMIT{$kind} && $self->{connection}->warned;
	$self->{outcome} =
	  $error ? ($IS_REFUSAL{$error} ? 'no' : 'unknown') : defined $value ? 'ok' : 'no';
	$self->{recorder}->end($self->{outcome}, $error || $value);
	return $error ? undef : $value;
}

sub call
{
	my ($self, @call) = @_;
	$self->start(@call);
	return scalar $self->finish;
}

sub was_unknown { my ($self) = @_; return $self->{outcome} eq 'unknown' }

# Runs a statement that the history has no use for, such as BEGIN.
sub execute
{
	my ($self, @query) = @_;
	return 0 if !$self->is_connected;
	$self->{connection}->send_query(@query);
	my ($error) = $self->{connection}->result($ANSWER_SECONDS);
	return !$error;
}

sub roll_back
{
	my ($self) = @_;
	$self->execute('ROLLBACK') or $self->hang_up;
	return;
}

# The facts are ttl, and optionally wait, request (the same for a retry),
# holder, ephemeral, volatile (durable => false) and procedure (wait_for).
sub start_acquire
{
	my ($self, $lock, %facts) = @_;
	my $request_id = $facts{request};
	$facts{request} //= $self->new_label;
	my ($form) = grep { $facts{$_} } qw(volatile procedure);
	$self->ensure_connected;
	$self->start(
		acquire => $lock,
		\%facts, $ACQUIRE{ $form // 'function' },
		$lock, $facts{holder} // $facts{request},
		"$facts{ttl} s", ($facts{wait} // 0) . ' s',
		$request_id, $facts{ephemeral} ? 't' : 'f');
	return $facts{request};
}

sub acquire
{
	my ($self, @request) = @_;
	$self->start_acquire(@request);
	return scalar $self->finish;
}

sub renew
{
	my ($self, $lock, $token, %facts) = @_;
	$self->ensure_connected;
	return $self->call(
		renew => $lock,
		{ %facts, token => $token },
		'SELECT nullif(lockfence.renew($1, $2, $3), false)', $lock, $token, "$facts{ttl} s");
}

sub is_held
{
	my ($self, @grant) = @_;
	return $self->_ask_of_grant('is_held', @grant);
}

sub release
{
	my ($self, @grant) = @_;
	return $self->_ask_of_grant('release', @grant);
}

sub force_release
{
	my ($self, @grant) = @_;
	return $self->_ask_of_grant('force_release', @grant);
}

# The holders that wait for a lock, in order, joined by commas.
sub queue
{
	my ($self, $lock) = @_;
	$self->ensure_connected;
	return $self->call(
		queue => $lock,
		{},
		q{SELECT coalesce(string_agg(holder, ',' ORDER BY place), '')
			FROM lockfence.waiters WHERE name = $1}, $lock);
}

sub _ask_of_grant
{
	my ($self, $function, $lock, $token, %facts) = @_;
	$self->ensure_connected if !$facts{deferred};
	return $self->call(
		$function => $lock,
		{ %facts, token => $token },
		"SELECT nullif(lockfence.$function(\$1, \$2), false)", $lock, $token);
}

1;
