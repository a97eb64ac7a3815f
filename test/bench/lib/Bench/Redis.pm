# A throwaway Redis on loopback that syncs each write, alone or with two replicas of which one must
# acknowledge it.
package Bench::Redis;

use strict;
use warnings;

use Bench::Tools qw(output_of free_ports start_daemon stop_daemons wait_until);
use File::Path   qw(remove_tree);
use File::Temp   qw(tempdir);

# Like PostgreSQL's checkpoints, snapshots and rewrites are kept out of the measurements.
my @SETTINGS = (
	qw(--bind 127.0.0.1 --appendonly yes --appendfsync always),
	qw(--auto-aof-rewrite-percentage 0 --repl-diskless-sync-delay 0 --save), q{},
);

sub start {
	my ($class, %option)  = @_;
	my ($port, @replicas) = free_ports($option{nodes});
	my $directory         = tempdir('redis.XXXX', TMPDIR => 1);
	my $self = bless { directory => $directory, port => $port, replicas => \@replicas }, $class;

	for my $node ($port, @replicas) {
		my @role = $node == $port ? () : ('--replicaof', '127.0.0.1', $port);
		push @{ $self->{daemons} },
		  start_daemon("$directory/$node", 'redis-server', '--port', $node, @SETTINGS, @role);
		wait_until('Redis starts', sub { eval { info($node) } });
	}
	for my $replica (@replicas) {
		wait_until('a Redis replica follows', sub { info($replica) =~ /^master_link_status:up/m });
	}
	return $self;
}

sub info {
	my ($port) = @_;
	return output_of('redis-cli', '-p', $port, 'INFO', 'replication');
}

sub load_options {
	my ($self) = @_;
	return (redis => $self->{port}, replicas => @{ $self->{replicas} } ? 1 : 0);
}

sub stop {
	my ($self) = @_;
	stop_daemons(@{ $self->{daemons} });
	remove_tree($self->{directory});
	return;
}

1;
