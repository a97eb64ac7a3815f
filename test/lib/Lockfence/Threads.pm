# Stopping a process that has several threads.
package Lockfence::Threads;

use strict;
use warnings;

use Exporter        qw(import);
use Lockfence::Test qw(wait_until);

our @EXPORT_OK = qw(stop_all_threads);

sub is_stopped_or_gone {
	my ($task) = @_;
	open my $stat, '<', "$task/stat" or return 1;
	return (<$stat> // ') X') =~ /[)] [TZX]/;
}

# SIGSTOP reaches one thread, and the others run on until that one has had its turn.
sub stop_all_threads {
	my ($pid) = @_;
	kill 'STOP', $pid;
	return wait_until(
		"process $pid has stopped",
		sub {
			!grep { !is_stopped_or_gone($_) } glob "/proc/$pid/task/*";
		});
}

1;
