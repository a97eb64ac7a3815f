# Figures as they stand in the manual.
package Bench::Format;

use strict;
use warnings;

use Bench::Tools qw(quantile);
use Exporter     qw(import);

our @EXPORT_OK = qw(whole milliseconds megabytes ratio_with_spread);

sub whole {
	my ($number) = @_;
	return sprintf('%.0f', $number) =~ s/(?<=\d)(?=(?:\d{3})+$)/,/gr;
}

sub milliseconds {
	my ($seconds) = @_;
	my $value = $seconds * 1000;
	return whole($value) if $value >= 100;
	return sprintf '%.*f', ($value >= 10 ? 1 : $value >= 0.1 ? 2 : 3), $value;
}

sub megabytes {
	my ($bytes) = @_;
	return sprintf '%.1f MB', $bytes / 2**20;
}

sub ratio_with_spread {
	my (@ratios) = @_;
	return sprintf '%.2f× (%.2f–%.2f)', map { quantile($_, @ratios) } 0.5, 0.25, 0.75;
}

1;
