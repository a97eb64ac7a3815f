package PatroniCluster;

# Three PostgreSQL nodes under Patroni, and their etcd, on loopback.  Its host and port list all
# three, so Lockfence::Session takes it for a node.

use strict;
use warnings;

use File::Basename qw(basename);
use File::Temp     qw(tempdir);
use HTTP::Tiny;
use IPC::Run;
use JSON::PP        qw(decode_json);
use Lockfence::Test qw(free_port wait_until);
use Lockfence::Cluster;
use Lockfence::Processes qw(children_of kill_with_children stop_process);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);

my @NAMES = qw(a b c);

# Takes Patroni's timers, where they are not to be its defaults.
sub new {
	my ($class, %timers) = @_;
	my $self = bless { directory => tempdir(CLEANUP => 1), etcd_port => free_port(), timers => \%timers }, $class;

	$self->{$_} = { port => free_port(), api_port => free_port() } for @NAMES;
	$self->_start_etcd;
	for my $name (@NAMES) {
		append_to_file("$self->{directory}/$name.yml", $self->_configuration($name));
		$self->start($name);
	}
	return $self;
}

sub host {
	return join q{,}, ('127.0.0.1') x @NAMES;
}

sub port {
	my ($self) = @_;
	return join q{,}, map { $self->{$_}{port} } @NAMES;
}

sub conninfo {
	my ($self) = @_;
	return sprintf 'host=%s port=%s dbname=postgres target_session_attrs=primary connect_timeout=2',
		$self->host, $self->port;
}

sub start {
	my ($self, $name) = @_;
	$self->{$name}{process} = _spawn("patroni_$name", 'patroni', "$self->{directory}/$name.yml");
	return;
}

# Waits for a leader and two standbys, one of them synchronous.  Returns the name of the node
# with the role, which is the leader unless given.
sub await_whole {
	my ($self, $wanted) = @_;
	return wait_until(
		'Patroni has three nodes in place',
		sub {
			my %role = map { $_->{role} => $_->{name} }
				grep { $_->{state} =~ /^(?:running|streaming)$/ } $self->_members;
			return $role{sync_standby} && $role{replica} && $role{leader} && $role{ $wanted // 'leader' };
		},
		180
	);
}

# Kills a node's Patroni and every process of its server, as a power cut would.
sub kill9 {
	my ($self, $name) = @_;
	my $postmaster = $self->_postmaster($name);
	my $patroni = delete $self->{$name}{process};

	$patroni->signal('KILL');
	kill_with_children($postmaster);
	$patroni->finish;
	return;
}

# Stops the same processes, as a suspended machine would be.  Returns a function that undoes it.
sub freeze {
	my ($self, $name) = @_;
	my @parents = ($self->{$name}{process}{KIDS}[0]{PID}, $self->_postmaster($name));

	stop_process($_) for @parents;
	my @children = children_of($parents[1]);
	kill 'STOP', @children;
	return sub { kill 'CONT', @children, @parents };
}

sub _postmaster {
	my ($self, $name) = @_;
	return (slurp_file("$self->{directory}/$name/postmaster.pid") =~ /\A(\d+)/)[0];
}

sub stop {
	my ($self) = @_;
	my @running = grep { defined } map { delete $self->{$_}{process} } @NAMES;

	$_->signal('TERM') for @running;
	$_->finish for @running;
	$self->{etcd}->kill_kill;
	return;
}

sub _members {
	my ($self) = @_;
	for my $name (grep { $self->{$_}{process} } @NAMES) {
		my $answer = _get("http://127.0.0.1:$self->{$name}{api_port}/cluster");
		return @{ decode_json($answer)->{members} } if $answer;
	}
	return;
}

sub _get {
	my ($url) = @_;
	my $response = HTTP::Tiny->new(timeout => 5, no_proxy => ['127.0.0.1'])->get($url);
	return $response->{success} && $response->{content};
}

sub _spawn {
	my ($log, @command) = @_;
	my $path = "$PostgreSQL::Test::Utils::log_path/" . basename($0, '.pl') . "_$log.log";
	return IPC::Run::start(\@command, \undef, '>>', $path, '2>&1');
}

sub _start_etcd {
	my ($self)  = @_;
	my $clients = "http://127.0.0.1:$self->{etcd_port}";
	my $peers   = 'http://127.0.0.1:' . free_port();

	$self->{etcd} = _spawn(
		'etcd', 'etcd',
		'--data-dir'                    => "$self->{directory}/etcd",
		'--listen-client-urls'          => $clients,
		'--advertise-client-urls'       => $clients,
		'--listen-peer-urls'            => $peers,
		'--initial-advertise-peer-urls' => $peers,
		'--initial-cluster'             => "default=$peers",
	);
	wait_until('etcd answers', sub { _get("$clients/health") });
	return;
}

# The manual's settings, and the test's timers.
sub _configuration {
	my ($self, $name)     = @_;
	my ($port, $api_port) = @{ $self->{$name} }{qw(port api_port)};
	my $documented = Lockfence::Cluster::documented('Patroni', 'yaml') =~ s/^/    /gmr;
	my $superuser  = getpwuid $<;
	my $timers     = join q{}, map { "    $_: $self->{timers}{$_}\n" } keys %{ $self->{timers} };

	return <<"YAML";
scope: lockfence
name: $name
etcd3: {host: '127.0.0.1:$self->{etcd_port}'}
restapi: {listen: '127.0.0.1:$api_port', connect_address: '127.0.0.1:$api_port'}
watchdog: {mode: 'off'}
bootstrap:
  initdb: [no-sync, {auth: trust}]
  dcs:
$timers$documented
postgresql:
  listen: 127.0.0.1:$port
  connect_address: 127.0.0.1:$port
  data_dir: $self->{directory}/$name
  pgpass: $self->{directory}/$name.pgpass
  basebackup: [no-sync, {checkpoint: fast}]
  parameters: {unix_socket_directories: '', shared_buffers: 16MB}
  authentication:
    superuser: {username: $superuser}
    replication: {username: replicator, password: throwaway}
YAML
}

1;
