# Time, files and processes.
package Chaos::System;

use strict;
use warnings FATAL => 'all';

use Exporter qw(import);
use POSIX ();
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

our @EXPORT_OK = qw(now nap wait_until read_file write_file point_link
  spawn run_program children_of process_state process_title);

# Only a broken cluster takes this long, however slow the machine.
my $GIVE_UP_SECONDS = 90;

# One clock for all processes, which no clock step touches.
sub now { return clock_gettime(CLOCK_MONOTONIC) }

sub nap
{
	my ($seconds) = @_;
	Time::HiRes::sleep($seconds) if $seconds > 0;
	return;
}

# Returns the condition's first true value.
sub wait_until
{
	my ($what, $condition) = @_;
	my $deadline = now() + $GIVE_UP_SECONDS;
	while (now() < $deadline)
	{
		my $result = $condition->();
		return $result if $result;
		nap(0.01);
	}
	die "gave up waiting until $what\n";
}

# A file that is gone reads as empty, as those of an ended process do.
sub read_file
{
	my ($path, $offset) = @_;
	open my $file, '<', $path or return '';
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

sub point_link
{
	my ($link, $target) = @_;
	symlink $target, "$link.new" and rename "$link.new", $link
	  or die "cannot point $link at $target: $!\n";
	return;
}

sub spawn
{
	my ($log, @command) = @_;
	my $pid = fork // die "cannot fork: $!\n";
	return $pid if $pid;
	open STDOUT, '>>', $log
	  and open STDERR, '>&', \*STDOUT
	  and exec { $command[0] } @command;
	return POSIX::_exit(127);
}

sub run_program
{
	my ($log, @command) = @_;
	waitpid spawn($log, @command), 0;
	die "$command[0] failed; see $log\n" if $?;
	return;
}

sub _state_and_parent
{
	my ($pid) = @_;
	my @fields = read_file("/proc/$pid/stat") =~ /.*\) (\S) (\d+)/s;
	return @fields ? @fields : ('X', 0);
}

sub children_of
{
	my ($parent) = @_;
	return grep { (_state_and_parent($_))[1] == $parent }
	  map { m{(\d+)\z} } glob '/proc/[0-9]*';
}

# The kernel's letter: T is stopped, Z and X are dead.
sub process_state
{
	my ($pid) = @_;
	return (_state_and_parent($pid))[0];
}

sub process_title
{
	my ($pid) = @_;
	return read_file("/proc/$pid/cmdline");
}

1;
