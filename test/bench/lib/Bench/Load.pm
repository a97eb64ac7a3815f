# One run of a load driver, which is built when first needed.
package Bench::Load;

use strict;
use warnings;
use feature qw(state);

use Bench::Tools qw(output_of progress);
use Carp         qw(croak);
use File::Temp   qw(tempdir);
use FindBin      qw($RealBin);
use IPC::Run     ();

sub build_postgres_driver {
	my ($program) = @_;

	# The stage has no headers or libpq of its own: they are in the installation that it copies.
	my ($include, $lib) = map { s{^\Q$ENV{LOCKFENCE_STAGE}\E/root}{}r } split /\n/,
	  output_of(qw(pg_config --includedir --libdir));

	output_of(
		qw(cc -O2 -D_GNU_SOURCE -pthread),
		"-I$include", glob("$RealBin/load/*.c"),
		"-L$lib",     "-Wl,-rpath,$lib", qw(-lpq -lm -o), $program
	);
	return;
}

# Debian installs Go libraries as source in one GOPATH, so nothing is downloaded.
sub build_etcd_driver {
	my ($program) = @_;
	local @ENV{qw(GO111MODULE GOPATH CGO_ENABLED)} = ('off', '/usr/share/gocode', 0);

	progress('building the etcd client');
	output_of(qw(go build -o), $program, "$RealBin/etcd/main.go");
	return;
}

sub program {
	my ($driver) = @_;
	state $directory = tempdir(CLEANUP => 1);
	my %build   = (postgres => \&build_postgres_driver, etcd => \&build_etcd_driver);
	my $program = "$directory/$driver-load";

	$build{$driver}->($program) if !-e $program;
	return $program;
}

# $driver is 'postgres' or 'etcd'.  The options are the driver's; one without a value is a flag.
sub start {
	my ($class, $driver, %option) = @_;
	my $self      = bless { out => q{}, err => q{} }, $class;
	my @arguments = map { defined $option{$_} ? "--$_=$option{$_}" : "--$_" } sort keys %option;

	$self->{process} =
	  IPC::Run::start([ program($driver), @arguments ], \undef, \$self->{out}, \$self->{err});
	return $self;
}

# Waits for the end.  Returns a hash: rate (a second), and p50, p99 and worst (in seconds).
sub result {
	my ($self) = @_;
	my %result;

	$self->{process}->finish or croak "the load failed: $self->{err}";
	@result{qw(rate p50 p99 worst)} = split q{ }, $self->{out};
	croak 'the load finished no operation in the time given' if $result{rate} <= 0;
	return \%result;
}

sub stop {
	my ($self) = @_;
	$self->{process}->signal('TERM');
	return $self->result;
}

1;
