package Lockfence::Cluster;

# A primary and two streaming standbys, named a, b and c and set up as
# docs/deployment.md says, with the extension in database "postgres".
#
#   my $cluster = Lockfence::Cluster->new(conf => "lockfence.timeout = '60s'");
#   $cluster->primary->safe_psql('postgres', ...);
#   $cluster->freeze($cluster->standbys);    # connected, but confirming nothing
#   $cluster->thaw;
#   my $old = $cluster->primary;
#   $cluster->failover;                   # crashes it and promotes soundly
#   $cluster->rejoin($old);               # three nodes again
#
# The nodes are PostgreSQL::Test::Cluster objects. Stop and start them through
# this module, which keeps track of the ones that run.

use strict;
use warnings;

use Carp                 qw(croak);
use Exporter             qw(import);
use File::Path           qw(remove_tree);
use IO::Socket::UNIX;
use IPC::Run             ();
use IPC::SysV            qw(IPC_RMID);
use List::Util           qw(reduce);
use Lockfence::Processes qw(kill_with_children stop_process);
use Lockfence::Session;
use Lockfence::Test qw(doc_blocks init_node wait_until);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file);

our @EXPORT_OK = qw(ask insist);

my $ANSWER_SECONDS = 10;

# The startup process has replayed all that there is, and can get no more.
my $IS_CUT_OFF = q{
	SELECT current_setting('primary_conninfo') = '' AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver)
		AND wait_event IN ('RecoveryRetrieveRetryInterval', 'RecoveryPause', 'RecoveryApplyDelay')
	FROM pg_stat_activity WHERE backend_type = 'startup'};

# The stopped WAL receivers' pids, by the port of their node.
my %frozen;

# Runs before the nodes are shut down, which a stopped process would delay.
END { kill 'CONT', values %frozen; }

# The first code block in $language under a heading of docs/deployment.md.
sub documented {
	my ($heading, $language) = @_;
	my ($block) = doc_blocks('docs/deployment.md', $language, $heading);
	return $block;
}

# A statement's outcome on a new connection; undef if it fails, or if the node is down or silent.
sub ask {
	my ($node, @statement) = @_;
	my $session = eval { Lockfence::Session->new($node, connect_timeout => $ANSWER_SECONDS) };
	my $outcome = $session && $session->start(@statement)->is_answered_within($ANSWER_SECONDS)
		? $session->finish
		: undef;
	return $session && $session->error ? undef : $outcome;
}

# Repeats a statement until it succeeds, and returns its rows.
sub insist {
	my ($node, @statement) = @_;
	my $rows;
	wait_until($node->name . " runs @statement", sub { defined($rows = ask($node, @statement)) });
	return $rows;
}

