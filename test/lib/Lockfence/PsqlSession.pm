# A psql that stays connected, for open transactions and calls that block.  PostgreSQL's own
# BackgroundPsql cannot start a statement and collect its outcome later.
package Lockfence::PsqlSession;

use strict;
use warnings;

use Carp        qw(croak);
use IPC::Run    ();
use Time::HiRes qw(clock_gettime sleep CLOCK_MONOTONIC);

my $END_MARK = 'end-of-lockfence-statement';

# Makes the result hash of psql's output.  The first error counts; a connection that failed or
# broke with no message from the server is 08006.
sub outcome {
	my ($out, $err, $broken) = @_;
	chomp($out, $err);
	my %result = (out => $out, err => $err, state => $broken ? '08006' : '00000');
	@result{qw(message detail hint)} = (q{}) x 3;

	if ($err =~ /\b(?:ERROR|FATAL|PANIC):[ ]{2}([0-9A-Z]{5}):[ ](\N*)(.*?)(?:^LOCATION:|\z)/msx) {
		@result{qw(state message)} = ($1, $2);
		my $fields = $3;
		$result{ lc $_ } = ($fields =~ /^$_:[ ]{2}(.*)/m)[0] // q{} for qw(DETAIL HINT);
	}
	return \%result;
}

sub new {
	my ($class, $command, $patience) = @_;
	my $self = bless { in => q{}, out => q{}, err => q{}, patience => $patience }, $class;

	$self->{psql} = IPC::Run::start($command, \$self->{in}, \$self->{out}, \$self->{err});
	$self->{pid}  = $self->sql('SELECT pg_backend_pid()');
	return $self;
}

sub pid {
	my ($self) = @_;
	return $self->{pid};
}

# The process id of psql itself, for tests that stop or kill the client.
sub client_pid {
	my ($self) = @_;
	return $self->{psql}{KIDS}[0]{PID};
}

# Sends statements and returns at once.  Unlike a new connection, a session goes on after an error.
sub start {
	my ($self, $sql) = @_;
	croak "the session is still running $self->{running}" if defined $self->{running};

	utf8::encode($sql) if utf8::is_utf8($sql);
	$self->{running} = $sql;
	$self->{in} .= "$sql\n;\n\\echo $END_MARK\n\\warn $END_MARK\n";
	while ($self->pump) {
		last if !length $self->{in};
	}
	return $self;
}

# Moves pending input and output.  False once psql has ended.
sub pump {
	my ($self) = @_;
	local $SIG{PIPE} = 'IGNORE';
	return 0 if $self->{ended};
	return 1 if eval { $self->{psql}->pump_nb; $self->{psql}->pumpable && $self->client_lives };

	$self->{ended} = 1;
	$self->{in}    = q{};
	eval { $self->{psql}->finish; 1 } or $self->{err} .= $@;
	return 0;
}

sub client_lives {
	my ($self) = @_;
	$self->{psql}->reap_nb;
	return kill 0, $self->client_pid;
}

sub is_done {
	my ($self) = @_;
	return 1 if !$self->pump;
	return $self->{out} =~ /$END_MARK\n/ && $self->{err} =~ /$END_MARK\n/ ? 1 : 0;
}

# Waits for what start() sent, and returns its outcome.
sub result {
	my ($self) = @_;
	my $deadline = clock_gettime(CLOCK_MONOTONIC) + $self->{patience};

	until ($self->is_done) {
		croak "timed out: $self->{running}" if clock_gettime(CLOCK_MONOTONIC) > $deadline;
		sleep 0.002;
	}
	my $answered = $self->{out} =~ s/$END_MARK\n//;
	my $result   = outcome($self->{out}, $self->{err} =~ s/$END_MARK\n//r, !$answered);
	@{$self}{qw(out err running)} = (q{}, q{}, undef);
	return $result;
}

sub attempt {
	my ($self, $sql) = @_;
	return $self->start($sql)->result;
}

sub sqlstate {
	my ($self, $sql) = @_;
	return $self->attempt($sql)->{state};
}

sub sql {
	my ($self, $sql) = @_;
	my $result = $self->attempt($sql);
	croak "$sql\n$result->{err}" if $result->{state} ne '00000';
	return $result->{out};
}

# Disconnects: politely when idle, by killing psql when a statement is running.
sub quit {
	my ($self) = @_;
	return if !$self->{psql} || !$self->pump;

	if (defined $self->{running}) {
		kill 'KILL', $self->client_pid;
	}
	else {
		$self->{in} .= "\\q\n";
	}
	sleep 0.002 while $self->pump;
	return;
}

1;
