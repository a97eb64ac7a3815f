# Measures each statement about capacity on a new server, and makes their table.
package Bench::Capacity;

use strict;
use warnings;

use Bench::Calls    qw(cycling renewing);
use Bench::Deadline qw(attempt_case);
use Bench::Format   qw(whole milliseconds megabytes ratio_with_spread);
use Bench::Load;
use Bench::Postgres;
use Bench::Tools qw(process_figure cpu_seconds now progress interleave);
use Carp         qw(croak);
use List::Util   qw(max pairkeys);
use POSIX        qw(ceil);
use Time::HiRes  qw(sleep);

my $MILLION = 1_000_000;
my $BATCH   = 1000;
my $CLIENTS = 4;

# 30 bytes, like the load driver's holders.
my $FILLER     = q{'filler-00000000000000000000000'};
my $TABLE_SIZE = q{SELECT pg_total_relation_size('lockfence.leases')};
my $WAL_SIZE   = q{SELECT pg_current_wal_insert_lsn() - '0/0'};

# A measurement returns lines of what and figure.
my @ROWS = (
	alive    => { measure => \&keep_alive, nodes => [ 1, 3 ] },
	million  => { measure => \&million },
	names    => { measure => \&names_used_once },
	expiry   => { measure => \&mass_expiry },
	snapshot => { measure => \&old_snapshot },

	# With these, nothing else in an idle server writes WAL.
	idle => {
		measure => \&idle,
		set     => [ 'autovacuum = off', 'wal_level = minimal', 'max_wal_senders = 0' ],
	},
);

sub row_names {
	return pairkeys @ROWS;
}

sub scaled {
	my ($count, $options) = @_;
	return $CLIENTS * $BATCH * ceil($count * $options->{scale} / $CLIENTS / $BATCH);
}

# Takes that many locks with new names, and returns how many it took a second.
sub fill {
	my ($postgres, $count, $ttl) = @_;
	return Bench::Load->once(
		0, $postgres->load_options,
		clients => $CLIENTS,
		batch   => $BATCH,
		count   => $count / $CLIENTS / $BATCH,
		names   => 'unique',
		repeat  => "SELECT lockfence.acquire_all(\$1, $FILLER, $ttl)",
	)->{rate};
}

sub keep_alive {
	my ($postgres, $options) = @_;
	my $count   = scaled($MILLION, $options);
	my $seconds = 8 * $options->{scale};
	my %calls   = renewing('lockfence_batch');

	delete $calls{release};
	my $single = Bench::Load->start($postgres->load_options, renewing('lockfence'));
	my $bulk   = Bench::Load->start(
		$postgres->load_options, %calls,
		clients => $CLIENTS,
		batch   => $BATCH,
		sets    => $count / $CLIENTS / $BATCH
	);

	# A lock's first renewal may move it to a page with room, and a vacuum follows that.
	my $renewed = 0;
	$renewed += $bulk->measure($seconds / 8)->{count} while $renewed < 3 * $count;

	my $wal = -$postgres->sql($WAL_SIZE);
	$_->begin($seconds) for $single, $bulk;
	my ($small, $large) = map { $_->result } $single, $bulk;
	$wal += $postgres->sql($WAL_SIZE);
	$_->stop for $single, $bulk;

	my $title = sprintf '%s live locks, all renewed, %s', whole($count),
	  $options->{nodes} == 1 ? '1 node' : "$options->{nodes} nodes";
	return (
		[
			$title,
			sprintf '%s a second, with %s bytes of WAL each',
			whole($large->{rate}), whole($wal / ($large->{count} + $small->{count}))
		],
		[
			'A single renewal meanwhile',
			sprintf 'p50 %s ms, p99 %s ms (a call of %s: %s and %s)',
			(map { milliseconds($_) } @{$small}{qw(p50 p99)}),
			whole($BATCH),
			(map { milliseconds($_) } @{$large}{qw(p50 p99)})
		],
	);
}

sub keeper_figure {
	my ($postgres, $database, $file, $field) = @_;
	my $pid = $postgres->keeper_pid($database) or croak 'no keeper is running';
	return process_figure($pid, $file, $field);
}

# The time of one client's cycles in the database "postgres" over that in "control".  They are not
# durable, as a flush would hide a slow lookup.
sub slowdown {
	my ($postgres, $options, $names) = @_;
	my %load = (cycling('lockfence_nondurable'), names => $names);
	my @drivers =
	  map { Bench::Load->start($postgres->load_options($_), %load) } qw(postgres control);
	my ($rates, $control) =
	  interleave($options->{rounds}, sub { shift->measure($options->{seconds})->{rate} }, @drivers);

	$_->stop for @drivers;
	return ratio_with_spread(map { $control->[$_] / $rates->[$_] } keys @{$rates});
}

# The server's buffers are empty after a restart, so whatever the keeper looks at, it must read.
sub first_cycle_after_restart {
	my ($postgres) = @_;
	my (%seconds, %bytes_read);

	$postgres->restart;
	for my $database (qw(control postgres)) {
		$seconds{$database} =
		  Bench::Load->once(0, $postgres->load_options($database), cycling('lockfence'), count => 1)
		  ->{worst};
		$bytes_read{$database} = keeper_figure($postgres, $database, 'io', 'rchar');
	}
	return sprintf '%s ms (%s ms with none), reading %s more',
	  milliseconds($seconds{postgres}), milliseconds($seconds{control}),
	  megabytes(max(0, $bytes_read{postgres} - $bytes_read{control}));
}

