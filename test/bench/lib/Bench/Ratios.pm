# Measures the sides of each row in turn, and makes a table of their ratios.
package Bench::Ratios;

use strict;
use warnings;

use Bench::Format qw(whole milliseconds ratio_with_spread table);
use Bench::Load;
use Bench::Postgres;
use Bench::Redis;
use Bench::Tools qw(read_file progress quantile interleave);
use Bench::ZooKeeper;
use FindBin qw($RealBin);
use POSIX   qw(ceil);

sub start_postgres {
	my (%option) = @_;
	my $postgres = Bench::Postgres->start(%option);
	$postgres->add_database('lease');
	$postgres->sql(read_file("$RealBin/peers.sql"), 'lease');
	return $postgres;
}

my %START = (
	postgres  => \&start_postgres,
	previous  => sub { Bench::Postgres->start(@_, bindir => Bench::Postgres::previous_release()) },
	redis     => sub { Bench::Redis->start(@_) },
	zookeeper => sub { Bench::ZooKeeper->start(@_) },
);

sub run_statements {
	my ($side, $key) = @_;
	$side->{running}->sql($_, $side->{database}) for @{ $side->{$key} // [] };
	return;
}

# Returns the side with its server and its load driver.
sub start_side {
	my ($servers, $row, $side, $options) = @_;
	my $kind    = $side->{server} // 'postgres';
	my $server  = $servers->{$kind} //= $START{$kind}->(%{$options});
	my %started = (%{$side}, running => $server);

	$server->add_database($side->{database}) if $side->{database};
	run_statements(\%started, 'set_up');
	$started{driver} = Bench::Load->start($server->load_options($side->{database}),
		%{ $row->{load} }, %{ $side->{load} });
	return \%started;
}

sub measure {
	my ($servers, $side, $seconds) = @_;

	run_statements($side, 'before_round');
	$_->await_standbys for map { $servers->{$_} // () } qw(postgres previous);
	return $side->{driver}->measure($seconds);
}

# For each side, its rate, its p99, and the first side's rate over its own.
sub run_row {
	my ($servers, $row, $options) = @_;
	my @sides   = map { start_side($servers, $row, $_, $options) } @{ $row->{sides} };
	my $length  = $row->{length} // 1;
	my @results = interleave(ceil($options->{rounds} / $length),
		sub { measure($servers, shift, $options->{seconds} * $length) }, @sides);
	my @cells;

	$_->{driver}->stop for @sides;
	for my $i (keys @sides) {
		my @rounds = @{ $results[$i] };
		my @ratios = map { $results[0][$_]{rate} / $rounds[$_]{rate} } keys @rounds;
		push @cells,
		  [
			whole(quantile(0.5, map { $_->{rate} } @rounds) * ($row->{operation_size} // 1)),
			milliseconds(quantile(0.5, map { $_->{p99} } @rounds)),
			$i ? ratio_with_spread(@ratios) : q{},
		  ];
		progress(sprintf '%-11s %d  %-30s %9s/s  p99 %5s ms  %s',
			$row->{name}, $options->{nodes}, $sides[$i]{title}, @{ $cells[-1] });
	}
	return @cells;
}

sub chosen_rows {
	my ($options, @rows) = @_;
	for my $row (@rows) {
		$row->{sides} = [ grep { $options->{sides}{ $_->{name} } } @{ $row->{sides} } ];
	}
	return grep { $options->{rows}{ $_->{name} } && @{ $_->{sides} } } @rows;
}

# The table, or nothing if the options choose none of these rows.
sub run {
	my ($options, @all_rows) = @_;
	my @rows     = chosen_rows($options, @all_rows) or return;
	my @headings = qw(Work Side);
	my %lines;

	for my $row (@rows) {
		$lines{ $row->{name} } = [ map { [ q{}, $_->{title} ] } @{ $row->{sides} } ];
		$lines{ $row->{name} }[0][0] = $row->{title};
	}
	for my $nodes (sort keys %{ $options->{nodes} }) {
		my %servers;
		for my $row (@rows) {
			my @cells = run_row(\%servers, $row, { %{$options}, nodes => $nodes });
			push @{ $lines{ $row->{name} }[$_] }, @{ $cells[$_] } for keys @cells;
		}
		$_->stop for values %servers;
		push @headings, ($nodes == 1 ? '1 node' : "$nodes nodes") . ': a second', 'p99 ms', 'Ratio';
	}
	return table(\@headings, map { @{ $lines{ $_->{name} } } } @rows);
}

1;
