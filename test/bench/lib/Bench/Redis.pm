# A throwaway Redis on loopback that syncs each write, alone or with two replicas of which one must
# acknowledge it.
package Bench::Redis;

use strict;
use warnings;
use parent qw(Bench::Server);

use Bench::Tools qw(output_of free_ports wait_until);
use IO::Socket::INET;

# Like PostgreSQL's checkpoints, snapshots and rewrites are kept out of the measurements.
my @SETTINGS = (
	qw(--bind 127.0.0.1 --appendonly yes --appendfsync always),
	qw(--auto-aof-rewrite-percentage 0 --repl-diskless-sync-delay 0 --save), q{},
);

sub version {
	return output_of(qw(redis-server --version)) =~ /v=([\d.]+)/ ? $1 : undef;
}

sub start {
	my ($class, %option)  = @_;
	my ($port, @replicas) = free_ports($option{nodes});
	my $self = $class->new('redis');

	@{$self}{qw(port replicas)} = ($port, \@replicas);
	for my $node ($port, @replicas) {
		my @role = $node == $port ? () : ('--replicaof', '127.0.0.1', $port);
		$self->start_daemon($node, 'redis-server', '--port', $node, @SETTINGS, @role);
		wait_until(sub { IO::Socket::INET->new("127.0.0.1:$node") });
	}
	for my $replica (@replicas) {
		wait_until(sub { info($replica) =~ /^master_link_status:up/m });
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

1;
