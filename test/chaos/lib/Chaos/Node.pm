# One throwaway server, a child of this process, on a private socket.
#
# A standby reaches its primary through a symbolic link of its own, so pointing
# the link elsewhere makes it follow another node and removing it cuts it off.
package Chaos::Node;

use strict;
use warnings FATAL => 'all';

use File::Path qw(make_path remove_tree);
use IO::Socket::UNIX;
use POSIX qw(WNOHANG);

use Chaos::Connection;
use Chaos::System qw(wait_until write_file point_link spawn run_program
  children_of process_state process_title);

my $DISK_SIZE = '512m';

# fsync is off because the faults kill processes, never the kernel: what was
# written survives either way. Small WAL keeps recovery and copying short.
my $SETTINGS = <<'END';
listen_addresses = ''
fsync = off
full_page_writes = off
shared_buffers = 16MB
dynamic_shared_memory_type = mmap
min_wal_size = 2MB
max_wal_size = 8MB
wal_keep_size = 48MB
wal_recycle = off
wal_retrieve_retry_interval = 30ms
wal_sender_timeout = 0
wal_receiver_timeout = 0
synchronous_standby_names = 'ANY 1 (a, b, c)'
deadlock_timeout = 200ms
jit = off
log_checkpoints = off
checkpoint_warning = 0
log_min_error_statement = panic
END

sub new
{
	my ($class, %options) = @_;
	my $home = "$options{directory}/$options{name}";
	my $self = bless {
		%options,
		home => $home,
		disk => "$home/disk",
		data => "$home/disk/data",
		upstream => "$home/upstream",
		log => "$options{directory}/$options{name}.log",
	}, $class;
	make_path($self->{disk});
	run_program($self->{log}, qw(mount -t tmpfs -o), "size=$DISK_SIZE", 'chaos', $self->{disk})
	  if $self->{small_disk};
	write_file("$home/clock", '>', pack 'q', $self->{clock_shift} = 0);
	return $self;
}

sub name { my ($self) = @_; return $self->{name} }
sub home { my ($self) = @_; return $self->{home} }
sub log_file { my ($self) = @_; return $self->{log} }
sub clock_shift { my ($self) = @_; return $self->{clock_shift} }

sub initialize
{
	my ($self) = @_;
	run_program($self->{log}, qw(initdb --no-sync --wal-segsize=1 --auth=trust --username=chaos),
		qw(--locale=C --encoding=UTF8), $self->{data});
	write_file("$self->{data}/postgresql.conf", '>>', $SETTINGS);
	return $self->start;
}

sub become_copy_of
{
	my ($self, $primary) = @_;
	$self->kill_all;
	remove_tree($self->{data});
	run_program($self->{log}, qw(pg_basebackup --no-sync --no-manifest --checkpoint=fast),
		qw(--username=chaos --port=5432), "--host=$primary->{home}", "--pgdata=$self->{data}");
	write_file("$self->{data}/standby.signal", '>', '');
	$self->follow($primary);
	return $self->start;
}

sub start
{
	my ($self) = @_;
	local $ENV{CHAOS_CLOCK_FILE} = "$self->{home}/clock";
	local $ENV{LD_PRELOAD} = join ' ', $ENV{LD_PRELOAD} // (), $self->{clock_library};
	$self->{pid} = spawn(
		$self->{log}, qw(setpriv --pdeathsig QUIT postgres -p 5432),
		-D => $self->{data},
		-k => $self->{home},
		-c => "cluster_name=$self->{name}",
		-c => "primary_conninfo=host='$self->{upstream}' port=5432 user=chaos");
	return;
}

sub stop
{
	my ($self) = @_;
	if ($self->_is_running)
	{
		$self->thaw;
		kill QUIT => $self->{pid};
		waitpid delete $self->{pid}, 0;
	}
	run_program($self->{log}, qw(umount --lazy), $self->{disk}) if $self->{small_disk};
	remove_tree($self->{home});
	return;
}

