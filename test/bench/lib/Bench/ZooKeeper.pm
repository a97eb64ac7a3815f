# A throwaway ZooKeeper on loopback: one server, or an ensemble of three.
package Bench::ZooKeeper;

use strict;
use warnings;
use parent qw(Bench::Server);

use Bench::Load;
use Bench::Tools qw(output_of append_file free_ports wait_until $HOME);
use IO::Socket::INET;
use List::Util qw(first);

my $WARM_UP_SECONDS = 10;
my @JAVA            = qw(java -XX:-UsePerfData -cp /usr/share/java/zookeeper.jar);
my @SERVER          = (@JAVA, qw(-Xms1g -Xmx1g org.apache.zookeeper.server.quorum.QuorumPeerMain zoo.cfg));

# The long limits keep the leader in place while another side fills the disk's queue.
my @SETTINGS = qw(tickTime=2000 initLimit=30 syncLimit=30 maxSessionTimeout=3600000
  maxClientCnxns=0 admin.enableServer=false clientPortAddress=127.0.0.1);

sub version {
	return output_of(@JAVA, 'org.apache.zookeeper.version.VersionInfoMain') =~ /(\d+[.]\d+[.]\d+)/ ? $1 : undef;
}

sub start {
	my ($class, %option) = @_;
	my $self       = $class->new('zookeeper');
	my $directory  = $self->{directory};
	my @peer_ports = free_ports(3 * $option{nodes});
	my @ports      = splice @peer_ports, 0, $option{nodes};
	my @members =
	  map { "server.$_=127.0.0.1:$peer_ports[2 * $_]:$peer_ports[2 * $_ + 1]" } keys @ports;

	for my $id (keys @ports) {
		mkdir "$directory/$id";
		append_file("$directory/$id/zoo.cfg",
			join "\n", @SETTINGS, "dataDir=$directory/$id", "clientPort=$ports[$id]",
			@ports > 1 ? @members : ());
		append_file("$directory/$id/myid", $id);
		$self->start_daemon($id, @SERVER);
	}
	for my $port (@ports) {
		wait_until(sub { mode($port) });
	}
	wait_until(sub { $self->{port} = first { (mode($_) // 'follower') ne 'follower' } @ports });
	$self->start_daemon('ping', "$HOME/zookeeper-ping", $self->{port}) if @ports > 1;

	# Java is slow until it has compiled what runs most.
	Bench::Load->once($WARM_UP_SECONDS * $option{scale},
		$self->load_options, clients => 64, acquire => 'create', release => 'delete');
	return $self;
}

# "standalone", "leader" or "follower", once it serves.
sub mode {
	my ($port) = @_;
	my $socket = IO::Socket::INET->new("127.0.0.1:$port") or return;

	$socket->send('srvr');
	return first { defined } map { /^Mode: (\w+)/ } readline $socket;
}

# Clients connect to the leader, so that no request is forwarded.
sub load_options {
	my ($self) = @_;
	return (zookeeper => "127.0.0.1:$self->{port}");
}

1;
