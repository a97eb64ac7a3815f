# What one run of a scenario has: a flavour of the library, a way to the servers, and a database.
package Lockfence::Scenarios::Seat;

use strict;
use warnings;

use Lockfence::Relay;
use Lockfence::Scenarios::Scope;
use Lockfence::Scenarios::Worker;
use Lockfence::Session;
use Lockfence::Wait qw(now wait_until);

# A place that nobody withdraws lapses after 10 s, and so does a grant that nobody claims.
my $BEFORE_A_LAPSE = 8;

# Takes flavour, nodes, user, and pooler: the directory of PgBouncer's sockets, if it is used.
sub new {
	my ($class, %fields) = @_;
	my $self = bless { %fields, clients => [], processes => [] }, $class;

	$self->replace_worker;
	return $self;
}

sub flavour   { my ($self) = @_; return $self->{flavour}; }
sub user      { my ($self) = @_; return $self->{user}; }
sub is_pooled { my ($self) = @_; return defined $self->{pooler}; }
sub database  { my ($self) = @_; return $self->flavour . ($self->is_pooled ? '_pooled' : '_direct'); }
sub workers   { my ($self) = @_; return ($self->{worker}, @{ $self->{processes} }); }

# Starting Python is slow, so one worker serves scenario after scenario.
sub replace_worker {
	my ($self) = @_;
	$self->{worker}->kill9 if $self->{worker};
	$self->{worker} = Lockfence::Scenarios::Worker->new($self->flavour);
	return;
}

# A worker for this scenario alone, to stop or to kill.
sub process {
	my ($self) = @_;
	push @{ $self->{processes} }, Lockfence::Scenarios::Worker->new($self->flavour);
	return $self->{processes}[-1];
}

sub _address {
	my ($self, @nodes) = @_;
	return (
		host   => join(q{,}, map { $self->{pooler} // $_->host } @nodes),
		port   => join(q{,}, map { $_->port } @nodes),
		dbname => $self->database,
		user   => $self->{user},
	);
}

sub _primary {
	my ($self) = @_;
	my $port = $self->sql('SHOW port');
	return grep { $_->port == $port } @{ $self->{nodes} };
}

# It lasts as long as the scenario.
sub relay {
	my ($self) = @_;
	my %address = $self->_address($self->_primary);

	push @{ $self->{relays} }, Lockfence::Relay->new("$address{host}/.s.PGSQL.$address{port}");
	return $self->{relays}[-1];
}

sub _through {
	my ($relay) = @_;
	return $relay ? (host => '127.0.0.1', port => $relay->port) : ();
}

# Options: worker, relay, address (libpq's keywords), and the command's own, holder and url.
sub client {
	my ($self, %option) = @_;
	my $client  = Lockfence::Scenarios::Scope->new(delete $option{worker} // $self->{worker});
	my %address = ($self->_address(@{ $self->{nodes} }), _through(delete $option{relay}), %{ $option{address} // {} });

	$client->must(connect => (%option, address => \%address));
	push @{ $self->{clients} }, $client;
	return $client;
}

# Gives a client's application a pool of two and one connection more, to the present primary.
sub open_application {
	my ($self, $client, $relay) = @_;
	my %address = ($self->_address($self->_primary), _through($relay), application_name => 'application');

	$client->must(open_application => (address => \%address));
	return $client;
}

sub application {
	my ($self, %option) = @_;
	return $self->open_application($self->client(%option));
}

sub close_clients {
	my ($self) = @_;
	$_->must('clean_up') for grep { !$_->worker->is_gone } @{ $self->{clients} };
	return;
}

sub clear_database {
	my ($self) = @_;
	$self->sql('SELECT lockfence.force_release(name) FROM lockfence.locks');
	$self->sql('DELETE FROM notes');
	return;
}

sub kill_processes {
	my ($self) = @_;
	$_->kill9 for grep { !$_->is_gone } @{ $self->{processes} };
	return;
}

# A superuser's session on the primary, past the pooler.
sub session {
	my ($self, %keywords) = @_;
	my @nodes = @{ $self->{nodes} };

	return Lockfence::Session->new(
		$nodes[0],
		host                 => join(q{,}, map { $_->host } @nodes),
		port                 => join(q{,}, map { $_->port } @nodes),
		dbname               => $self->database,
		target_session_attrs => 'primary',
		application_name     => 'test',
		%keywords
	);
}

sub _onlooker { my ($self) = @_; return $self->{onlooker} //= $self->session; }
sub hang_up   { my ($self) = @_; delete $self->{onlooker}; return; }

sub sql   { my ($self, @sql) = @_; return $self->_onlooker->run(@sql); }
sub await { my ($self, @sql) = @_; return $self->_onlooker->await(@sql); }

# A rival takes a lock as soon as it can, for longer than any test. Returns the token.
sub take {
	my ($self, $name) = @_;
	return $self->sql(q{SELECT lockfence.acquire($1, 'rival', '1 hour', '1 hour', request_id => gen_random_uuid()::text)}, $name);
}

sub force_release {
	my ($self, $name) = @_;
	return $self->sql('SELECT lockfence.force_release($1)', $name);
}

# One column of a lock's live grants.
sub granted {
	my ($self, $name, $column) = @_;
	return $self->sql('SELECT ' . ($column // 'token') . ' FROM lockfence.grants WHERE name = $1 ORDER BY token', $name);
}

sub await_waiters {
	my ($self, $name, $count) = @_;
	return $self->await('SELECT count(*) = $2 FROM lockfence.waiters WHERE name = $1', $name, $count // 1);
}

# Waits until the lease has been renewed, so many times.
sub await_renewals {
	my ($self, $name, $count, $meanwhile) = @_;

	for (1 .. $count) {
		my $end = $self->granted($name, 'expires_at');
		wait_until("$name is renewed or lost",
			sub { $meanwhile->() if $meanwhile; !$end || $self->granted($name, 'expires_at') ne $end });
	}
	return;
}

# Waits until a lease has run out, and returns when that was.
sub await_expiry {
	my ($self, $block) = @_;
	my $query = q{SELECT extract(epoch FROM ended_at) FROM lockfence.history WHERE token = $1 AND reason = 'expired'};
	return wait_until('the lease runs out', sub { $self->sql($query, $block->token) });
}

# The grants and places of all but the rival that are not given up before they could lapse.
sub leftovers {
	my ($self) = @_;
	my $deadline = now() + $BEFORE_A_LAPSE;
	my $found;

	wait_until(
		'nothing is left',
		sub {
			$found = $self->sql(
				q{SELECT 'a grant of ' || name FROM lockfence.grants WHERE holder <> 'rival'
				  UNION ALL SELECT 'a place for ' || name FROM lockfence.waiters WHERE holder <> 'rival'});
			return !$found || now() > $deadline;
		}
	);
	return $found;
}

sub notes {
	my ($self) = @_;
	return $self->sql(q{SELECT coalesce(string_agg(note, ' ' ORDER BY note), '') FROM notes});
}

# Ends the server's sessions with this application_name, and returns how many there were.
sub terminate {
	my ($self, $application) = @_;
	return $self->sql(
		q{SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
		  WHERE datname = current_database() AND application_name = $1}, $application
	);
}

1;
