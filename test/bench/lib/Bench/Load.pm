# A load driver with its clients connected, which measures whenever it is asked to.
package Bench::Load;

use strict;
use warnings;
use feature qw(state);

use Bench::Tools qw(output_of $HOME);
use Carp         qw(croak);
use File::Temp   qw(tempdir);
use IPC::Open2   qw(open2);

# Writing to a driver that has died must be an error, and not the end of the benchmark.
$SIG{PIPE} = sub { };

sub build_driver {
	my $program = tempdir(CLEANUP => 1) . '/load';

	# The stage has no headers or libpq of its own: they are in the installation that it copies.
	my ($include, $lib) = map { s{^\Q$ENV{LOCKFENCE_STAGE}\E/root}{}r } split /\n/,
	  output_of(qw(pg_config --includedir --libdir));

	output_of(
		qw(cc -O2 -D_GNU_SOURCE -pthread),
		"-I$include", glob("$HOME/load/*.c"),
		"-L$lib",     "-Wl,-rpath,$lib", qw(-lpq -lhiredis -lzookeeper_st -lnghttp2 -lm -o), $program
	);
	return $program;
}

sub c_driver {
	state $program;
	return $program //= build_driver();
}

# The option "command" starts another driver than the one in C.  All other options are the driver's;
# one without a value is a flag.
sub start {
	my ($class, %option) = @_;
	my @command   = @{ delete $option{command} // [ c_driver() ] };
	my $self      = bless { batch => $option{batch} // 1 }, $class;
	my @arguments = map { defined $option{$_} ? "--$_=$option{$_}" : "--$_" } sort keys %option;

	$self->{pid} = open2($self->{output}, $self->{input}, @command, @arguments);
	$self->read_line;
	return $self;
}

sub read_line {
	my ($self) = @_;
	return readline($self->{output}) // croak 'the load driver failed';
}

# Starts a measurement.  With no seconds, the option "count" ends it.
sub begin {
	my ($self, $seconds) = @_;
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
	waitpid $self->{pid}, 0;
	delete $self->{pid};
	croak 'the load driver failed' if $?;
	return;
}

sub DESTROY {
	my ($self) = @_;
	local $? = 0;

	waitpid $self->{pid}, 0 if $self->{pid} && kill 'KILL', $self->{pid};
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
