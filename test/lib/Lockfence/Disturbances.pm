package Lockfence::Disturbances;

# What one user of a database can do that might delay another's renewal.
#
# Each function takes anything whose method "session" connects as a superuser, and a size. It
# prepares a database that it has to itself, and returns a function that makes the disturbance.
# That returns a hash: "errors" counts the disturber's failed statements by SQLSTATE, and "costs"
# lists what it has timed, each as a description and then seconds.

use strict;
use warnings FATAL => 'all';

use Exporter        qw(import);
use List::Util      qw(min);
use Lockfence::Wait qw(now wait_until);

our @EXPORT_OK = qw(
	table_queue waiting_sets full_disk crowded_locks long_policy analyzed_table deferred_releases
	names_sql start_set await_posted
);

my $SET_NAMES  = 5000;
my $MOST_NAMES = 10_000;
my $HOLDERS    = 10_000;
my $TURNS      = 500;

# An SQL array of that many names.
sub names_sql {
	my ($prefix, $count) = @_;
	return "ARRAY(SELECT '$prefix-' || generate_series(1, $count))";
}

sub _errors {
	my (@outcomes) = @_;
	my %count;

	$count{$_}++ for map { /\AERROR (\w+)/ } @outcomes;
	return \%count;
}

sub _seconds_for {
	my ($session, @statement) = @_;
	my $began = now();

	$session->run(@statement);
	return now() - $began;
}

sub _median {
	my (@values) = @_;
	return (sort { $a <=> $b } @values)[ @values / 2 ];
}

# That many VACUUM FULL queue behind a reader of the lock table. They give up after six seconds,
# which is longer than lockfence.timeout.
sub table_queue {
	my ($server, $commands) = @_;
	my ($reader, @sessions) = map { $server->session } 0 .. $commands;

	$_->run(q{SET lock_timeout = '6s'}) for @sessions;
	return sub {
		$reader->run('BEGIN; SELECT count(*) FROM lockfence.locks');
		$_->start('VACUUM FULL lockfence.leases') for @sessions;
		my $errors = _errors(map { $_->finish } @sessions);
		$reader->run('COMMIT');
		return { errors => $errors };
	};
}

# Has the session ask for an SQL array of names, and wait for them.
sub start_set {
	my ($session, $names) = @_;
	return $session->start("SELECT lockfence.acquire_all($names, 'set', '1 hour', '1 hour')");
}

# Returns when each session's call is in the mailbox, or has been answered.
sub await_posted {
	my ($onlooker, @sessions) = @_;
	my $asleep = q{SELECT count(*) = cardinality($1::int[]) FROM pg_stat_activity
	               WHERE pid = ANY ($1::int[]) AND wait_event_type = 'Extension'};

	return wait_until('the calls are posted',
		sub { $onlooker->run($asleep, [ map { $_->pid } grep { $_->busy } @sessions ]) eq 't' });
}

# That many sets come to wait, each for names of its own and for one that is held. Then their
# clients disconnect together.
sub waiting_sets {
	my ($server, $sets)     = @_;
	my ($holder, @sessions) = map { $server->session } 0 .. $sets;

	$_->run(q{SET lockfence.timeout = '1min'}) for $holder, @sessions;
	my $token = $holder->run(q{SELECT lockfence.acquire('gate', 'holder', '1 hour')});
	return sub {
		my @to_come = @sessions;

		# With hundreds of backends at work, the bystander would wait for a core and not for the keeper.
		while (my @group = splice @to_come, 0, 10) {
			start_set($_, names_sql('set-' . $_->pid, $SET_NAMES - 1) . q{ || '{gate}'}) for @group;
			await_posted($holder, @group);
		}

		# The keeper comes to this set after the others.
		$holder->run(sprintf q{SELECT lockfence.acquire_all(%s, 'holder')}, names_sql('last', $SET_NAMES));
		my $errors = _errors(map { $_->finish } grep { !$_->busy } @sessions);
		$_->quit for @sessions;
		$holder->await(q{SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = ANY ($1::int[])},
			[ map { $_->pid } @sessions ]);

		# A free lock is refused for as long as a set stands in its queue.
		$holder->run(q{SELECT lockfence.release('gate', $1)}, $token);
		$holder->await(q{SELECT lockfence.try_acquire('gate', 'holder') IS NOT NULL});
		return { errors => $errors };
	};
}

# The disk, a Lockfence::Disk, fills. Then that many calls each ask for a hundred new locks.
sub full_disk {
	my ($server, $calls, $disk) = @_;
	my $session = $server->session;

	return sub {
		$disk->fill;
		my $errors = _errors(
			map { $session->outcome(sprintf q{SELECT lockfence.acquire_all(%s, 'new', '1 hour')}, names_sql("new-$_", 100)) }
				1 .. $calls);
		$disk->make_room;
		return { errors => $errors };
	};
}

