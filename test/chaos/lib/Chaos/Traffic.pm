# The traffic: client processes, each repeating one workload and recording it.
#
# A workload has a name and a round, which takes a Caller for each of its
# sessions. It may also have:
#   clients, sessions  how many processes, and how many sessions in each
#   needs              "sql", which the plain system has too; "extension"; or "this version"
#   through_pooler     its first client goes through PgBouncer, so it has no settings and nothing ephemeral
#   settings           for its sessions
#   stalls             a round's calls may wait for as long as the run's patience
#
# A client library's workload is a program instead, and needs "libraries".
package Chaos::Traffic;

use strict;
use warnings FATAL => 'all';

use File::Path qw(make_path remove_tree);
use IO::File;
use POSIX qw(WNOHANG);

use Chaos::Pooler;
use Chaos::System qw(read_file write_file);
use Chaos::Traffic::Caller;
use Chaos::Traffic::Endings;
use Chaos::Traffic::Leases;
use Chaos::Traffic::Places;
use Chaos::Traffic::Runs;
use Chaos::Traffic::Scenes;
use Chaos::Traffic::Sets;
use Chaos::Traffic::Shared;
use Chaos::Traffic::Writers;
use Lockfence::Processes qw(stop_process);
use Lockfence::Wait qw(wait_until);

my $PYTHON = $ENV{LOCKFENCE_PYTHON} || '/usr/bin/python3';
my %PROGRAM = (
	threads => [ $PYTHON, qw(test/chaos/library_client.py threads) ],
	asyncio => [ $PYTHON, qw(test/chaos/library_client.py asyncio) ],
	node => [qw(node --no-warnings test/chaos/library_client.mjs)]);

sub new
{
	my ($class, %options) = @_;
	my %workloads;
	my @libraries =
	  map { +{ name => $_, program => $PROGRAM{$_}, clients => 2, through_pooler => 1, needs => 'libraries' } } keys %PROGRAM;
	for my $workload (@libraries,
		map { "Chaos::Traffic::$_"->workloads } qw(Endings Leases Places Runs Scenes Sets Shared Writers))
	{
		my $timeout = $workload->{stalls} ? $options{patience} : 1;
		my %defaults = (sessions => 1, needs => 'sql', settings => ["lockfence.timeout=${timeout}s"]);
		$workloads{"$workload->{name}$_"} = { %defaults, %{$workload}, $_ > 1 ? (through_pooler => 0) : () }
		  for 1 .. $workload->{clients} // 1;
	}
	return bless {
		%options,
		workloads => \%workloads,
		rounds => "$options{directory}/rounds",
		poolers => { map { $_->name => Chaos::Pooler->new($_, $options{directory})->start } $options{cluster}->nodes },
		pids => {},
		launches => 0,
	}, $class;
}

sub clients
{
	my ($self) = @_;
	my @clients = sort keys %{ $self->{pids} };
	return @clients;
}

sub pooler { my ($self, $node) = @_; return $self->{poolers}{ $node->name } }
sub writer_ttl { return Chaos::Traffic::Writers::ttl() }

# Starts the clients that have this need. A file of its name tells the others that it is met.
sub start
{
	my ($self, $need) = @_;
	make_path($self->{rounds});
	write_file("$self->{rounds}/$need", '>', '');
	$self->_launch($_) for grep { $self->{workloads}{$_}{needs} eq $need } sort keys %{ $self->{workloads} };
	return;
}

sub start_this_version
{
	my ($self) = @_;
	$self->start($_) for 'this version', $self->{has_libraries} ? 'libraries' : ();
	return;
}

# What the libraries' programs have written to standard error, such as an exception that nobody handled.
sub complaints
{
	my ($self) = @_;
	return map { read_file($_) || () } glob "'$self->{directory}'/*.stderr";
}

# The link "primary" tells clients where to connect.
sub point_at
{
	my ($self, $node) = @_;
	my $link = "$self->{directory}/primary";
	symlink $node->name, "$link.new" and rename "$link.new", $link or die "cannot move $link: $!\n";
	return;
}

sub stop
{
	my ($self) = @_;
	$self->_kill($_) for keys %{ $self->{pids} };
	$_->stop for values %{ $self->{poolers} };
	remove_tree($self->{rounds});
	unlink "$self->{directory}/primary";
	return;
}

sub signal
{
	my ($self, $client, $signal) = @_;
	kill $signal => $self->{pids}{$client};
	return;
}

# While the clients stand still, the history is what it would be if they had been killed.
sub freeze
{
	my ($self) = @_;
	$self->signal($_, 'STOP') for $self->clients;
	stop_process($_) for values %{ $self->{pids} };
	$self->_check_alive($_) for $self->clients;
	return;
}

sub thaw
{
	my ($self) = @_;
	$self->signal($_, 'CONT') for $self->clients;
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
	die "client $client ended by itself (wait status $?): ", read_file("$self->{rounds}/$client") =~ s/\A[.]+//r, "\n";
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
	eval { $self->_be_client($client, $launch, $parent); 1 } or write_file("$self->{rounds}/$client", '>>', $@);
	return POSIX::_exit(1);
}

sub _be_client
{
	my ($self, $client, $launch, $parent) = @_;
	my $workload = $self->{workloads}{$client};
	return $self->_be_program($client, $launch) if $workload->{program};
	srand $self->{seed} + 104_729 * $launch;

	# Sixty clients must not starve the process that injects and repairs the faults.
	POSIX::nice(10);
	Chaos::Traffic::Caller::count_notices();
	my @callers = map {
		Chaos::Traffic::Caller->new(
			%{$self}{qw(directory rounds cluster patience)},
			name => "$client.$launch$_",
			parent => $parent,
			poolers => $workload->{through_pooler} && $self->{poolers},
			settings => $workload->{settings})
	} (qw(a b c))[ 0 .. $workload->{sessions} - 1 ];
	my $rounds = IO::File->new("$self->{rounds}/$client", '>>') or die "cannot count rounds: $!\n";
	while (getppid == $parent)
	{
		$_->consider_moving for @callers;
		$workload->{round}->(@callers);
		syswrite $rounds, '.';
	}
	return;
}

# library_client.py describes the arguments.
sub _be_program
{
	my ($self, $client, $launch) = @_;
	my $workload = $self->{workloads}{$client};
	my @nodes = $self->{cluster}->nodes;
	my $host = ($workload->{through_pooler} ? $self->pooler($nodes[0]) : $nodes[0])->host;
	local $ENV{PYTHONPATH} = 'clients/python';

	# Linux shares the processors out by session. Among the other clients, a program might never get started.
	POSIX::setsid();
	open STDOUT, '>>', "$self->{rounds}/$client" or die "cannot count rounds: $!\n";
	open STDERR, '>>', "$self->{directory}/$client.stderr" or die "cannot keep errors: $!\n";
	exec @{ $workload->{program} }, $self->{directory}, $client, $launch, $host, map { $_->port } @nodes
	  or die "cannot run $workload->{program}[0]: $!\n";
}

1;
