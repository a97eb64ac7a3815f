# A network that a test can break: a process that passes connections on from a port on loopback to
# a Unix socket. What it holds back it neither refuses nor loses, so the peers notice only silence.
package Lockfence::Relay;

use strict;
use warnings;

use Carp qw(croak);
use IO::Select;
use IO::Socket::INET;
use IO::Socket::UNIX;
use List::Util      qw(max);
use Lockfence::Wait qw(wait_until);
use POSIX           qw(_exit);
use Socket          qw(AF_UNIX IPPROTO_TCP PF_UNSPEC SOCK_STREAM TCP_NODELAY);

sub new {
	my ($class, $path) = @_;
	my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 128) or croak "listen: $!";
	my ($ours, $theirs) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, PF_UNSPEC);
	my $pid = fork // croak "fork: $!";

	if ($pid == 0) {

		# Our copy of a pipe would keep its reader from seeing the end. Perl still counts on the numbers.
		my %needed = map { $_ => 1 } 0 .. 2, fileno $listener, fileno $theirs;
		my $null   = POSIX::open('/dev/null');
		POSIX::dup2($null, $_) for grep { !$needed{$_} } map { /(\d+)\z/ } glob "/proc/$$/fd/*";
		local $SIG{PIPE} = 'IGNORE';
		_exit(eval { _serve($listener, $theirs, $path); 1 } ? 0 : 1);
	}
	return bless { port => $listener->sockport, control => $ours }, $class;
}

sub port { my ($self) = @_; return $self->{port}; }

# Each of these says what is held back from now on.
sub silence      { my ($self) = @_; return $self->_ask('hold requests replies'); }
sub hold_replies { my ($self) = @_; return $self->_ask('hold replies'); }
sub pass_replies { my ($self) = @_; return $self->_ask('hold requests'); }
sub resume       { my ($self) = @_; return $self->_ask('hold'); }

# The open connections stay silent for ever, as behind a firewall that has forgotten them.
sub strand { my ($self) = @_; return $self->_ask('strand'); }

# New connections are closed at once, as by a server that is full.
sub refuse { my ($self) = @_; return $self->_ask('refuse'); }

# Closes the open connections, and drops what they have held back.
sub cut { my ($self) = @_; return $self->_ask('cut'); }

sub connections      { my ($self) = @_; return $self->_ask('open'); }
sub refusals         { my ($self) = @_; return $self->_ask('turned'); }
sub most_connections { my ($self) = @_; return $self->_ask('most'); }

sub await_held {
	my ($self) = @_;
	return wait_until('the relay holds something back', sub { $self->_ask('held') });
}

sub _ask {
	my ($self, $request) = @_;
	$self->{control}->print("$request\n");
	chomp(my $answer = $self->{control}->getline // croak 'the relay has ended');
	return $answer;
}

# A stream is one direction of a connection.
sub _accept {
	my ($listener, $path) = @_;
	my $client = $listener->accept                    or return;
	my $server = IO::Socket::UNIX->new(Peer => $path) or return;

	setsockopt $client, IPPROTO_TCP, TCP_NODELAY, 1;
	return (
		{ kind => 'requests', from => $client, to => $server, data => q{} },
		{ kind => 'replies',  from => $server, to => $client, data => q{} }
	);
}

sub _pass_on {
	my ($stream) = @_;

	$stream->{to}->print($stream->{data}) if length $stream->{data};
	$stream->{data} = q{};
	$stream->{to}->shutdown(1) if $stream->{has_ended};
	return !$stream->{has_ended};
}

# Ends when the test's process does.
sub _serve {
	my ($listener, $control, $path) = @_;
	my (@streams, %held);
	my ($most, $is_refusing, $refused) = (0, 0, 0);
	my $open = sub { scalar grep { $_->{kind} eq 'requests' && !$_->{has_ended} } @streams };
	my %answer = (
		hold   => sub { %held = map { $_ => 1 } @_ },
		strand => sub { $_->{is_stranded} = 1 for @streams },
		cut    => sub { @streams = () },
		refuse => sub { $is_refusing = 1 },
		held   => sub { grep { length $_->{data} } @streams },
		open   => $open,
		most   => sub { $most },
		turned => sub { $refused },
	);

	while (1) {
		my @sources = map { $_->{has_ended} ? () : $_->{from} } @streams;
		my %ready   = map { $_ => 1 } IO::Select->new($listener, $control, splice @sources)->can_read;

		for my $stream (grep { $ready{ $_->{from} } } @streams) {
			$stream->{has_ended} = !sysread $stream->{from}, $stream->{data}, 65_536, length $stream->{data};
		}
		$refused++ if $ready{$listener} && $is_refusing && $listener->accept;
		push @streams, _accept($listener, $path) if $ready{$listener} && !$is_refusing;
		$most = max($most, $open->());
		if ($ready{$control}) {
			my ($request, @arguments) = split q{ }, $control->getline // last;
			$control->print(($answer{$request}->(@arguments) || 0) . "\n");
		}
		@streams = grep { $held{ $_->{kind} } || $_->{is_stranded} || _pass_on($_) } @streams;
	}
	return;
}

1;
