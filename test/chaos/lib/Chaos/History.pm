# The record of a run: all that the traffic, the faults and the checker share.
#
# A line is a call or a fault:
#
#   START KIND LOCK[,LOCK...] [FACT=VALUE ...] => END OUTCOME VALUE
#
# The outcome is "ok", "no" (refused, with no effect) or "unknown". The part up
# to the arrow is written before the call is sent, so a client that is killed
# leaves a last line with no outcome, which reads as unknown and never ending.
package Chaos::History;

use strict;
use warnings FATAL => 'all';
use feature 'state';

use Exporter qw(import);
use IO::File;

use Chaos::System qw(read_file);
use Lockfence::Wait qw(now);

our @EXPORT_OK = qw(parse_line read_lines count_calls);

# A recorder serves one sequence of calls that do not overlap.
sub recorder
{
	my ($class, $path) = @_;
	my $file = IO::File->new($path, '>>') or die "cannot open $path: $!\n";
	return bless { file => $file, unwritten => '' }, $class;
}

sub begin
{
	my ($self, $kind, $lock, $facts, $origin) = @_;
	my $call = "$kind $lock";
	$facts->{$_} and $call .= " $_=$facts->{$_}" for sort keys %{$facts};
	$call .= " $origin" if $origin;
	$self->{unwritten} .= sprintf '%.6f %s =>', now(), $call;
	return $self->flush;
}

sub end
{
	my ($self, $outcome, $value) = @_;
	$self->{unwritten} .= sprintf " %.6f %s %s\n", now(), $outcome, length $value ? $value : '-';
	return;
}

sub flush
{
	my ($self) = @_;
	syswrite($self->{file}, $self->{unwritten}) == length $self->{unwritten}
	  or die "cannot write the history: $!\n";
	$self->{unwritten} = '';
	return;
}

sub parse_line
{
	my ($line) = @_;
	my ($request, $answer) = split / => /, $line;
	my ($start, $kind, $lock, %call) = split /[ =]/, $request;
	@call{qw(line start kind lock end outcome value)} =
	  ($line, $start, $kind, $lock, split / /, $answer);
	return \%call;
}

# Passes every line of a directory of histories to $visit.
sub read_lines
{
	my ($directory, $visit) = @_;
	for my $path (glob "'$directory'/*")
	{
		my $file = IO::File->new($path, '<') or die "cannot read $path: $!\n";
		while (my $line = <$file>)
		{
			# A last line cut before its arrow is a call that was never sent.
			$visit->($line) if chomp $line or $line =~ s/ =>.*/ => Inf unknown killed/;
		}
	}
	return;
}

# Reads only what has been added since the last time.
sub count_calls
{
	my ($directory) = @_;
	state %bytes_read;
	state $count = 0;
	for my $path (map { glob "'$directory'/$_.*" } qw(client library))
	{
		my $added = read_file($path, $bytes_read{$path});
		$bytes_read{$path} += length $added;
		$count += $added =~ tr/\n//;
	}
	return $count;
}

1;
