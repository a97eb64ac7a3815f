# Three nodes, one standby of which must confirm each commit, and the manager
# that fails them over. The link "primary" tells clients where to connect.
package Chaos::Cluster;

use strict;
use warnings FATAL => 'all';

use Chaos::Node;
use Chaos::System qw(now wait_until read_file point_link run_program);

# A standby that does not stream after this long is copied afresh.
my $REJOIN_SECONDS = 10;

sub new
{
	my ($class, %options) = @_;
	return bless { %options, nodes => [], probes => 0 }, $class;
}

sub start
{
	my ($self) = @_;
	my ($directory, $sources) = @{$self}{qw(directory sources)};
	my $clock_library = "$directory/shifted_clock.so";
	run_program("$directory/setup.log", qw(cc -D_GNU_SOURCE -O2 -shared -fPIC -o),
		$clock_library, "$sources/shifted_clock.c", '-ldl');
	for my $name (qw(a b c))
	{
		push @{ $self->{nodes} },
		  Chaos::Node->new(
			name => $name,
			directory => $directory,
			clock_library => $clock_library,
			small_disk => $self->{small_disks});
	}

	my $primary = $self->{primary} = $self->{nodes}[0];
	$primary->initialize;
	wait_until('the first node is up', sub { $primary->query('SELECT true') });
	$self->_create_schema;
	$_->become_copy_of($primary) for $self->standbys;
	$self->announce;
	return $self->settle;
}

sub stop
{
	my ($self) = @_;
	$_->stop for splice @{ $self->{nodes} };
	unlink map { "$self->{directory}/$_" } qw(primary shifted_clock.so);
	return;
}

sub primary { my ($self) = @_; return $self->{primary} }

sub standbys
{
	my ($self) = @_;
	return grep { $_ != $self->{primary} } @{ $self->{nodes} };
}

sub announce
{
	my ($self) = @_;
	point_link("$self->{directory}/primary", $self->{primary}->name);
	return;
}

# Promotes the standby with the most WAL. With both cut off beforehand, that is
# a sound failover: it has every confirmed commit, and no more can be confirmed.
sub promote
{
	my ($self) = @_;
	my %position = map { $_->name => _wal_position($_) } $self->standbys;
	my ($successor, $follower) =
	  sort { $position{ $b->name } <=> $position{ $a->name } } $self->standbys;
	$successor->query('SELECT pg_promote(false)');
	wait_until('the standby is promoted',
		sub { $successor->query('SELECT NOT pg_is_in_recovery()') });
	$self->{primary} = $successor;
	$follower->follow($successor);
	$self->_await_streaming($follower);
	$self->announce;
	return;
}

# Returns once the primary has granted a lock.
sub await_service
{
	my ($self) = @_;
	my $probe = q{SELECT lockfence.try_acquire($1, 'probe', '30s', '0s', NULL, false, true)};
	wait_until('the primary grants locks',
		sub { $self->{primary}->query($probe, 'probe-' . ++$self->{probes}) });
	return;
}

# Returns once all three nodes are in service.
sub settle
{
	my ($self) = @_;
	wait_until('the primary is up', sub { $self->{primary}->query('SELECT true') });
	$self->_await_streaming($_) for $self->standbys;
	return $self->await_service;
}

# The log lines that tell of a crash which no fault asked for.
sub unprovoked_crashes
{
	my ($self) = @_;
	return grep { /TRAP:|PANIC:|Sanitizer|runtime error:|terminated by signal (?![69]:)/ }
	  grep { !/No space left on device/ }
	  map { split /\n/, read_file($_) } glob "'$self->{directory}'/[abc].log";
}

sub _create_schema
{
	my ($self) = @_;

	# Without the templates, a copy of the cluster is a third of the size.
	run_program(
		"$self->{directory}/setup.log",
		qw(psql -X --set=ON_ERROR_STOP=1 --username=chaos --port=5432 --dbname=postgres),
		'--host=' . $self->{primary}->home,
		'--command=SET synchronous_commit = local',
		'--command=UPDATE pg_database SET datistemplate = false',
		map({ "--command=DROP DATABASE $_" } qw(template0 template1)),
		map { "--file=$self->{sources}/$_.sql" } $self->{system}, 'tables');
	return;
}

sub _wal_position
{
	my ($standby) = @_;
	my $sql = q{SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0'};
	return wait_until('a standby tells its position', sub { $standby->query($sql) });
}

sub _await_streaming
{
	my ($self, $standby) = @_;
	my $sql = q{SELECT true FROM pg_stat_replication
		WHERE application_name = $1 AND state = 'streaming' AND flush_lsn IS NOT NULL};
	my $deadline = now() + $REJOIN_SECONDS;
	return wait_until(
		'a standby streams',
		sub {
			return 1 if $self->{primary}->query($sql, $standby->name);
			$standby->nudge;
			return 0 if now() < $deadline;
			$standby->become_copy_of($self->{primary});
			$deadline = now() + 3 * $REJOIN_SECONDS;
			return 0;
		});
}

1;
