package Lockfence::Disk;

# A disk for tables and indexes that a test can fill, for a server that is
# started through it. The WAL always has room.

use strict;
use warnings;

use Carp       qw(croak);
use File::Temp qw(tempdir);

sub new {
	my ($class) = @_;
	my $directory = tempdir(CLEANUP => 1);
	my $self      = { library => "$directory/full_disk.so", flag => "$directory/full" };

	system(qw(cc -D_GNU_SOURCE -O2 -shared -fPIC -o), $self->{library}, qw(test/lib/full_disk.c -ldl)) == 0
		or croak 'cannot build full_disk.c';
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

	open my $flag, '>', $self->{flag} or croak "cannot create $self->{flag}: $!";
	close $flag                       or croak "cannot create $self->{flag}: $!";
	return;
}

sub make_room {
	my ($self) = @_;

	unlink $self->{flag} or croak "cannot remove $self->{flag}: $!";
	return;
}

1;
