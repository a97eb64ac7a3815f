# Makes a client's calls on its session with the primary, and records each in
# the history.
#
# Lock calls reconnect by themselves. Statements on tables never do, so that
# what a client read and what it then writes always belong to one server. A pooler
# may change the server unseen, so fenced counters do not go through one.
package Chaos::Traffic::Caller;

use strict;
use warnings FATAL => 'all';

use List::Util qw(any);
use POSIX ();

use Chaos::History;
use Chaos::System qw(nap);
use Chaos::Traffic::Requests qw(enqueue give_up pursue);
use Lockfence::Session;

# How long a client waits for an answer, beyond the wait that it asked for.
my $ANSWER_SECONDS = 3;

my $SHARE_ENQUEUED = 0.25;

my %IS_REFUSAL = map { $_ => 1 } qw(55P03 LF001 LF005);
my %IS_COMMIT = map { $_ => 1 } qw(write raise forget);

# The errors after which a session is certain to be still there.
my $SURVIVABLE = qr/\A(?:LF|25P|40|42|53|55P|57014|XX)/;

# Each takes the lock, holder, ttl, wait, request id and ephemeral, and some a
# seventh value. A set's names are joined by commas.
my $REST = '$2, $3, $4, $5, $6';
my $NAMES = q{string_to_array($1, ',')};
my %ACQUIRE = (
	acquire => {
		try => "SELECT lockfence.try_acquire(\$1, $REST, true)",
		volatile => "SELECT lockfence.try_acquire(\$1, $REST, false)",
		strict => "SELECT lockfence.acquire(\$1, $REST)",
		procedure => "CALL lockfence.wait_for(\$1, $REST, NULL)",
	},
	acquire_all => {
		try => "SELECT lockfence.try_acquire_all($NAMES, $REST)",
		strict => "SELECT lockfence.acquire_all($NAMES, $REST)",
		procedure => "CALL lockfence.wait_for_all($NAMES, $REST, NULL)",
	},
	acquire_any => {
		try => "SELECT string_agg(name || ':' || token, ',')
			FROM lockfence.acquire_any($NAMES, \$2, \$7, \$3, \$4, \$5, \$6)",
		seventh => 'count',
	},
	acquire_shared => {
		try => "SELECT lockfence.try_acquire_shared(\$1, $REST, \$7)",
		strict => "SELECT lockfence.acquire_shared(\$1, $REST, \$7)",
		procedure => "CALL lockfence.wait_for_shared(\$1, $REST, \$7, NULL)",
		seventh => 'max_holders',
	},
	acquire_once => {
		try => "SELECT coalesce(token::text, nullif(state, 'held'))
			FROM lockfence.acquire_once(\$1, \$7, $REST)",
		seventh => 'run',
	});

# The driver turns the server's notices into warnings; our own are fatal.
my $notices = 0;

sub count_notices
{
	$SIG{__WARN__} = sub { $notices++ };
	return;
}

sub new
{
	my ($class, %options) = @_;
	return bless { %options, recorders => [], connections => 0, labels => 0 }, $class;
}

sub name { my ($self) = @_; return $self->{name} }
sub patience { my ($self) = @_; return $self->{patience} }

# Unique in the run; it begins with the client's name and a dot.
sub new_label { my ($self) = @_; return "$self->{name}." . ++$self->{labels} }

# With the socket shut, the driver's goodbyes cannot wait for a stuck server.
sub hang_up
{
	my ($self) = @_;
	my $session = delete $self->{session} or return;
	$session->hang_up if $session->is_open;
	return $session->quit;
}

sub ensure_connected
{
	my ($self) = @_;
	while (!$self->{session})
	{
		POSIX::_exit(1) if getppid != $self->{parent};
		$self->{node} = readlink "$self->{directory}/primary";
		$self->{origin} = "node=$self->{node} by=$self->{name}/" . ++$self->{connections};
		$self->{session} = eval { $self->_connect } or nap(0.1 + rand 0.1);
	}
	return;
}