sub million {
	my ($postgres, $options) = @_;
	my $count = scaled($MILLION, $options);
	my $title = whole($count) . ' live locks';

	$postgres->add_database('control');
	fill($postgres, $count, q{'1 day'});
	return (
		[ "$title: table and indexes", whole($postgres->sql($TABLE_SIZE) / $count) . ' bytes each' ],
		[ "$title: time per call against none", slowdown($postgres, $options, 'unique') ],
		[
			"$title: the keeper's private memory",
			megabytes(1024 * keeper_figure($postgres, 'postgres', 'status', 'RssAnon'))
		],
		[ "$title: first cycle after a restart", first_cycle_after_restart($postgres) ],
	);
}

# The table holds each name until it is swept and vacuumed, and must then use its space again.
sub names_used_once {
	my ($postgres, $options) = @_;
	my $half = scaled(2 * $MILLION, $options);
	my @sizes;

	for (1 .. 2) {
		fill($postgres, $half, q{'1 second'});
		unshift @sizes, megabytes($postgres->sql($TABLE_SIZE));
	}
	return [ whole(2 * $half) . ' names used once: table and indexes', sprintf '%s (%s halfway)',
		@sizes ];
}

# Returns when the leases are about to end.  The time that the filling takes is guessed from a sample.
sub fill_to_end_together {
	my ($postgres, $count) = @_;
	my $seconds = 2 + 2 * $count / fill($postgres, scaled($count, { scale => 0.1 }), q{'1 second'});
	my $end     = $postgres->sql("SELECT now() + interval '$seconds seconds'");

	fill($postgres, $count, "'$end' - clock_timestamp()");
	$postgres->sql("SELECT pg_sleep_until('$end'::timestamptz - interval '0.5 s')");
	return;
}

sub mass_expiry {
	my ($postgres, $options) = @_;
	my $count   = scaled($MILLION, $options);
	my $renewer = Bench::Load->start($postgres->load_options, renewing('lockfence'));
	my $calm    = $renewer->measure(2)->{worst};
	my ($worst, $swept) = (0, 0);

	fill_to_end_together($postgres, $count);
	my $began = now() + 0.5;

	# The vacuum that follows a sweep is part of it.
	while (!$swept) {
		$renewer->begin(2);
		$swept = $postgres->sql(<<~"SQL");
			SELECT NOT EXISTS (SELECT FROM lockfence.leases WHERE holder = $FILLER)
				AND NOT EXISTS (SELECT FROM pg_stat_progress_vacuum)
			SQL
		$worst = max($worst, $renewer->result->{worst});
	}
	$renewer->stop;
	return [
		whole($count) . ' leases ending together: slowest renewal',
		sprintf '%s ms (%s ms before); swept in %.0f s',
		milliseconds($worst), milliseconds($calm), now() - 2 - $began
	];
}

# A snapshot holds back the row versions of its own database only, so another is the control.
sub old_snapshot {
	my ($postgres, $options) = @_;
	my $seconds = ceil(15 * $options->{scale});

	$postgres->add_database('control');
	$postgres->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	my $hot = Bench::Load->once($seconds, $postgres->load_options,
		cycling('lockfence_nondurable'), names => 'shared');
	my $slowdown = slowdown($postgres, $options, 'shared');
	$postgres->sql('COMMIT');
	return [
		sprintf('A lock after %s cycles under one snapshot: time per call against none',
			whole($hot->{count})),
		$slowdown
	];
}

sub idle {
	my ($postgres) = @_;
	my $seconds = 5;

	$postgres->sql(q{SELECT lockfence.acquire('idle', 'bench', '1 hour')});
	my $pid = $postgres->keeper_pid;

	# The keeper may still have its start to tidy up after.
	sleep 2;
	my ($wal, $cpu) = ($postgres->sql($WAL_SIZE), cpu_seconds($pid));
	sleep $seconds;
	return [
		"An idle keeper, for $seconds s",
		sprintf '%.1f ms of CPU, %s bytes of WAL',
		1000 * (cpu_seconds($pid) - $cpu),
		whole($postgres->sql($WAL_SIZE) - $wal)
	];
}

sub measure {
	my ($row, $options) = @_;
	my @settings = (@{ $row->{set} // [] }, @{ $options->{set} });
	my $postgres = Bench::Postgres->start(nodes => $options->{nodes}, set => \@settings);

	return [ $row->{measure}->($postgres, $options) ];
}

sub run {
	my ($report, $options) = @_;
	my %row = @ROWS;

	return if !$options->{sides}{lockfence};
	$report->add_table(qw(Capacity Case Measured));
	for my $name (grep { $options->{rows}{$_} } row_names()) {
		for my $nodes (grep { $options->{nodes}{$_} } @{ $row{$name}{nodes} // [1] }) {
			my $what  = "$name on $nodes";
			my $lines = attempt_case($what, $options, sub { measure($row{$name}, { %{$options}, nodes => $nodes }) })
			  // [ [ $what, 'failed' ] ];

			progress(join ': ', @{$_}) for @{$lines};
			$report->add_lines(@{$lines});
			$report->save;
		}
	}
	return;
}

1;
