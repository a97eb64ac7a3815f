package Lockfence::Clock;

# A wall clock that a test can set, for a server that is started through it.
# The monotonic clock is left alone.

use strict;
use warnings;

use Carp                    qw(croak);
use PostgreSQL::Test::Utils qw(append_to_file system_or_bail);

my $library;

sub new {
	my ($class, $file) = @_;

	if (!$library) {
		$library = PostgreSQL::Test::Utils::tempdir() . '/shifted_clock.so';
		system_or_bail(qw(cc -D_GNU_SOURCE -O2 -shared -fPIC -o), $library, qw(test/lib/shifted_clock.c -ldl));
	}
	append_to_file($file, pack 'q', 0);
	return bless { file => $file }, $class;
}

sub start {
	my ($self, $start_server) = @_;

	local $ENV{SHIFTED_CLOCK_FILE} = $self->{file};
	local $ENV{LD_PRELOAD}         = join q{ }, $ENV{LD_PRELOAD} // (), $library;
	return $start_server->();
}

# To the true time plus $seconds. The file is mapped, so it is written in place.
sub shift_to {
	my ($self, $seconds) = @_;

	open my $file, '+<', $self->{file} or croak "cannot open $self->{file}: $!";
	print {$file} pack 'q', $seconds;
	close $file or croak "cannot write $self->{file}: $!";
	return;
}

1;
