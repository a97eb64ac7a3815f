# The traffic: client processes, each repeating one workload and recording it.
package Chaos::Traffic;

use strict;
use warnings FATAL => 'all';

use File::Path qw(make_path remove_tree);
use IO::File;
use POSIX qw(WNOHANG);

use Chaos::System qw(wait_until);
use Chaos::Traffic::Leases;
use Chaos::Traffic::Scenes;
use Chaos::Traffic::Session;
use Chaos::Traffic::Writers;

sub new
{
	my ($class, %options) = @_;
	my %workloads;
	for my $workload (Chaos::Traffic::Leases::workloads(),
		Chaos::Traffic::Writers::workloads(),
		Chaos::Traffic::Scenes::workloads())
	{
		$workloads{"$workload->{name}$_"} = { %{$workload}, number => $_ }
		  for 1 .. $workload->{clients};
	}
	return bless {
		%options,
		workloads => \%workloads,
		rounds => "$options{directory}/rounds",
		pids => {},
		launches => 0,
	}, $class;
}

sub clients
{
	my ($self) = @_;
	my @clients = sort keys %{ $self->{workloads} };
	return @clients;
}

sub writer_ttl { return Chaos::Traffic::Writers::ttl() }

sub start
{
	my ($self) = @_;
	make_path($self->{rounds});
	$self->_launch($_) for $self->clients;
	return;
}

sub stop
{
	my ($self) = @_;
	$self->_kill($_) for keys %{ $self->{pids} };
	remove_tree($self->{rounds});
	return;
}

sub signal
{
	my ($self, $client, $signal) = @_;
	kill $signal => $self->{pids}{$client};
	return;
}

sub replace
{
	my ($self, $client) = @_;
	$self->_check_alive($client);
	$self->_kill($client);
	return $self->_launch($client);
}

# Returns once the calls that a stall could hold up have ended, by themselves or
# for lack of patience, so that the next fault cannot cut a long delay short.
sub await_stalls
{
	my ($self) = @_;
	return $self->await_rounds(1, grep { $self->{workloads}{$_}{stalls} } $self->clients);
}

# Returns once the clients, or else all, have finished $count more rounds.
sub await_rounds
{
	my ($self, $count, @clients) = @_;
	@clients = $self->clients if !@clients;
	my $finished = sub { my ($client) = @_; return -s "$self->{rounds}/$client" || 0 };
	my %goal = map { $_ => $finished->($_) + $count } @clients;
	for my $client (@clients)
	{
		wait_until("$client finishes a round",
			sub { $self->_check_alive($client); $finished->($client) >= $goal{$client} });
	}
	return;
}

sub _check_alive
{
	my ($self, $client) = @_;
	return if !waitpid $self->{pids}{$client}, WNOHANG;
	delete $self->{pids}{$client};
	die "client $client ended by itself (wait status $?)\n";
}

sub _kill
{
	my ($self, $client) = @_;
	$self->signal($client, 'KILL');
	waitpid delete $self->{pids}{$client}, 0;
	return;
}

sub _launch
{
	my ($self, $client) = @_;
	my $launch = ++$self->{launches};
	my $parent = $$;
	my $pid = fork // die "cannot fork: $!\n";
	return $self->{pids}{$client} = $pid if $pid;

	# The child leaves by _exit, so that it tidies nothing of its parent's away.
	local @SIG{qw(INT TERM HUP)} = ('DEFAULT') x 3;
	eval { $self->_be_client($client, $launch, $parent); 1 } or print {*STDERR} "$client: $@";
	return POSIX::_exit(1);
}

sub _be_client
{
	my ($self, $client, $launch, $parent) = @_;
	my $workload = $self->{workloads}{$client};
	srand $self->{seed} + 104_729 * $launch;
	my @sessions = map {
		Chaos::Traffic::Session->new(
			%{$self}{qw(directory history patience)},
			name => "$client.$launch$_",
			parent => $parent,
			settings => $workload->{settings}->($workload->{number}, $self->{patience}))
	} (qw(a b))[ 0 .. ($workload->{sessions} // 1) - 1 ];
	my $rounds = IO::File->new("$self->{rounds}/$client", '>>') or die "cannot count rounds: $!\n";
	while (getppid == $parent)
	{
		$_->consider_moving for @sessions;
		$workload->{round}->(@sessions);
		syswrite $rounds, '.';
	}
	return;
}

1;
