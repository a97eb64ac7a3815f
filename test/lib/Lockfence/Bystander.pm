package Lockfence::Bystander;

# A process that holds a lock with the default lease, and renews it a hundred
# times a second whatever else goes on.

use strict;
use warnings FATAL => 'all';

use Carp            qw(croak);
use IO::Select      ();
use List::Util      qw(max);
use Lockfence::Wait qw(now);
use POSIX           ();
use Socket          qw(AF_UNIX SOCK_STREAM SHUT_WR);

my $PAUSE = 0.01;

# Takes anything with a method "session". Returns once the lock is held.
sub start {
	my ($class, $server) = @_;

	socketpair my $to_child, my $to_parent, AF_UNIX, SOCK_STREAM, 0 or croak "socketpair: $!";
	my $pid = fork // croak "fork: $!";
	if ($pid == 0) {
		close $to_child;
		eval { _renew_until_told($server->session, $to_parent); 1 } or print {*STDERR} $@;

		# The parent's sessions and servers are not this process's to clean up.
		POSIX::_exit(0);
	}
	close $to_parent;
	readline $to_child // croak 'the bystander got no lock';
	return bless { pid => $pid, child => $to_child }, $class;
}

sub _renew_until_told {
	my ($session, $parent) = @_;
	my $name    = "bystander-$$";
	my $token   = $session->keep_statements->run(q{SELECT lockfence.acquire($1, 'bystander')}, $name);
	my $orders  = IO::Select->new($parent);
	my %summary = (slowest => 0, errors => 0, lost => 0);
	my $is_last;

	syswrite $parent, "\n";
	until ($is_last) {
		$is_last = $orders->can_read($PAUSE);
		my $began   = now();
		my $outcome = $session->outcome('SELECT lockfence.renew($1, $2)', $name, $token);

		$summary{slowest} = max($summary{slowest}, now() - $began);
		$summary{errors}++ if $outcome =~ /\AERROR/;
		$summary{lost} = 1 if $outcome eq 'f';
	}
	$session->outcome('SELECT lockfence.release($1, $2)', $name, $token);
	syswrite $parent, join(q{ }, %summary) . "\n";
	return;
}

# Lets it renew once more. Returns a hash: slowest (in seconds), errors (how many), and lost (0 or 1).
sub stop {
	my ($self) = @_;

	shutdown $self->{child}, SHUT_WR or croak "shutdown: $!";
	my $summary = readline $self->{child} // croak 'the bystander has died';
	waitpid $self->{pid}, 0;
	return { split q{ }, $summary };
}

1;
