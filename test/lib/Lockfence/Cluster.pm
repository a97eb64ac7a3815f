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

use Carp            qw(croak);
use File::Path      qw(remove_tree);
use List::Util      qw(reduce);
use Lockfence::Test qw(doc_blocks);
use PostgreSQL::Test::Cluster;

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

# Options: conf, more lines for every node's postgresql.conf; prefix, for the
# directories of a second cluster in one test.
sub new {
	my ($class, %options) = @_;
	my $prefix = $options{prefix} // q{};
	my @nodes  = map { PostgreSQL::Test::Cluster->new("$prefix$_") } qw(a b c);
	my $self   = bless { nodes => \@nodes, primary => $nodes[0], prefix => $prefix, backups => 0 },
		$class;

	$nodes[0]->init(allows_streaming => 1);
	$nodes[0]->append_conf(
		'postgresql.conf', join "\n",
		'shared_buffers = 16MB',
		'max_connections = 50',
		documented('Settings', 'ini'),
		$options{conf} // q{}
	);
	$self->start($nodes[0]);
	$self->rejoin(@nodes[ 1, 2 ]);
	$nodes[0]->safe_psql('postgres', documented('Settings', 'sql') =~ s/\bapp\b/postgres/gr
			=~ s/^CREATE EXTENSION lockfence/$ENV{LOCKFENCE_CREATE}/mr);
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
	$self->_await_streaming(grep { $self->_follows_primary($_) } @nodes);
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

# Stops the standbys' WAL receivers with SIGSTOP. The primary still lists them
# as streaming, and they get what it sent meanwhile when they are thawed.
sub freeze {
	my ($self, @standbys) = @_;
	$self->catch_up(@standbys);
	for my $standby (@standbys) {
		my $pid = $standby->safe_psql('postgres', 'SELECT pid FROM pg_stat_wal_receiver')
			or croak $standby->name . ' has no WAL receiver';
		kill 'STOP', $pid or croak "could not stop process $pid: $!";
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
	_await($_, 'SELECT count(*) = 0 FROM pg_stat_wal_receiver') for @standbys;
	return;
}

# Points running standbys at the present primary.
sub follow {
	my ($self, @standbys) = @_;
	for my $standby (@standbys) {
		$self->_set_upstream($standby, $self->primary);
		$standby->reload;
	}
	$self->_await_streaming(@standbys);
	return;
}

# Waits until the given standbys, or all that can, have replayed everything.
sub catch_up {
	my ($self, @standbys) = @_;
	if (!@standbys) {
		@standbys =
			grep { $self->_follows_primary($_) && !$frozen{ $_->port } } $self->_running_standbys;
	}
	my $lsn = $self->primary->lsn('flush');
	_await($_, "SELECT pg_last_wal_replay_lsn() >= '$lsn'") for @standbys;
	return;
}

# A sound promotion: cuts the standbys off, promotes the most advanced and has
# the other follow it. The old primary is left as it is, so it is a deposed
# primary if it still runs. Returns the new primary.
sub promote {
	my ($self) = @_;
	my @standbys = $self->_running_standbys or croak 'no standby is running';
	$self->cut_off(@standbys);

	my %received = map { $_->name => _received($_) } @standbys;
	my $best     = reduce { $received{ $b->name } > $received{ $a->name } ? $b : $a } @standbys;
	$self->promote_node($best);
	$self->follow(grep { $_ != $best } @standbys);
	return $best;
}

# Promotes this standby whether or not that is sound, and touches no other.
sub promote_node {
	my ($self, $standby) = @_;
	$self->thaw($standby);
	$standby->promote;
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
	my $backup = 'backup' . ++$self->{backups};
	$self->stop(@nodes);
	$self->primary->backup($backup, backup_options => ['--no-manifest']);
	for my $node (@nodes) {
		remove_tree($node->data_dir);
		$node->init_from_backup($self->primary, $backup);
		$node->set_standby_mode;
		$self->_set_upstream($node, $self->primary);
	}
	remove_tree($self->primary->backup_dir . "/$backup");
	$self->start(@nodes);
	return;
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
sub _await_streaming {
	my ($self, @standbys) = @_;
	return if !$self->{running}{ $self->primary->name };
	for my $name (map { $self->_application_name($_) } @standbys) {
		_await(
			$self->primary,
			"SELECT count(*) = 1 FROM pg_stat_replication
             WHERE application_name = '$name' AND state = 'streaming' AND flush_lsn IS NOT NULL"
		);
	}
	return;
}

# How much WAL a standby has, in bytes.
sub _received {
	my ($standby) = @_;
	return $standby->safe_psql('postgres',
		q{SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0'});
}

sub _await {
	my ($node, $query) = @_;
	$node->poll_query_until('postgres', $query) or croak 'timed out on ' . $node->name . ": $query";
	return;
}

1;
