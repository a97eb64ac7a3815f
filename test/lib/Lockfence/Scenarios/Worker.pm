# A process that uses a client library as it is told: test/libraries/worker.py or worker.mjs.
#
# It reads lines of JSON, each an array of commands that start together. A command has an id, an
# op, a client, that op's arguments, and the library's options in Python's spelling. Also:
#
#   in             The block that is to perform it. Otherwise it gets a thread or a task.
#   beside         With "in": it has the block's lock, but a thread or a task of its own.
#   uncaught       With "in": its exception leaves the block.
#   script         The commands of its block. Otherwise the block waits for commands.
#   obedient       Its block ends when it is told that the lock is lost.
#   cancellable    The op "cancel" can name it. With threads that is Ctrl-C, so there is one at a time.
#   cancel_within  It is cancelled at a random time within so many seconds. Not with threads.
#   times          So many copies of it start.
#
# It writes a line for each event, with the command's id and the time: a block is "entered", "told"
# and "left", and the command has "ended", with a value or an error.
package Lockfence::Scenarios::Worker;

use strict;
use warnings;

use Carp qw(croak);
use File::Temp;
use IO::Select;
use JSON::PP             qw(decode_json encode_json);
use Lockfence::Wait      qw(now wait_until $PATIENCE);
use POSIX                qw(_exit WNOHANG);
use PostgreSQL::Test::Utils qw(slurp_file);

my $PYTHON  = $ENV{LOCKFENCE_PYTHON} || '/usr/bin/python3';
my %PROGRAM = (
	threads => [ $PYTHON, qw(test/libraries/worker.py threads) ],
	asyncio => [ $PYTHON, qw(test/libraries/worker.py asyncio) ],
	node    => [qw(node test/libraries/worker.mjs)],
);

sub new {
	my ($class, $flavour) = @_;
	my $errors = File::Temp->new(UNLINK => 0);

	pipe my $its_input, my $commands   or croak "pipe: $!";
	pipe my $events,    my $its_output or croak "pipe: $!";
	my $pid = fork // croak "fork: $!";
	if ($pid == 0) {
		local $ENV{PYTHONPATH} = 'clients/python';
		delete $ENV{PGAPPNAME};
		POSIX::dup2(fileno $its_input,  0);
		POSIX::dup2(fileno $its_output, 1);
		POSIX::dup2(fileno $errors,     2);
		exec @{ $PROGRAM{$flavour} } or _exit(127);
	}
	$commands->autoflush(1);
	return bless { pid => $pid, commands => $commands, events => $events, errors => "$errors", unread => q{} }, $class;
}

sub pid { my ($self) = @_; return $self->{pid}; }

# What it has written to standard error, such as an exception that nobody handled.
sub complaints { my ($self) = @_; return slurp_file($self->{errors}); }

sub submit {
	my ($self, @commands) = @_;
	local $SIG{PIPE} = 'IGNORE';
	$self->{commands}->print(encode_json(\@commands) . "\n") or croak 'the worker has ended';
	return;
}

sub _read {
	my ($self, $seconds) = @_;

	while (!$self->{has_ended} && IO::Select->new($self->{events})->can_read($seconds)) {
		$self->{has_ended} = !sysread $self->{events}, $self->{unread}, 65_536, length $self->{unread};
		while ($self->{unread} =~ s/\A(.*)\n//) {
			my $event = decode_json($1);
			push @{ $self->{seen}{ $event->{id} }{ $event->{event} } }, $event;
			push @{ $self->{failures} }, $event if $event->{error};
		}
		$seconds = 0;
	}
	return;
}

# A command's events of one kind, so far.
sub events {
	my ($self, $id, $kind) = @_;
	$self->_read(0);
	return @{ $self->{seen}{$id}{$kind} // [] };
}

# Returns the code's first true value. It is asked again after each event.
sub await {
	my ($self, $what, $condition) = @_;
	my $deadline = now() + $PATIENCE;

	while (1) {
		my $had_ended = $self->{has_ended};
		my $value     = $condition->();
		return $value                        if $value;
		croak "the worker ended before $what" if $had_ended;
		croak "timed out waiting until $what" if now() > $deadline;
		$self->_read(0.1);
	}
	return;
}

# The latest errors, to explain a failed scenario.
sub errors {
	my ($self) = @_;
	my @all = @{ $self->{failures} // [] };
	return map { join q{ }, $_->{error}, $_->{sqlstate} // (), $_->{text} // () } @all > 5 ? @all[ -5 .. -1 ] : @all;
}

sub kill9 {
	my ($self) = @_;
	kill 'KILL', $self->{pid};
	waitpid $self->{pid}, 0;
	$self->{is_gone} = 1;
	return;
}

sub is_gone { my ($self) = @_; return $self->{is_gone}; }

# Lets its program come to an end, and returns the exit status.
sub finish {
	my ($self) = @_;

	close $self->{commands};
	wait_until('the worker exits', sub { waitpid($self->{pid}, WNOHANG) > 0 });
	$self->{is_gone} = 1;
	return $?;
}

1;
