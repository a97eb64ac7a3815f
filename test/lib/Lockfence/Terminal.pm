# A program on a real terminal: by default an interactive shell.
#
#   my $terminal = Lockfence::Terminal->new;
#   $terminal->type("sleep 9\n\cC");
#   $terminal->status;                    # waits for the prompt, and returns the shell's $?
package Lockfence::Terminal;

use strict;
use warnings;

use Carp qw(croak);
use IO::Pty;
use Lockfence::Test qw(wait_until);
use POSIX           ();

my @leaders;
END { kill 'HUP', @leaders }

sub new {
	my ($class, @command) = @_;
	my $pty = IO::Pty->new;
	my $pid = fork // croak "fork: $!";

	if ($pid == 0) {
		local @SIG{qw(HUP INT QUIT PIPE TSTP TTIN TTOU)} = ('DEFAULT') x 7;
		local @ENV{qw(PS1 TERM HISTFILE)} = ('[status $?] ', 'dumb', '/dev/null');
		$pty->make_slave_controlling_terminal;
		POSIX::dup2(fileno $pty->slave, $_) for 0 .. 2;
		close $pty or POSIX::_exit(98);
		exec(@command ? @command : qw(bash --norc --noediting -o pipefail -b -i)) or POSIX::_exit(98);
	}
	push @leaders, $pid;
	$pty->blocking(0);

	my $self = bless { pty => $pty, pid => $pid, screen => q{} }, $class;
	$self->status if !@command;
	return $self;
}

sub type {
	my ($self, $keys) = @_;
	syswrite $self->{pty}, $keys;
	return $self;
}

# Waits for the pattern, and returns what was shown up to its end.
sub expect {
	my ($self, $pattern) = @_;
	my $shown = eval {
		wait_until(
			"the terminal shows $pattern",
			sub {
				sysread $self->{pty}, $self->{screen}, 4096, length $self->{screen};
				return $self->{screen} =~ s/\A(.*?$pattern)//s ? $1 : undef;
			}
		);
	};
	return $shown // croak "$@The terminal shows: $self->{screen}";
}

sub status {
	my ($self) = @_;
	return $self->expect(qr/\[status \d+\] /) =~ /(\d+)\] \z/ ? $1 : undef;
}

# Enters a line whose command prints "pid N", and returns N.
sub launch {
	my ($self, $line) = @_;
	return $self->type("$line\n")->expect(qr/pid \d+\s/) =~ /(\d+)\s\z/ ? $1 : undef;
}

1;