# Options: conf, more lines for every node's postgresql.conf; prefix, for the
# directories of a second cluster in one test; setup, SQL to run in place of the
# manual's; node_class, a subclass of PostgreSQL::Test::Cluster; and install_path.
sub new {
	my ($class, %options) = @_;
	my $prefix     = $options{prefix}     // q{};
	my $node_class = $options{node_class} // 'PostgreSQL::Test::Cluster';
	my @nodes      = map { $node_class->new("$prefix$_", %options{install_path}) } qw(a b c);
	my $self       = bless { nodes => \@nodes, primary => $nodes[0], prefix => $prefix }, $class;

	init_node($nodes[0]);
	$nodes[0]->append_conf(
		'postgresql.conf', join "\n",
		'shared_buffers = 16MB',
		'max_connections = 50',
		documented('Settings', 'ini'),
		$options{conf} // q{}
	);
	$self->start($nodes[0]);
	$nodes[0]->safe_psql('postgres',
		"SET synchronous_commit = local;\n"
			. ($options{setup} // documented('Settings', 'sql') =~ s/\bapp\b/postgres/gr));
	$self->rejoin(@nodes[ 1, 2 ]);
	$self->catch_up;
	return $self;
}

sub nodes {
	my ($self) = @_;
	return @{ $self->{nodes} };
}

sub primary {
	my ($self) = @_;
	return $self->{primary};
}

# Every node that is set up as a standby, running or not.
sub standbys {
	my ($self) = @_;
	return grep { -e $_->data_dir . '/standby.signal' } $self->nodes;
}

# Names all three nodes, and reaches whichever is the primary.
sub connstr {
	my ($self, $database) = @_;
	return sprintf 'host=%s port=%s dbname=%s target_session_attrs=primary',
		join(q{,}, map { $_->host } $self->nodes),
		join(q{,}, map { $_->port } $self->nodes),
		$database // 'postgres';
}

# Starts nodes; returns once the standbys among them can confirm commits.
sub start {
	my ($self, @nodes) = @_;
	for my $node (@nodes) {
		$node->start;
		$self->{running}{ $node->name } = 1;
	}
	$self->await_streaming(grep { $self->_follows_primary($_) } @nodes);
	return;
}

# Stops nodes as a crash would: no checkpoint, no waiting for standbys.
sub stop {
	my ($self, @nodes) = @_;
	for my $node (@nodes) {
		$self->thaw($node);
		$node->stop('immediate');
		delete $self->{running}{ $node->name };
	}
	return;
}

# Sends SIGKILL to every process of the nodes at once.
sub kill_nodes {
	my ($self, @nodes) = @_;
	my @running = grep { delete $self->{running}{ $_->name } } @nodes;
	my %pid_file = map { $_->name => [ split /\n/, eval { slurp_file(_pid_file_of($_)) } // q{} ] } @running;

	kill_with_children(map { $_->[0] // () } values %pid_file);
	for my $node (@running) {
		delete $frozen{ $node->port };
		$node->kill9;

		# A dead postmaster that nobody has reaped would pass for a live one.
		unlink _pid_file_of($node), _socket_of($node) . '.lock';
		my ($shared_memory_id) = ($pid_file{ $node->name }[6] // q{}) =~ /(\d+)\s*\z/;
		shmctl $shared_memory_id, IPC_RMID, 0 if defined $shared_memory_id;
	}
	return;
}

# Stops the standbys' WAL receivers with SIGSTOP. The primary still lists them
# as streaming, and they get what it sent meanwhile when they are thawed.
sub freeze {
	my ($self, @standbys) = @_;
	$self->catch_up(@standbys);
	for my $standby (@standbys) {
		my $pid = insist($standby, 'SELECT pid FROM pg_stat_wal_receiver')
			or croak $standby->name . ' has no WAL receiver';
		stop_process($pid);
		$frozen{ $standby->port } = $pid;
	}
	return;
}

# Undoes freeze for the given nodes, or for all.
sub thaw {
	my ($self, @nodes) = @_;
	kill 'CONT', grep { defined } map { delete $frozen{ $_->port } } @nodes ? @nodes : $self->nodes;
	return;
}

# Disconnects standbys from their primary until they are told to follow.
sub cut_off {
	my ($self, @standbys) = @_;
	for my $standby (@standbys) {
		$self->_set_upstream($standby, undef);
		$standby->reload;
		$self->thaw($standby);
	}
	_await($_, $IS_CUT_OFF) for @standbys;
	return;
}

# Points running standbys at the present primary.
sub follow {
	my ($self, @standbys) = @_;
	for my $standby (@standbys) {
		$self->_set_upstream($standby, $self->primary);
		$standby->reload;
	}
	$self->await_streaming(@standbys);
	return;
}

# Waits until the given standbys, or all that can, have replayed everything.
sub catch_up {
	my ($self, @standbys) = @_;
	if (!@standbys) {
		@standbys =
			grep { $self->_follows_primary($_) && !$frozen{ $_->port } } $self->_running_standbys;
	}
	my $lsn = insist($self->primary, 'SELECT pg_current_wal_flush_lsn()');
	_await($_, "SELECT pg_last_wal_replay_lsn() >= '$lsn'") for @standbys;
	return;
}

# A sound promotion: cuts the standbys off, promotes the most advanced and has
# the other follow it. The old primary is left as it is, so it is a deposed
# primary if it still runs. Returns the new primary.
sub promote {
	my ($self) = @_;
	my $best = $self->promote_node($self->most_advanced_standby);
	$self->follow($self->_running_standbys);
	return $best;
}

# Cuts the running standbys off, and returns the one that has the most WAL.
sub most_advanced_standby {
	my ($self) = @_;
	my @standbys = $self->_running_standbys or croak 'no standby is running';
	$self->cut_off(@standbys);

	my %received = map { $_->name => _received($_) } @standbys;
	return reduce { $received{ $b->name } > $received{ $a->name } ? $b : $a } @standbys;
}

# Promotes this standby whether or not that is sound, and touches no other.
sub promote_node {
	my ($self, $standby) = @_;
	$self->thaw($standby);
	insist($standby, 'SELECT pg_promote(wait => false) WHERE pg_is_in_recovery()');
	_await($standby, 'SELECT NOT pg_is_in_recovery()');
	$self->{primary} = $standby;
	return $standby;
}

# Crashes the primary and promotes soundly. Returns the new primary.
sub failover {
	my ($self) = @_;
	$self->stop($self->primary);
	return $self->promote;
}

# Makes nodes standbys of the present primary, from a new base backup.
sub rejoin {
	my ($self, @nodes) = @_;
	my $primary = $self->primary;
	$self->stop(@nodes);
	for my $node (@nodes) {
		remove_tree($node->data_dir);
		my @copy = (qw(pg_basebackup --no-sync --no-manifest --checkpoint=fast),
			'--dbname=' . $primary->connstr, '--pgdata=' . $node->data_dir);
		my $error;
		IPC::Run::run(\@copy, '2>', \$error) or croak "the base backup failed: $error";
		mkdir for $node->backup_dir, $node->archive_dir;
		$node->append_conf('postgresql.conf', 'port = ' . $node->port);
		$self->demote($node);
	}
	$self->start(@nodes);
	return;
}

# Sets a stopped node up to follow the present primary, with its data as it is.
sub demote {
	my ($self, $node) = @_;
	$node->set_standby_mode;
	return $self->_set_upstream($node, $self->primary);
}

sub _running_standbys {
	my ($self) = @_;
	return grep { $self->{running}{ $_->name } } $self->standbys;
}

sub _application_name {
	my ($self, $node) = @_;
	return substr $node->name, length $self->{prefix};
}

sub _set_upstream {
	my ($self, $standby, $upstream) = @_;
	my $conninfo =
		  $upstream
		? $upstream->connstr . ' application_name=' . $self->_application_name($standby)
		: q{};
	$standby->append_conf('postgresql.conf', "primary_conninfo = '$conninfo'");
	$self->{upstream}{ $standby->name } = $upstream;
	return;
}

sub _follows_primary {
	my ($self, $node) = @_;
	my $upstream = $self->{upstream}{ $node->name };
	return $upstream && $upstream == $self->primary && $node != $self->primary;
}

# A standby counts only once it has reported a flush position.
sub await_streaming {
	my ($self, @standbys) = @_;
	return if !$self->{running}{ $self->primary->name };
	for my $standby (@standbys) {
		my @query = (
			q{SELECT true FROM pg_stat_replication
			  WHERE application_name = $1 AND state = 'streaming' AND flush_lsn IS NOT NULL},
			$self->_application_name($standby)
		);
		wait_until($standby->name . ' streams', sub { ask($self->primary, @query) || _nudge($standby) });
	}
	return;
}

# When WAL receivers fail in quick succession, the postmaster can sleep through
# the request for the next one until something else wakes it.
sub _nudge {
	my ($standby) = @_;
	IO::Socket::UNIX->new(Peer => _socket_of($standby));
	return;
}

sub _pid_file_of {
	my ($node) = @_;
	return $node->data_dir . '/postmaster.pid';
}

sub _socket_of {
	my ($node) = @_;
	return $node->host . '/.s.PGSQL.' . $node->port;
}

# How much WAL a standby has, in bytes.
sub _received {
	my ($standby) = @_;
	return insist($standby,
		q{SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0'});
}

sub _await {
	my ($node, $query) = @_;
	wait_until($node->name . " says $query", sub { (ask($node, $query) // q{}) eq 't' });
	return;
}

1;
