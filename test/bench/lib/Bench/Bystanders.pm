# Measures a bystander's slowest renewal during each disturbance, on a new server, and makes their table.
package Bench::Bystanders;

use strict;
use warnings;

use Bench::Deadline qw(attempt_case);
use Bench::Format   qw(whole milliseconds);
use Bench::Postgres;
use Bench::Tools qw(progress);
use List::Util   qw(pairkeys);
use Lockfence::Bystander;
use Lockfence::Disk;
use Lockfence::Disturbances
  qw(table_queue waiting_sets full_disk crowded_locks long_policy analyzed_table deferred_releases);
use POSIX qw(ceil);

my $REST_SECONDS = 2;

# Each is measured at its size, and at ten times that.
my @ROWS = (
	queue => {
		title   => '`VACUUM FULL` behind a reader (commands)',
		prepare => \&table_queue,
		size    => 1,
	},
	sets => {
		title   => 'Sets of 5,000 names wait and disconnect (sets)',
		prepare => \&waiting_sets,
		size    => 150,
		needs   => 'connections',
	},
	disk => {
		title   => 'A full disk (calls for new locks)',
		prepare => \&full_disk,
		size    => 100,
		needs   => 'disk',
	},
	crowds => {
		title   => '10,000 holders of a lock (locks)',
		prepare => \&crowded_locks,
		size    => 5,
	},
	roles => {
		title   => '10,000 names under 1,000 roles (calls)',
		prepare => \&long_policy,
		size    => 1,
	},
	analyze => {
		title   => '`ANALYZE` under an old snapshot (locks)',
		prepare => \&analyzed_table,
		size    => 200_000,
	},
	loop => {
		title   => 'Shared locks in one transaction (cycles)',
		prepare => \&deferred_releases,
		size    => 1000,
	},
);

sub row_names {
	return pairkeys @ROWS;
}

sub describe_bystander {
	my ($summary) = @_;
	return join ', ', milliseconds($summary->{slowest}),
	  $summary->{errors} ? whole($summary->{errors}) . ' failed' : (),
	  $summary->{lost}   ? 'lock lost'                           : ();
}

sub describe_disturber {
	my ($result) = @_;
	my $errors = $result->{errors} // {};

	return join ', ', (map { "$_->[0] " . milliseconds($_->[1]) . ' ms' } @{ $result->{costs} // [] }),
	  map { whole($errors->{$_}) . " got $_" } sort keys %{$errors};
}

sub measure {
	my ($row, $size, $options) = @_;
	my $needs  = $row->{needs} // q{};
	my %server = (
		nodes => 1,
		set   => [ $needs eq 'connections' ? 'max_connections = ' . ($size + 20) : (), @{ $options->{set} } ],
	);
	my $start    = sub { Bench::Postgres->start(%server) };
	my $disk     = $needs eq 'disk' ? Lockfence::Disk->new : undef;
	my $postgres = $disk            ? $disk->start($start) : $start->();
	my $disturb  = $row->{prepare}->($postgres, $size, $disk // ());

	my $bystander = Lockfence::Bystander->start($postgres);
	sleep $REST_SECONDS;
	my $at_rest = $bystander->stop;

	$bystander = Lockfence::Bystander->start($postgres);
	my $result    = $disturb->();
	my $disturbed = $bystander->stop;

	return [ describe_bystander($at_rest), describe_bystander($disturbed), describe_disturber($result) ];
}

sub run {
	my ($report, $options) = @_;
	my %row = @ROWS;

	return if !($options->{nodes}{1} && $options->{sides}{lockfence});
	$report->add_table(qw(Bystanders Disturbance Size), 'At rest, ms', 'Meanwhile, ms', 'The disturber');
	for my $name (grep { $options->{rows}{$_} } row_names()) {
		my $title = $row{$name}{title};

		for my $size (map { ceil($_ * $row{$name}{size} * $options->{scale}) } 1, 10) {
			my $cells = attempt_case("$name of size $size", $options, sub { measure($row{$name}, $size, $options) });
			my @cells = (whole($size), @{ $cells // ['failed'] });

			progress(join ' | ', $name, @cells);
			$report->add_lines([ $title, @cells ]);
			$report->save;
			$title = q{};
		}
	}
	return;
}

1;
