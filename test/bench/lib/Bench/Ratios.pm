# Measures the sides of each row in turn, and makes a table of their ratios.
package Bench::Ratios;

use strict;
use warnings;

use Bench::Deadline qw(attempt);
use Bench::Etcd;
use Bench::Format qw(whole milliseconds ratio_with_spread);
use Bench::Load;
use Bench::Postgres;
use Bench::Redis;
use Bench::Tools qw(read_file progress quantile interleave $HOME);
use Bench::ZooKeeper;
use List::Util qw(first reduce uniq);
use POSIX      qw(ceil);

# For starting a server and filling its tables, in multiples of --patience.
my $START_PATIENCE = 3;

# A server that has failed to start so often in a row is not waited for again.
my $MOST_STARTS = 2;

sub start_postgres {
	my (%option) = @_;
	my $postgres = Bench::Postgres->start(%option);
	$postgres->add_database('lease');
	$postgres->sql(read_file("$HOME/peers.sql"), 'lease');
	return $postgres;
}

my %START = (
	postgres  => \&start_postgres,
	previous  => sub { Bench::Postgres->start(@_, bindir => Bench::Postgres::previous_release()) },
	etcd      => sub { Bench::Etcd->start(@_) },
	redis     => sub { Bench::Redis->start(@_) },
	zookeeper => sub { Bench::ZooKeeper->start(@_) },
);

sub server_of {
	my ($servers, $kind, $options) = @_;
	my $slot = $servers->{$kind} //= { starts => 0 };

	if (!$slot->{running}) {
		die "its server did not start\n" if $slot->{starts}++ >= $MOST_STARTS;
		$slot->{running} = $START{$kind}->(%{$options});
		$slot->{starts}  = 0;
	}
	return $slot->{running};
}

sub run_statements {
	my ($side, $key) = @_;
	return if !$side->{$key};
	$side->{running}->sql($_, $side->{database}) for @{ $side->{$key} };
	$side->{running}->settle;
	return;
}

# Gives the side its server and its load driver.
sub start_side {
	my ($side, $servers, $row, $options) = @_;
	my $server = $side->{running} = server_of($servers, $side->{server}, $options);

	$server->add_database($side->{database}) if $side->{database};
	run_statements($side, 'set_up');
	$side->{driver} =
	  Bench::Load->start($server->load_options($side->{database}), %{ $row->{load} }, %{ $side->{load} });
	return 1;
}

sub measure {
	my ($side, $seconds) = @_;

	run_statements($side, 'before_round');
	my $result = $side->{driver}->measure($seconds);
	$side->{running}->settle;
	return $result;
}

sub stop_side {
	my ($side) = @_;
	$side->{driver}->stop;
	return 1;
}

# Calls the function with the side and the arguments.  A side that fails takes no further steps.
sub step {
	my ($side, $seconds, $function, @arguments) = @_;
	my $result = !$side->{failed} && attempt($side->{what}, $seconds, sub { $function->($side, @arguments) });

	@{$side}{qw(failed driver)} = (1, undef) if !$result;
	return $result;
}

sub median {
	my ($side, $figure) = @_;
	return quantile(0.5, map { $_->{$figure} } @{ $side->{rounds} });
}

sub titles {
	my ($row) = @_;
	return uniq map { $_->{title} } @{ $row->{sides} };
}

# If one of the ways has failed, it is not known which is the fastest.
sub fastest {
	my ($title, @sides) = @_;
	my @ways = grep { $_->{title} eq $title } @sides;

	return (first { $_->{failed} } @ways) // reduce { median($a, 'rate') >= median($b, 'rate') ? $a : $b } @ways;
}

# The side's rate, its p99, and the first side's rate over its own.
sub cells {
	my ($row, $side, $first) = @_;
	return ('failed', q{}, q{}) if $side->{failed};

	my @rounds = @{ $side->{rounds} };
	return (
		whole(median($side, 'rate') * ($row->{operation_size} // 1)),
		milliseconds(median($side, 'p99')),
		$side == $first || $first->{failed}
		? q{}
		: ratio_with_spread(map { $first->{rounds}[$_]{rate} / $rounds[$_]{rate} } keys @rounds),
	);
}

# Returns the cells for each title.
sub run_row {
	my ($servers, $row, $options) = @_;
	my @sides    = map { +{ server => 'postgres', %{$_} } } @{ $row->{sides} };
	my $length   = $row->{length} // 1;
	my $seconds  = $options->{seconds} * $length;
	my $patience = $options->{patience};

	$_->{what} = join ', ', "$row->{name} on $options->{nodes}", $_->{title}, $_->{way} // () for @sides;
	step($_, $START_PATIENCE * $patience, \&start_side, $servers, $row, $options) for @sides;
	my @results = interleave(ceil($options->{rounds} / $length),
		sub { step(shift, $seconds + $patience, \&measure, $seconds) }, @sides);
	$sides[$_]{rounds} = $results[$_] for keys @sides;
	step($_, $patience, \&stop_side) for @sides;

	# The server may be to blame, or still hold the side's locks, so the next row gets a new one.
	delete $servers->{ $_->{server} }{running} for grep { $_->{failed} } @sides;

	my @shown = map { fastest($_, @sides) } titles($row);
	progress(sprintf '%-56s %9s/s  p99 %5s ms  %s', $_->{what}, cells($row, $_, $shown[0])) for @sides;
	return map { [ cells($row, $_, $shown[0]) ] } @shown;
}

sub chosen_rows {
	my ($options, @rows) = @_;
	for my $row (@rows) {
		$row->{sides} = [ grep { $options->{sides}{ $_->{name} } } @{ $row->{sides} } ];
	}
	return grep { $options->{rows}{ $_->{name} } && @{ $_->{sides} } } @rows;
}

sub run {
	my ($report, $title, $options, @all_rows) = @_;
	my @rows  = chosen_rows($options, @all_rows);
	my @sizes = sort grep { $options->{nodes}{$_} } keys %{ $options->{nodes} };
	my %lines;

	$report->add_table($title, qw(Work Side),
		map { (($_ == 1 ? '1 node' : "$_ nodes") . ': a second', 'p99 ms', 'Ratio') } @sizes);
	for my $nodes (@sizes) {
		my %servers;
		for my $row (@rows) {
			my @cells = run_row(\%servers, $row, { %{$options}, nodes => $nodes });
			my $lines = $lines{ $row->{name} } //= [ map { [ q{}, $_ ] } titles($row) ];

			$lines->[0][0] = $row->{title};
			push @{ $lines->[$_] }, @{ $cells[$_] } for keys @cells;
			$report->add_lines(@{$lines}) if $nodes == $sizes[0];
			$report->save;
		}
	}
	return;
}

1;
