# A load driver with its clients connected, which measures whenever it is asked to.
package Bench::Load;

use strict;
use warnings;
use feature qw(state);

use Bench::Tools qw(output_of);
use Carp         qw(croak);
use File::Temp   qw(tempdir);
use FindBin      qw($RealBin);
use IPC::Open2   qw(open2);
use POSIX        qw(ceil);

sub build_driver {
	my $program = tempdir(CLEANUP => 1) . '/load';

	# The stage has no headers or libpq of its own: they are in the installation that it copies.
	my ($include, $lib) = map { s{^\Q$ENV{LOCKFENCE_STAGE}\E/root}{}r } split /\n/,
	  output_of(qw(pg_config --includedir --libdir));

	output_of(
		qw(cc -O2 -D_GNU_SOURCE -pthread),
		"-I$include", glob("$RealBin/load/*.c"),
		"-L$lib",     "-Wl,-rpath,$lib", qw(-lpq -lhiredis -lzookeeper_st -lm -o), $program
	);
	return $program;
}

sub c_driver {
	state $program = build_driver();
	return $program;
}

# The option "command" starts another driver than the one in C.  With "patience", the driver may be
# so many seconds late.  All other options are the driver's; one without a value is a flag.
sub start {
	my ($class, %option) = @_;
	my @command   = @{ delete $option{command} // [ c_driver() ] };
	my $self      = bless { batch => $option{batch} // 1, patience => delete $option{patience} }, $class;
	my @arguments = map { defined $option{$_} ? "--$_=$option{$_}" : "--$_" } sort keys %option;

	$self->{pid} = open2($self->{output}, $self->{input}, @command, @arguments);
	$self->read_line;
	return $self;
}

# Returns what $wait does, unless the driver is too late.
sub await_driver {
	my ($self, $wait) = @_;
	return $wait->() if !$self->{patience};

	local $SIG{ALRM} = sub {
		kill 'KILL', $self->{pid};
		croak "the load driver is more than $self->{patience} s late";
	};
	alarm ceil($self->{patience} + ($self->{seconds} // 0));
	my $result = $wait->();
	alarm 0;
	return $result;
}

sub read_line {
	my ($self) = @_;
	return $self->await_driver(sub { scalar readline $self->{output} }) // croak 'the load driver failed';
}

# Starts a measurement.  With no seconds, the option "count" ends it.
sub begin {
	my ($self, $seconds) = @_;
	$self->{seconds} = $seconds;
	say { $self->{input} } $seconds // 0 or croak 'the load driver failed';
	return $self;
}

# Waits for its end.  Returns a hash: count and rate, in which each name of a batch counts, and
# seconds, p50, p99 and worst.
sub result {
	my ($self) = @_;
	my %result;

	@result{qw(count seconds p50 p99 worst)} = split q{ }, $self->read_line;
	croak 'the load finished no operation in the time given' if !$result{count};
	$result{count} *= $self->{batch};
	$result{rate} = $result{count} / $result{seconds};
	return \%result;
}

sub measure {
	my ($self, $seconds) = @_;
	return $self->begin($seconds)->result;
}

sub stop {
	my ($self) = @_;
	close $self->{input} or croak "close: $!";
	$self->await_driver(sub { waitpid $self->{pid}, 0 });
	croak 'the load driver failed' if $?;
	return;
}

# One measurement, by a driver of its own.
sub once {
	my ($class, $seconds, %option) = @_;
	my $self   = $class->start(%option);
	my $result = $self->measure($seconds);
	$self->stop;
	return $result;
}

1;