# The first value of the result, or undef if the statement failed.
sub query
{
	my ($self, $sql, @parameters) = @_;
	my $connection = $self->{connection};
	$connection = $self->{connection} = Chaos::Connection->new($self->{home})
	  if !$connection || !$connection->is_open;
	return if !$connection;
	$connection->send_query($sql, @parameters);
	return ($connection->result(10))[1];
}

sub follow
{
	my ($self, $primary) = @_;
	point_link($self->{upstream}, $primary->{home});
	return $self->nudge;
}

# When WAL receivers fail in quick succession, the postmaster can sleep through
# the request for the next one until something else wakes it.
sub nudge
{
	my ($self) = @_;
	IO::Socket::UNIX->new(Peer => "$self->{home}/.s.PGSQL.5432");
	return;
}

# Returns once no more WAL can arrive.
sub cut_off
{
	my ($self) = @_;
	unlink $self->{upstream};
	my @receivers = grep { process_title($_) =~ /walreceiver/ } $self->_children;
	kill TERM => @receivers;
	_wait_for_state('ZX', @receivers);
	return;
}

# Returns once every process has stopped.
sub freeze
{
	my ($self) = @_;
	return if !$self->_is_running;
	kill STOP => $self->{pid};
	_wait_for_state('TZX', $self->{pid});
	my @children = $self->_children;
	kill STOP => @children;
	_wait_for_state('TZX', @children);
	return;
}

sub thaw
{
	my ($self) = @_;
	kill CONT => $self->_children, $self->{pid} if $self->_is_running;
	return;
}

sub kill_all
{
	my ($self) = @_;
	delete $self->{connection};
	return if !$self->_is_running;

	# Stopped, the postmaster can neither fork nor reap, so the list is exact.
	kill STOP => $self->{pid};
	_wait_for_state('TZX', $self->{pid});
	my @children = $self->_children;
	kill KILL => @children, $self->{pid};
	waitpid delete $self->{pid}, 0;
	_wait_for_state('ZX', @children);
	return;
}

# Returns false if the process has already ended.
sub kill_child
{
	my ($self, $pid) = @_;
	return 0 if !grep { $_ == $pid } $self->_children;
	return kill KILL => $pid;
}

sub shift_clock
{
	my ($self, $seconds) = @_;
	write_file("$self->{home}/clock", '+<', pack 'q', $self->{clock_shift} = $seconds);
	return;
}

sub fill_disk
{
	my ($self) = @_;
	die "only a disk mounted for the purpose is filled\n" if !$self->{small_disk};

	# Shrinking the disk to what is in use is far quicker than writing it full.
	my ($used) = `df --output=used --block-size=1M '$self->{disk}'` =~ /(\d+)/;
	$self->_resize_disk(($used + 2) . 'm') if !-e "$self->{disk}/ballast";
	open my $ballast, '>>', "$self->{disk}/ballast" or return;
	my $block = "\0" x 2**20;
	1 while syswrite $ballast, $block;
	close $ballast;
	return;
}

sub free_disk
{
	my ($self) = @_;
	unlink "$self->{disk}/ballast";
	return $self->_resize_disk($DISK_SIZE);
}

# It fails, harmlessly, if the disk has meanwhile outgrown the size.
sub _resize_disk
{
	my ($self, $size) = @_;
	waitpid spawn($self->{log}, qw(mount --options-mode ignore -o), "remount,size=$size",
		$self->{disk}), 0;
	return;
}

sub _is_running
{
	my ($self) = @_;
	delete $self->{pid} if $self->{pid} && waitpid $self->{pid}, WNOHANG;
	return defined $self->{pid};
}

sub _children
{
	my ($self) = @_;
	return $self->_is_running ? children_of($self->{pid}) : ();
}

sub _wait_for_state
{
	my ($states, @pids) = @_;
	for my $pid (@pids)
	{
		wait_until("process $pid obeys its signal", sub { process_state($pid) =~ /[$states]/ });
	}
	return;
}

1;
