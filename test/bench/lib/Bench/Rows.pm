# The work of each row of the ratio tables.
#
# A row has a name, a title and options for the load driver.  Its "length" makes its measurements so
# many times longer and fewer.  Its first side is compared with each of the others.  A side has:
#   name, title    for --sides, and for the table
#   way            for sides with one title, of which the table shows the fastest
#   load           options for the load driver, over those of the row
#   server         "postgres" unless it says otherwise
#   database       one of its own, if given
#   set_up         statements to run once, and before_round, before each measurement
package Bench::Rows;

use strict;
use warnings;

use Bench::Calls  qw(cycling renewing);
use Bench::Format qw(whole);
use Exporter      qw(import);
use POSIX         qw(ceil);

our @EXPORT_OK = qw(peer_rows gathered_rows feature_rows);

my $TABLE_ROWS    = 100_000;
my $KEPT_ATTEMPTS = 100_000;
my $CONNECTIONS   = 3;

my %PEER = (
	lockfence => { title => 'lockfence' },
	previous  => { title => 'lockfence 1.1.0', server => 'previous', calls => 'lockfence' },
	etcd      => { title => 'etcd',            server => 'etcd' },
	redis     => { title => 'Redis',           server => 'redis' },
	zookeeper => { title => 'ZooKeeper',       server => 'zookeeper' },
	advisory  => { title => 'advisory locks' },

	# Once the small lease table has been analysed, the planner would scan all its dead versions.
	sql => {
		title    => 'SQL',
		database => 'lease',
		set_up   => ['ALTER DATABASE lease SET enable_seqscan = off'],
	},
);