# Returns the first of the lock's consecutive tokens. The grants are copied as a restore would
# bring them, since each call would wait for a flush.
sub _share_among {
	my ($session, $name, $holders) = @_;
	my $token = $session->run(q{SELECT lockfence.acquire_shared($1, 'sharer', '1 hour')}, $name);

	$session->run('SELECT lockfence.advance_tokens($1)', $token + $holders);
	$session->run(<<~'SQL', $name, $holders);
		INSERT INTO lockfence.leases
		SELECT copy.* FROM lockfence.leases AS original, generate_series(original.token + 1, original.token + $2 - 1) AS n,
			jsonb_populate_record(original, jsonb_build_object('token', n, 'shared_token', n)) AS copy
		WHERE original.name = $1
		SQL
	return $token;
}

# That many locks have 10,000 shared holders each. They are renewed in turn, and then guarded, and
# so is a lock with one holder.
sub crowded_locks {
	my ($server, $locks) = @_;
	my $session = $server->session->keep_statements;
	my @tokens  = map { _share_among($session, "crowded-$_", $HOLDERS) } 0 .. $locks - 1;
	my $plain   = _share_among($session, 'plain', 1);

	return sub {
		my @costs;

		for my $call (qw(renew guard)) {
			my (@crowded, @alone);
			my $time = sub {
				$session->run('BEGIN');
				my $seconds = _seconds_for($session, "SELECT lockfence.$call(\$1, \$2)", @_);
				$session->run('COMMIT');
				return $seconds;
			};

			for my $turn (0 .. $TURNS - 1) {
				my $lock = $turn % $locks;
				push @crowded, $time->("crowded-$lock", $tokens[$lock] + $turn * $HOLDERS / $TURNS);
				push @alone,   $time->('plain',         $plain);
			}
			push @costs, [ "`$call`", _median(@crowded) ], [ 'with one holder', _median(@alone) ];
		}
		return { costs => \@costs };
	};
}

# A policy lists 1,000 roles. That many members of the last each take 10,000 names under it, at once.
sub long_policy {
	my ($server, $callers)  = @_;
	my ($admin,  @sessions) = map { $server->session } 0 .. $callers;
	my $roles = 1000;

	$admin->run(join q{;}, map { "CREATE ROLE listed_$_" } 1 .. $roles);
	$admin->run("CREATE ROLE caller IN ROLE listed_$roles; GRANT USAGE ON SCHEMA lockfence TO caller");
	$admin->run(q{SELECT lockfence.set_policy('ruled-', roles => $1)}, [ map { "listed_$_" } 1 .. $roles ]);
	$_->run('SET ROLE caller') for @sessions;
	return sub {
		start_set($_, names_sql('ruled-' . $_->pid, $MOST_NAMES)) for @sessions;
		return { errors => _errors(map { $_->finish } @sessions) };
	};
}

# The table has that many locks, of which a thousand have often been renewed under an old snapshot.
# It is analysed, and they are renewed again.
sub analyzed_table {
	my ($server,  $locks)  = @_;
	my ($session, $reader) = map { $server->session } 1 .. 2;
	my $take = sub {
		return $session->run(sprintf q{SELECT lockfence.acquire_all(%s, 'filler', '1 hour')}, names_sql(@_));
	};

	for (my $left = $locks; $left > 0; $left -= $MOST_NAMES) {
		$take->("filler-$left", min($left, $MOST_NAMES));
	}
	my $renew = sprintf 'SELECT count(*) FROM lockfence.renew_all(%s, ARRAY[%d])', names_sql('busy', 1000),
		$take->('busy', 1000);
	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$session->run($renew) for 1 .. 200;

	return sub {
		my (@before, @after);

		for (1 .. 3) {
			push @before, _seconds_for($session, $renew);
			$session->run('ANALYZE lockfence.leases');
			push @after, _seconds_for($session, $renew);
		}
		$reader->run('COMMIT');
		return { costs => [ [ '`renew_all` before', _median(@before) ], [ 'after', _median(@after) ] ] };
	};
}

# One transaction writes, and then takes and releases a shared lock that many times, each time with
# a new request_id.
sub deferred_releases {
	my ($server, $cycles) = @_;
	my $session = $server->session;

	$session->run('CREATE TABLE written (n int)');
	return sub {
		my $began   = now();
		my $outcome = $session->outcome(<<~"SQL");
			INSERT INTO written VALUES (1);
			SELECT count(lockfence.release('cycled',
				lockfence.acquire_shared('cycled', 'cycler', '1 hour', request_id => n::text)))
			FROM generate_series(1, $cycles) AS n
			SQL
		my $seconds = now() - $began;

		$session->await(q{SELECT count(*) = 0 FROM lockfence.grants WHERE name = 'cycled'});
		return { errors => _errors($outcome), costs => [ [ 'the transaction', $seconds ] ] };
	};
}

1;
