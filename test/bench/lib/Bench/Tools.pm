# Small helpers for programs, files, time and statistics.
package Bench::Tools;

use strict;
use warnings;

use Carp           qw(croak);
use Cwd            qw(abs_path);
use Exporter       qw(import);
use File::Basename qw(dirname);
use IO::Socket::INET;
use IPC::Run    ();
use Time::HiRes qw(clock_gettime sleep CLOCK_MONOTONIC);

our @EXPORT_OK = qw(output_of read_file append_file free_ports now
  process_figure cpu_seconds wait_until progress quantile interleave $HOME);

# The benchmark's own folder.
our $HOME = abs_path(dirname(__FILE__) . '/../..');

sub output_of {
	my (@command) = @_;
	my ($out, $err) = (q{}, q{});

	IPC::Run::run(\@command, \undef, \$out, \$err) or croak "$command[0] failed:\n$out$err";
	chomp $out;
	return $out;
}

sub read_file {
	my ($path) = @_;
	open my $file, '<', $path or croak "$path: $!";
	my $text = do { local $/ = undef; <$file> };
	close $file or croak "$path: $!";
	return $text;
}

sub append_file {
	my ($path, $text) = @_;
	open my $file, '>>', $path or croak "$path: $!";
	print {$file} $text or croak "$path: $!";
	close $file         or croak "$path: $!";
	return;
}

# All are held open together, so no two are the same.
sub free_ports {
	my ($count) = @_;
	my @sockets =
	  map { IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 1) // croak "no port: $!" }
	  1 .. $count;
	return map { $_->sockport } @sockets;
}

sub process_figure {
	my ($pid, $file, $field) = @_;
	my ($figure) = read_file("/proc/$pid/$file") =~ /^$field:\s*(\d+)/m
	  or croak "/proc/$pid/$file has no $field";
	return $figure;
}

sub cpu_seconds {
	my ($pid) = @_;
	my ($nanoseconds) = split q{ }, read_file("/proc/$pid/schedstat");
	return $nanoseconds / 1e9;
}

sub now {
	return clock_gettime(CLOCK_MONOTONIC);
}

# The attempt that this is part of has the deadline.
sub wait_until {
	my ($condition) = @_;
	my $pause = 0.001;

	while (!$condition->()) {
		sleep $pause;
		$pause *= 2 if $pause < 0.1;
	}
	return;
}

# Standard output is kept for the report.
sub progress {
	my ($line) = @_;
	printf {*STDERR} "%4d s  %s\n", time - $^T, $line;
	return;
}

sub quantile {
	my ($fraction, @values) = @_;
	my @sorted = sort { $a <=> $b } @values;
	return $sorted[ $fraction * $#sorted + 0.5 ];
}

# Measures each side once a round, another going first each time, so that a drift in the machine's
# speed falls on all alike.  An extra first round warms them up.  Returns each side's results, in
# the order of the rounds.
sub interleave {
	my ($rounds, $measure, @sides) = @_;
	my @order = keys @sides;
	my @results;

	$measure->($_) for @sides;
	for (1 .. $rounds) {
		push @{ $results[$_] }, $measure->($sides[$_]) for @order;
		push @order,            shift @order;
	}
	return @results;
}

1;
