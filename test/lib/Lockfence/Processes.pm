# What Linux tells of processes, and stopping and killing them for certain.
package Lockfence::Processes;

use strict;
use warnings;

use Carp            qw(croak);
use Exporter        qw(import);
use Lockfence::Wait qw(wait_until);

our @EXPORT_OK = qw(process_status children_of await_process_state stop_process hold_process let_go kill_with_children);

# A field of /proc/PID/status, or undef if the process is gone.
sub process_status {
	my ($pid, $field) = @_;
	open my $file, '<', "/proc/$pid/status" or return;
	my ($value) = (do { local $/ = undef; <$file> } // q{}) =~ /^$field:\s+(\w+)/m;
	return $value;
}

sub children_of {
	my ($parent) = @_;
	return grep { (process_status($_, 'PPid') // 0) == $parent } map { /(\d+)\z/ } glob '/proc/[0-9]*';
}

# Takes the kernel's letters: T is stopped, Z is dead.  A process that is gone counts as dead.
sub await_process_state {
	my ($letters, @pids) = @_;
	for my $pid (@pids) {
		wait_until("process $pid is in state $letters",
			sub { (process_status($pid, 'State') // 'Z') =~ /[$letters]/ });
	}
	return;
}

# SIGSTOP reaches one thread, and the others run on until that one has had its turn.
sub stop_process {
	my ($pid) = @_;
	kill 'STOP', $pid or croak "could not stop process $pid: $!";
	await_process_state('TZX', $pid);
	return await_process_state('TZX', map { /(\d+)\z/ } glob "/proc/$pid/task/*");
}

my ($PTRACE_DETACH, $PTRACE_SEIZE, $PTRACE_INTERRUPT) = (17, 0x4206, 0x4207);

sub ptrace {
	my ($request, $pid) = @_;
	require 'syscall.ph';    ## no critic (RequireBarewordIncludes)
	syscall(SYS_ptrace(), $request, 0 + $pid, 0, 0) == 0 or croak "could not trace process $pid: $!";
	return;
}

# Stops a descendant as a debugger does, which SIGCONT does not undo.
sub hold_process {
	my ($pid) = @_;
	ptrace($_, $pid) for $PTRACE_SEIZE, $PTRACE_INTERRUPT;
	return await_process_state('t', $pid);
}

sub let_go {
	my ($pid) = @_;
	return ptrace($PTRACE_DETACH, $pid);
}

# Sends SIGKILL to the processes and their children all at once, and returns when they are dead.
sub kill_with_children {
	my (@parents) = @_;

	# Stopped, a parent can neither fork nor reap, so the list is exact.
	my @stopped = grep { kill 'STOP', $_ } @parents;
	await_process_state('TZX', @stopped);
	my @victims = (@stopped, map { children_of($_) } @stopped);
	kill 'KILL', @victims;
	return await_process_state('ZX', @victims);
}

1;
