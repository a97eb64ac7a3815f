# A node with a clock and a disk of its own, which faults can tamper with.
package Chaos::Machine;

use strict;
use warnings FATAL => 'all';

use parent 'PostgreSQL::Test::Cluster';

use File::Basename qw(basename);
use PostgreSQL::Test::Utils qw(system_or_bail);

use Chaos::System qw(read_file write_file);
use Lockfence::Clock;

my %DISK_STATE = (sound => 's', full => 'f', 'losing power' => 'p');
my $UNDO_HEADER_BYTES = 16;

my $library;

sub new
{
	my ($class, @arguments) = @_;
	my $self = $class->SUPER::new(@arguments);
	if (!$library)
	{
		$library = PostgreSQL::Test::Utils::tempdir() . '/faulty_disk.so';
		system_or_bail(qw(cc -D_GNU_SOURCE -O2 -shared -fPIC -o),
			$library, qw(test/chaos/faulty_disk.c -ldl));
	}
	mkdir $self->_disk or die "cannot make a directory for the disk: $!\n";
	write_file($self->_disk . '/state', '>', $DISK_STATE{sound});
	$self->{clock} = Lockfence::Clock->new($self->basedir . '/clock');
	$self->{clock_shift} = 0;
	return $self;
}

# Small WAL segments keep recovery and copying short.
sub init
{
	my ($self, %options) = @_;
	return $self->SUPER::init(%options, extra => [qw(--wal-segsize=1 --locale=C --encoding=UTF8)]);
}

sub start
{
	my ($self, @options) = @_;
	local $ENV{CHAOS_DISK} = $self->_disk;
	local $ENV{LD_PRELOAD} = join ' ', $ENV{LD_PRELOAD} // (), $library;
	return $self->{clock}->start(sub { $self->SUPER::start(@options) });
}

sub clock_shift { my ($self) = @_; return $self->{clock_shift} }

sub shift_clock
{
	my ($self, $seconds) = @_;
	return $self->{clock}->shift_to($self->{clock_shift} = $seconds);
}

# Takes "sound", "full" or "losing power".
sub set_disk
{
	my ($self, $state) = @_;
	return write_file($self->_disk . '/state', '+<', $DISK_STATE{$state});
}

# For a dead server: undoes each write that it has made since its disk began
# losing power, and has not flushed.
sub lose_unflushed_writes
{
	my ($self) = @_;
	for my $undo_file (glob $self->_disk . '/%*')
	{
		_undo(basename($undo_file) =~ tr{%}{/}r, read_file($undo_file));
		unlink $undo_file;
	}
	return $self->set_disk('sound');
}

sub _disk { my ($self) = @_; return $self->basedir . '/disk' }

# A file's existence and length are left as they are.
sub _undo
{
	my ($path, $undo) = @_;
	return if !-f $path;
	my @records;
	while (length $undo >= $UNDO_HEADER_BYTES)
	{
		my ($offset, $length) = unpack 'qq', substr $undo, 0, $UNDO_HEADER_BYTES, '';
		push @records, [ $offset, substr $undo, 0, $length, '' ] if length $undo >= $length;
	}

	open my $file, '+<', $path or die "cannot open $path: $!\n";
	for my $record (reverse grep { $_->[0] + length $_->[1] <= -s $path } @records)
	{
		seek $file, $record->[0], 0;
		print {$file} $record->[1];
	}
	close $file or die "cannot write $path: $!\n";
	return;
}

1;