# $work is \&cycling or \&renewing; $variant ends the name of the calls.
sub peers {
	my ($work, $variant, @names) = @_;
	return map {
		+{ %{ $PEER{$_} }, name => $_, load => { $work->(($PEER{$_}{calls} // $_) . $variant) } }
	} @names;
}

sub in_way {
	my ($way, $side) = @_;
	return { %{$side}, way => $way };
}

sub lockfence_side {
	my ($title, $load, %side) = @_;
	return { name => 'lockfence', title => $title, load => $load, %side };
}

sub own_locks {
	my ($clients, @more_peers) = @_;
	return {
		name   => "own$clients",
		title  => $clients == 1 ? '1 client (cycles)' : "$clients clients, own locks (cycles)",
		load   => { clients => $clients },
		length => $clients > 64 ? 3 : 1,
		sides  => [ peers(\&cycling, q{}, qw(lockfence sql redis etcd zookeeper), @more_peers) ],
	};
}

# The side with its clients on three connections, so many of them at most in a round trip.
sub gathered {
	my ($side, $how, $most) = @_;
	return {
		%{$side},
		title => "$side->{title}, $how",
		load  => { %{ $side->{load} }, connections => $CONNECTIONS, gather => $most },
	};
}

# Which is faster, one flush for all or thirds that overlap, depends on the side and on the disk.
sub gathered_locks {
	my ($clients) = @_;
	my @sides = (peers(\&cycling, '_gathered', qw(lockfence sql)), peers(\&cycling, q{}, qw(redis etcd zookeeper)));
	my %most  = ('all at once' => $clients, 'in thirds' => ceil($clients / $CONNECTIONS));
	my @ways;

	for my $side (@sides) {
		my $how = $side->{name} =~ /redis|zookeeper/ ? 'pipelined' : 'gathered';
		push @ways, map { in_way($_, gathered($side, $how, $most{$_})) } sort keys %most;
	}
	return {
		name   => "gathered$clients",
		title  => "$clients clients, own locks, three connections (cycles)",
		load   => { clients => $clients },
		length => $clients > 64 ? 3 : 1,
		sides  => \@ways,
	};
}

sub gathered_rows {
	my ($together, $alone, $blocking) =
	  map { peers(\&cycling, $_, 'lockfence') } qw(_gathered_queued _queued _waiting);
	return (
		gathered_locks(64),
		gathered_locks(256),
		{
			name   => 'queued',
			title  => '16 clients, one lock (handoffs)',
			load   => { clients => 16, names => 'shared', handoffs => undef },
			length => 3,
			sides  => [
				gathered($together, 'queued on three connections', 16),
				{ %{$alone},    title => 'lockfence, queued on a connection each' },
				{ %{$blocking}, title => 'lockfence, blocking' },
			],
		},
	);
}

# etcd's renewal is not the others' equal, which its figure must not be read without.
sub keep_alive {
	my ($variant) = @_;
	my ($side)    = peers(\&renewing, $variant, 'etcd');
	return { %{$side}, title => 'etcd, one keep-alive: not synced, not replicated' };
}

# The attempts are full from the start, so that each new one has an old one trimmed.
sub completed_runs {
	my ($clients) = @_;
	my $name  = "run$clients";
	my @sides = map { +{ %{$_}, database => $name } } peers(\&cycling, '_run', qw(lockfence previous));
	my $fill  = <<~"SQL";
		INSERT INTO lockfence.ended_attempts (number, token, started_at, ended_at, name, run, holder, outcome)
		SELECT n, n, now(), now(), 'jobs.billing.shard' || md5(n::text), 'yesterday', 'filler', 'completed'
		FROM generate_series(1, $KEPT_ATTEMPTS) AS n
		SQL

	$sides[0]{set_up} = [ $fill, 'VACUUM ANALYZE lockfence.ended_attempts' ];
	return {
		name  => $name,
		title => ($clients == 1 ? '1 client' : "$clients clients") . ', `acquire_once` and `complete` (runs)',
		load  => { clients => $clients, names => 'unique' },
		sides => \@sides,
	};
}

sub peer_rows {
	return (
		own_locks(1,  'previous'),
		own_locks(16, 'previous'),
		own_locks(64, 'advisory'),
		own_locks(256),
		{
			name  => 'handoff',
			title => '16 clients, one lock (handoffs)',
			load  => { clients => 16, names => 'shared', handoffs => undef },
			sides => [
				peers(\&cycling, '_waiting', qw(lockfence sql redis etcd)),
				in_way('lock service', peers(\&cycling, '_service', 'etcd')),
				peers(\&cycling, '_waiting', qw(zookeeper previous)),
			],
		},
		{
			name  => 'renew',
			title => '16 clients (renewals)',
			load  => { clients => 16 },
			sides => [ peers(\&renewing, q{}, qw(lockfence sql redis previous)), keep_alive(q{}) ],
		},
		{
			name  => 'nondurable',
			title => '16 clients, `durable => false` (cycles)',
			load  => { clients => 16 },
			sides => [ peers(\&cycling, '_nondurable', 'lockfence'), peers(\&cycling, q{}, 'advisory') ],
		},
		{
			name  => 'renew_all',
			title => 'Renew 1,000 a call (locks)',
			load  => { batch => 1000 },
			sides => [
				peers(\&renewing, '_batch', qw(lockfence sql redis)),
				in_way('a join', peers(\&renewing, '_batch_join', 'sql')),
				keep_alive('_batch'),
			],
		},
		{
			name  => 'acquire_all',
			title => 'Acquire and release 1,000 a call (locks)',
			load  => { batch => 1000 },
			sides => [ peers(\&cycling, '_batch', qw(lockfence sql redis etcd)) ],
		},
		completed_runs(1),
		completed_runs(16),
	);
}

# Sixteen clients keep the keeper busy, so that no flush hides what a feature costs.
sub feature {
	my ($name, $title, @sides) = @_;
	return { name => $name, title => $title, load => { clients => 16 }, sides => \@sides };
}

sub shared_rows {
	my ($scale) = @_;
	my $sets = ceil(10_000 * $scale / 16);
	return (
		feature(
			'shared',
			'Shared locks (cycles)',
			lockfence_side('one shared lock', { cycling('lockfence_shared'), names => 'shared' }),
			lockfence_side('own exclusive locks', { cycling('lockfence') }),
		),
		feature(
			'holders',
			'Shared locks (renewals)',
			lockfence_side(
				whole(16 * $sets) . ' holders of a lock',
				{ renewing('lockfence_shared'), names => 'shared', sets => $sets }
			),
			lockfence_side('one holder', { renewing('lockfence_shared') }),
		),
	);
}

# The records lie all over the index, as do the names asked for.
sub runs_row {
	my ($scale) = @_;
	my $count   = ceil(1_000_000 * $scale);
	my %load    = (cycling('lockfence_once'), names => 'unique');
	my $fill    = <<~"SQL";
		INSERT INTO lockfence.completed_runs (token, completed_at, keep_until, owner, name, run, holder)
		SELECT n, now(), now() + '1 year', current_user::regrole, name, 'yesterday', 'filler'
		FROM generate_series(1, $count) AS n, concat('jobs.billing.shard', md5(n::text)) AS name
		ORDER BY name
		SQL
	return feature(
		'runs',
		'`acquire_once` (cycles)',
		lockfence_side(
			whole($count) . ' run records', \%load,
			database => 'runs',
			set_up   => [ $fill, 'VACUUM ANALYZE' ]
		),
		lockfence_side('none', \%load, database => 'no_runs'),
	);
}

sub history_row {
	my %load = cycling('lockfence');
	return feature(
		'history',
		'History (cycles)',
		lockfence_side('the default', \%load, database => 'history'),
		lockfence_side(
			'off', \%load,
			database => 'no_history',
			set_up   => ['ALTER DATABASE no_history SET lockfence.history_rows = 0']
		),
		lockfence_side(
			'`full_history`', \%load,
			database => 'full_history',
			set_up   => [q{SELECT lockfence.set_policy('', full_history => true)}]
		),
	);
}

# The prefixes have many lengths and begin as the names do.  The shortest matches every name.
sub policies_row {
	my %load = cycling('lockfence');
	my $fill = <<~'SQL';
		SELECT lockfence.set_policy(prefix, roles => ARRAY[current_user], max_ttl => '1 hour')
		FROM (SELECT 'jobs.' UNION SELECT 'jobs.billing.shard' || left(md5(n::text), 8 + n % 24)
			FROM generate_series(2, 1000) AS n) AS policy (prefix)
		SQL
	return feature(
		'policies',
		'Policies (cycles)',
		lockfence_side('1,000 policies', \%load, database => 'policies', set_up => [$fill]),
		lockfence_side('none',           \%load, database => 'no_policies'),
	);
}

sub insert_into {
	my ($table, $rows) = @_;
	return "INSERT INTO $table SELECT id, 0, 1 FROM generate_series(1, $rows) AS id";
}

# Statements that make a table anew, with that many rows and the protection that its name says.
sub create_table {
	my ($table, $rows) = @_;
	my %guard = (
		protected => "SELECT lockfence.protect('$table')",
		triggered => "CREATE TRIGGER fence BEFORE INSERT OR UPDATE ON $table"
		  . ' FOR EACH ROW EXECUTE FUNCTION check_token()',
	);
	return (
		"DROP TABLE IF EXISTS $table",
		"CREATE TABLE $table (id int PRIMARY KEY, amount bigint, fence_token bigint)"
		  . ' WITH (autovacuum_enabled = off)',
		insert_into($table, $rows),
		$guard{$table} // (),
		$rows ? "VACUUM ANALYZE $table" : (),
	);
}

# The multiplier, a prime, sends operations that run together to different pages.
sub write_side {
	my ($table, $rows) = @_;
	my $update = "UPDATE $table SET amount = amount + 1, fence_token = 1"
	  . " WHERE id = (\$1::bigint * 7919 % $rows + 1)::int";
	return (set_up => [ create_table($table, $rows) ], load => { repeat => $update });
}

sub insert_side {
	my ($table, $rows) = @_;
	return (
		set_up       => [ create_table($table, 0) ],
		before_round => [ create_table($table, 0) ],
		load         => { repeat => insert_into($table, $rows) },
	);
}

# Each round writes as a new holder would, with a higher token.
sub update_side {
	my ($table, $rows) = @_;
	return (
		set_up       => [ create_table($table, $rows) ],
		before_round => ["VACUUM $table"],
		load => { repeat => "UPDATE $table SET amount = amount + 1, fence_token = fence_token + 1" },
	);
}

sub fence_sides {
	my ($describe, $rows, $other) = @_;
	my %title = (protected => 'protected', triggered => 'PL/pgSQL trigger', plain => 'unprotected');
	return [
		map {
			+{
				name     => $_ eq 'protected' ? 'lockfence' : 'sql',
				title    => $title{$_},
				database => 'lease',
				$describe->($_, $rows)
			}
		} 'protected',
		$other
	];
}

sub large_statement {
	my ($name, $describe, $rows) = @_;
	return {
		name           => $name,
		title          => 'The fence, ' . whole($rows) . "-row \U$name\E (rows)",
		load           => { count => 1 },
		length         => 3,
		operation_size => $rows,
		sides          => fence_sides($describe, $rows, 'triggered'),
	};
}

sub feature_rows {
	my ($scale) = @_;
	my $rows = ceil($TABLE_ROWS * $scale);
	return (
		shared_rows($scale),
		runs_row($scale),
		history_row(),
		policies_row(),
		{
			name  => 'write',
			title => 'The fence, 8 clients writing a row each (commits)',
			load  => { clients => 8, names => 'serial' },
			sides => fence_sides(\&write_side, $rows, 'plain'),
		},
		large_statement('insert', \&insert_side, $rows),
		large_statement('update', \&update_side, $rows),
	);
}

1;
