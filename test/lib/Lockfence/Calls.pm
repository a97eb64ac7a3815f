package Lockfence::Calls;

# What the replication and recovery tests do again and again.

use strict;
use warnings;

use Exporter qw(import);
use Lockfence::Session;
use Lockfence::Cluster;
use Test::More;

our @EXPORT_OK = qw(
	acquire advance_as_documented all_fail_with await_locked await_unlocked
	new_timeline start_call terminate_keeper $IMPATIENT
);

# Connection options for a call that is expected to run out of time.
our $IMPATIENT = '-c lockfence.timeout=1500ms';

# Moves a server to its next timeline, as a failover would.
sub new_timeline {
	my ($node) = @_;
	$node->stop;
	$node->set_standby_mode;
	$node->start;
	$node->promote;
	return;
}

sub advance_as_documented {
	my ($node, $highest) = @_;
	$node->safe_psql(
		'postgres',
		Lockfence::Cluster::documented('Advancing tokens', 'sql'),
		extra_params => [ '-v', "highest=$highest" ]
	);
	return;
}

# Takes a lock for an hour, and returns the token.
sub acquire {
	my ($session, $name) = @_;
	return $session->run(q{SELECT lockfence.acquire($1, 'holder', '1 hour')}, $name);
}

# Sends a statement on a session of its own, and returns that session.
sub start_call {
	my ($node, $sql, %keywords) = @_;
	return Lockfence::Session->new($node, %keywords)->start($sql);
}

# Takes sessions by description. They run side by side, so that their timeouts
# do not add up.
sub all_fail_with {
	my ($sqlstate, %calls) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is($calls{$_}->finish, "ERROR $sqlstate", "$sqlstate: $_") for sort keys %calls;
	return;
}

# The view shows a grant once it is committed locally, confirmed or not.
# Returns its token.
sub await_locked {
	my ($session, $name) = @_;
	$session->await('SELECT count(*) = 1 FROM lockfence.locks WHERE name = $1', $name);
	return $session->run('SELECT token FROM lockfence.locks WHERE name = $1', $name);
}

sub await_unlocked {
	my ($session, $pattern) = @_;
	$session->await('SELECT count(*) = 0 FROM lockfence.locks WHERE name LIKE $1', $pattern);
	return;
}

# The next call starts a keeper that remembers nothing but the table.
sub terminate_keeper {
	my ($session) = @_;
	$session->run(
		q{SELECT pg_terminate_backend(pid, 180000) FROM pg_stat_activity
          WHERE backend_type = 'lockfence keeper' AND datname = current_database()}
	);
	return;
}

1;
