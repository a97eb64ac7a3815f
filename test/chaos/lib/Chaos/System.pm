# Naps, choices and files.
package Chaos::System;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use Time::HiRes ();

our @EXPORT_OK = qw(nap one_of read_file write_file);

sub nap
{
	my ($seconds) = @_;
	Time::HiRes::sleep($seconds) if $seconds > 0;
	return;
}

sub one_of
{
	my @choices = @_;
	return $choices[ rand @choices ];
}

sub read_file
{
	my ($path, $offset) = @_;
	open my $file, '<', $path or die "cannot read $path: $!\n";
	seek $file, $offset, 0 if $offset;
	my $content = do { local $/ = undef; <$file> };
	close $file;
	return $content // '';
}

sub write_file
{
	my ($path, $mode, $content) = @_;
	open my $file, $mode, $path or die "cannot open $path: $!\n";
	print {$file} $content;
	close $file or die "cannot write $path: $!\n";
	return;
}

1;
