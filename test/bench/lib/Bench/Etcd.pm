# A throwaway etcd cluster on loopback.
package Bench::Etcd;

use strict;
use warnings;

use Bench::Tools qw(free_ports);
use File::Path   qw(remove_tree);
use File::Temp   qw(tempdir);
use IPC::Run     ();

# Returns at once: the load driver waits for a leader.
sub start {
	my ($class, $nodes) = @_;
	my $directory   = tempdir('etcd.XXXX', TMPDIR => 1);
	my @client_urls = map { "http://127.0.0.1:$_" } free_ports(2 * $nodes);
	my @peer_urls   = splice @client_urls, $nodes;
	my $members     = join q{,}, map { "member$_=$peer_urls[$_]" } keys @peer_urls;
	my @processes;

	# The long election timeout keeps the leader in place while another side fills the disk's queue.
	for my $i (keys @peer_urls) {
		my @command = (
			'etcd',
			"--name=member$i",
			"--data-dir=$directory/$i",
			"--initial-cluster=$members",
			"--listen-client-urls=$client_urls[$i]",
			"--listen-peer-urls=$peer_urls[$i]",
			"--advertise-client-urls=$client_urls[$i]",
			"--initial-advertise-peer-urls=$peer_urls[$i]",
			qw(--election-timeout=5000 --logger=zap --log-level=error),
		);
		push @processes, IPC::Run::start(\@command, \undef, '>&', "$directory/$i.log");
	}
	return bless { directory => $directory, urls => \@client_urls, processes => \@processes },
	  $class;
}

sub endpoints {
	my ($self) = @_;
	return join q{,}, @{ $self->{urls} };
}

sub stop {
	my ($self) = @_;
	for my $process (@{ $self->{processes} }) {
		$process->signal('KILL');
		$process->finish;
	}
	remove_tree($self->{directory});
	return;
}

1;
