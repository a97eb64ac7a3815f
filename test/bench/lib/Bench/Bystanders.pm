# Measures a bystander's slowest renewal during each disturbance, on a new server, and makes their table.
package Bench::Bystanders;

use strict;
use warnings;

use Bench::Format qw(whole milliseconds table);
use Bench::Postgres;
use Bench::Tools qw(progress);
use Carp         qw(croak);
use List::Util   qw(pairkeys);
use Lockfence::Bystander;
use Lockfence::Disk;
use Lockfence::Disturbances
  qw(table_queue waiting_sets full_disk crowded_locks long_policy analyzed_table deferred_releases);
use POSIX qw(ceil);

my $REST_SECONDS = 2;
my $MOST_SECONDS = 30;

my %VERSION = (lockfence => 'lockfence', previous => 'lockfence 1.1.0');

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

# The disturbance's result, or nothing if it takes too long.
sub within_limit {
	my ($disturb) = @_;
	my $is_late;
	local $SIG{ALRM} = sub { $is_late = 1; die "too long\n" };

	alarm $MOST_SECONDS;
	my $result = eval { $disturb->() };
	alarm 0;
	croak $@ if !$result && !$is_late;
	return $result;
}

sub describe_bystander {
	my ($summary) = @_;
	return join ', ', milliseconds($summary->{slowest}),
	  $summary->{errors} ? whole($summary->{errors}) . ' failed' : (),
	  $summary->{lost}   ? 'lock lost'                           : ();
}

sub describe_disturber {
	my ($result) = @_;
	return "unfinished after $MOST_SECONDS s" if !$result;

	my $errors = $result->{errors} // {};
	return join ', ', (map { "$_->[0] " . milliseconds($_->[1]) . ' ms' } @{ $result->{costs} // [] }),
	  map { whole($errors->{$_}) . " got $_" } sort keys %{$errors};
}

sub measure {
	my ($row, $size, $side, $options) = @_;
	my $needs  = $row->{needs} // q{};
	my %server = (
		nodes  => 1,
		bindir => $side eq 'previous' ? Bench::Postgres::previous_release() : undef,
		set    => [ $needs eq 'connections' ? 'max_connections = ' . ($size + 20) : (), @{ $options->{set} } ],
	);
	my $start    = sub { Bench::Postgres->start(%server) };
	my $disk     = $needs eq 'disk' ? Lockfence::Disk->new : undef;
	my $postgres = $disk            ? $disk->start($start) : $start->();
	my $disturb  = $row->{prepare}->($postgres, $size, $disk // ());

	my $bystander = Lockfence::Bystander->start($postgres);
	sleep $REST_SECONDS;
	my $at_rest = $bystander->stop;

	$bystander = Lockfence::Bystander->start($postgres);
	my $result    = within_limit($disturb);
	my $disturbed = $bystander->stop;

	undef $disturb;
	$postgres->stop;
	return (describe_bystander($at_rest), describe_bystander($disturbed), describe_disturber($result));
}

# The table, or nothing if the options choose none of its rows.
sub run {
	my ($options) = @_;
	my %row       = @ROWS;
	my @sides     = grep { $options->{nodes}{1} && $options->{sides}{$_} } qw(lockfence previous);
	my @lines;

	for my $name (grep { $options->{rows}{$_} } row_names()) {
		my $title = $row{$name}{title};

		for my $size (map { ceil($_ * $row{$name}{size} * $options->{scale}) } 1, 10) {
			for my $side (@sides) {
				my @cells = (whole($size), $VERSION{$side}, measure($row{$name}, $size, $side, $options));

				progress(join ' | ', $name, @cells);
				push @lines, [ $title, @cells ];
				$title = q{};
			}
		}
	}
	return @lines ? table([ qw(Disturbance Size Side), 'At rest, ms', 'Meanwhile, ms', 'The disturber' ], @lines) : undef;
}

1;
