package Lockfence::Disk;

# A disk for tables and indexes that a test can fill, for a server that is
# started through it. The WAL always has room.

use strict;
use warnings;

use Carp                    qw(croak);
use PostgreSQL::Test::Utils qw(append_to_file system_or_bail);

sub new {
	my ($class) = @_;
	my $directory = PostgreSQL::Test::Utils::tempdir();
	my $self      = { library => "$directory/full_disk.so", flag => "$directory/full" };

	system_or_bail(qw(cc -D_GNU_SOURCE -O2 -shared -fPIC -o), $self->{library}, qw(test/lib/full_disk.c -ldl));
	return bless $self, $class;
}

sub start {
	my ($self, $start_server) = @_;

	local $ENV{FULL_DISK_FILE} = $self->{flag};
	local $ENV{LD_PRELOAD}     = join q{ }, $ENV{LD_PRELOAD} // (), $self->{library};
	return $start_server->();
}

sub fill {
	my ($self) = @_;
	return append_to_file($self->{flag}, q{});
}

sub make_room {
	my ($self) = @_;

	unlink $self->{flag} or croak "cannot remove $self->{flag}: $!";
	return;
}

1;
