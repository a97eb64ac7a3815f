# What the throwaway servers have in common: a directory and processes, which end with the object.
package Bench::Server;

use strict;
use warnings;

use Carp           qw(croak);
use File::Basename qw(basename);
use File::Path     qw(remove_tree);
use File::Temp     qw(tempdir);
use IPC::Run       ();

sub new {
	my ($class, $kind) = @_;
	return bless { directory => tempdir("$kind.XXXX", TMPDIR => 1), daemons => [] }, $class;
}

# The stage keeps these logs if the run fails.
sub log_of {
	my ($self, $node) = @_;
	return "$ENV{TESTLOGDIR}/" . basename($self->{directory}) . ".$node.log";
}

# Runs the command in the node's directory, which is made if need be.
sub start_daemon {
	my ($self, $node, @command) = @_;
	my $directory = "$self->{directory}/$node";

	mkdir $directory;
	push @{ $self->{daemons} },
	  IPC::Run::start(\@command, \undef, '>&', $self->log_of($node),
		init => sub { chdir $directory or croak "$directory: $!" });
	return;
}

# Waits for the work that a measurement has left behind, so that the next side does not pay for it.
sub settle {
	return;
}

sub stop {
	my ($self) = @_;
	$_->signal('KILL') for @{ $self->{daemons} };
	$_->finish         for @{ $self->{daemons} };
	return;
}

# The stage removes what is left at the program's end.
sub DESTROY {
	my ($self) = @_;
	local ($?, $@) = (0, q{});

	return if ${^GLOBAL_PHASE} eq 'DESTRUCT';
	$self->stop;
	remove_tree($self->{directory});
	return;
}

1;