# A pooler keeps neither settings nor prepared statements, and accepts a connection whatever the state of its node.
sub _connect
{
	my ($self) = @_;
	if ($self->{poolers})
	{
		my $session = Lockfence::Session->new($self->{poolers}{ $self->{node} }, connect_timeout => 10);
		return $session->outcome('SELECT pg_is_in_recovery()') eq 'f' && $session;
	}
	my ($node) = grep { $_->name eq $self->{node} } $self->{cluster}->nodes;
	return Lockfence::Session->new(
		$node,
		connect_timeout => 10,
		target_session_attrs => 'read-write',
		options => join(' ', map { "-c$_" } @{ $self->{settings} }))->keep_statements;
}

# Some clients stay with a deposed primary, and some leave it.
sub consider_moving
{
	my ($self) = @_;
	$self->hang_up
	  if rand() < 0.5 && $self->{session} && $self->{node} ne readlink "$self->{directory}/primary";
	return;
}

# Sends a call; finish() collects it. $facts go into the history as they are.
sub start
{
	my ($self, $kind, $lock, $facts, @query) = @_;
	return $self->start_each($kind, [ +{ %{$facts}, lock => $lock } ], @query);
}

# The same for a call that has a row for each request, which is a hash of its lock and its
# facts. A row has the value, and may have a second column for that request's own error.
sub start_each
{
	my ($self, $kind, $requests, @query) = @_;
	return if !$self->{session};
	@{$self}{qw(pending requests)} = ($kind, scalar @{$requests});
	$self->{seconds} =
	  $requests->[0]{behind} ? $self->{patience} : $ANSWER_SECONDS + ($requests->[0]{wait} // 0);
	for my $place (keys @{$requests})
	{
		my %facts = %{ $requests->[$place] };
		my $lock = delete $facts{lock};
		$self->{recorders}[$place] //=
		  Chaos::History->recorder("$self->{directory}/history/client.$self->{name}.$place");
		$self->{recorders}[$place]->begin($kind, $lock, \%facts, $self->{origin});
	}
	$self->{notices} = $notices;
	$self->{session}->start(@query);
	return;
}

# Returns the call's value, or undef unless it succeeded. NULL is a refusal.
sub finish
{
	my ($self) = @_;
	my ($value) = $self->finish_each;
	return $value;
}

sub finish_each
{
	my ($self) = @_;
	$self->{outcomes} = ['unknown'];
	my $kind = delete $self->{pending} or return;
	my ($error, $rows) = $self->_answer($self->{seconds});

	# PostgreSQL warns of a commit that no standby has; a lock call may not.
	$error ||= 'unconfirmed' if $IS_COMMIT{$kind} && $notices > $self->{notices};
	return map { $self->_record_end($_, $error, $rows ? $rows->[$_] // [] : ['']) } 0 .. $self->{requests} - 1;
}

sub _record_end
{
	my ($self, $place, $error, $row) = @_;
	my $value = $row->[0];
	$error ||= $row->[1];
	my $outcome = $self->{outcomes}[$place] =
	  $error ? ($IS_REFUSAL{$error} ? 'no' : 'unknown') : defined $value ? 'ok' : 'no';
	$self->{recorders}[$place]->end($outcome, $error || $value);

	# Only the first recorder is sure to be flushed by the next call.
	$self->{recorders}[$place]->flush if $place;
	return $error ? undef : $value;
}

sub call
{
	my ($self, @call) = @_;
	$self->start(@call);
	return scalar $self->finish;
}

sub was_unknown
{
	my ($self) = @_;
	return any { $_ eq 'unknown' } @{ $self->{outcomes} };
}

# Runs a statement that the history has no use for, such as BEGIN.
sub execute
{
	my ($self, @query) = @_;
	return 0 if !$self->{session};
	$self->{session}->start(@query);
	my ($error) = $self->_answer($ANSWER_SECONDS);
	return !$error;
}

sub roll_back
{
	my ($self) = @_;
	$self->execute('ROLLBACK') or $self->hang_up;
	return;
}

# The facts are ttl, and optionally wait, request (the same for a retry),
# holder, ephemeral, and the function and form that are keys of %ACQUIRE.
sub start_acquire
{
	my ($self, $lock, %facts) = @_;
	my $function = delete $facts{function} // 'acquire';
	my $form = delete $facts{form} // ($facts{volatile} ? 'volatile' : 'try');
	my $seventh = $ACQUIRE{$function}{seventh};
	my $request_id = $facts{request};
	$facts{request} //= $self->new_label;
	$self->ensure_connected;
	return $self->start(
		$function => $lock,
		\%facts, $ACQUIRE{$function}{$form},
		$lock, $facts{holder} // $facts{request},
		"$facts{ttl} s", ($facts{wait} // 0) . ' s',
		$request_id, $facts{ephemeral} ? 't' : 'f',
		$seventh ? $facts{$seventh} : ());
}

sub has_this_version { my ($self) = @_; return -e "$self->{rounds}/this version" }

# Where the server has enqueue, some requests go that way. The delay of a
# request that is "behind" is measured on one call, so it always blocks.
sub acquire
{
	my ($self, $lock, %facts) = @_;
	return $self->_acquire_by_enqueue($lock, %facts)
	  if rand() < $SHARE_ENQUEUED && !$facts{ephemeral} && !$facts{behind} && $self->has_this_version;
	$self->start_acquire($lock, %facts);
	return scalar $self->finish;
}

sub _acquire_by_enqueue
{
	my ($self, $lock, %facts) = @_;
	my ($function, $wait) = delete @facts{qw(function wait form)};
	my %request = (request => $self->new_label, %facts, lock => $lock, shared => ($function // '') eq 'acquire_shared');
	my $answer;
	if ($wait) { pursue([$self], $wait, sub { (undef, $answer) = @_ }, \%request) }
	else
	{
		($answer) = enqueue($self, 0, { %request, last_try => 1 });

		# An unclaimed grant would stop this lock's traffic for 10 s. An aborted transaction can call nothing.
		give_up($self, \%request) if $self->was_unknown && !$facts{rolled_back};
	}
	return ($answer // '') eq 'refused' ? undef : $answer;
}

# Now and then it retries a call that was answered, as if the reply were lost.
sub acquire_with_retries
{
	my ($self, $lock, %facts) = @_;
	my $request = $self->new_label;
	my $answer;
	for (1 .. 4)
	{
		$answer = $self->acquire($lock, %facts, request => $request) // $answer;
		last if !$self->was_unknown && rand() < 0.8;
	}
	return $answer;
}

sub renew
{
	my ($self, $lock, $token, %facts) = @_;
	return $self->_ask_of_grant(renew => $lock, $token, \%facts, "$facts{ttl} s");
}

sub is_held
{
	my ($self, $lock, $token, %facts) = @_;
	return $self->_ask_of_grant(is_held => $lock, $token, \%facts);
}

sub release
{
	my ($self, $lock, $token, %facts) = @_;
	return $self->_ask_of_grant(release => $lock, $token, \%facts,
		$facts{min_hold} ? "$facts{min_hold} s" : ());
}

sub force_release
{
	my ($self, $lock, $token, %facts) = @_;
	return $self->_ask_of_grant(force_release => $lock, $token, \%facts);
}

sub start_watch
{
	my ($self, $lock, %facts) = @_;
	$self->ensure_connected;
	return $self->start(
		watch => $lock,
		\%facts, 'SELECT token FROM lockfence.watch($1, $2, $3)',
		$lock, $facts{known}, "$facts{wait} s");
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
	my ($self, $function, $lock, $token, $facts, @interval) = @_;
	my $arguments = @interval ? '$1, $2, $3' : '$1, $2';
	$facts->{token} = $token;
	$self->ensure_connected if !$facts->{deferred};
	return $self->call($function, $lock, $facts,
		"SELECT nullif(lockfence.$function($arguments), false)", $lock, $token, @interval);
}

# An error (a SQLSTATE or "timeout"), or undef and the rows.
sub _answer
{
	my ($self, $seconds) = @_;
	my ($error, $rows) =
	  $self->{session}->is_answered_within($seconds) ? $self->{session}->answer : 'timeout';
	$self->hang_up if $error && $error !~ $SURVIVABLE;
	return ($error, $rows);
}

1;
