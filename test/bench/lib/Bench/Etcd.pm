# A throwaway etcd on loopback: one member, or a cluster of three.
package Bench::Etcd;

use strict;
use warnings;
use parent qw(Bench::Server);

use Bench::Tools qw(output_of free_ports wait_until);
use HTTP::Tiny;
use List::Util  qw(first);
use Time::HiRes qw(sleep);

# etcd commits its database file so long after a write, whose log entry was synced at once.
my $BACKEND_SECONDS = 0.1;

# Versions 3.4 to 3.6 all have these.  The long election timeout keeps the leader in place while
# another side fills the disk's queue.
my @SETTINGS = qw(--data-dir=data --max-txn-ops=10000 --election-timeout=5000 --logger=zap --log-level=error);

sub version {
	return output_of(qw(etcd --version)) =~ /Version:[ ](\S+)/ ? $1 : undef;
}

sub start {
	my ($class, %option) = @_;
	my $self      = $class->new('etcd');
	my @ports     = free_ports(2 * $option{nodes});
	my @peer_urls = map { "http://127.0.0.1:$_" } splice @ports, $option{nodes};
	my $members   = join q{,}, map { "member$_=$peer_urls[$_]" } keys @ports;

	for my $id (keys @ports) {
		$self->start_daemon(
			$id, 'etcd', @SETTINGS, "--name=member$id", "--initial-cluster=$members",
			(map { "--$_-urls=http://127.0.0.1:$ports[$id]" } qw(listen-client advertise-client)),
			(map { "--$_-urls=$peer_urls[$id]" } qw(listen-peer initial-advertise-peer)),
		);
	}
	for my $port (@ports) {
		wait_until(sub { page($port, 'health') =~ /"health":"true"/ });
	}
	wait_until(sub { $self->{port} = first { page($_, 'metrics') =~ /^etcd_server_is_leader[ ]1/m } @ports });
	return $self;
}

sub page {
	my ($port, $path) = @_;
	return HTTP::Tiny->new(no_proxy => ['127.0.0.1'], timeout => 2)->get("http://127.0.0.1:$port/$path")->{content};
}

# Clients connect to the leader, so that no request is forwarded.
sub load_options {
	my ($self) = @_;
	return (etcd => $self->{port});
}

sub settle {
	sleep $BACKEND_SECONDS;
	return;
}

1;
