# A command that a worker has been given.
package Lockfence::Scenarios::Call;

use strict;
use warnings;

use Carp qw(croak);

sub new {
	my ($class, $scope, $command) = @_;
	return bless { scope => $scope, command => $command }, $class;
}

sub id { my ($self) = @_; return $self->{command}{id}; }

sub events {
	my ($self, $kind) = @_;
	return $self->{scope}->worker->events($self->id, $kind);
}

sub await {
	my ($self, $what, $condition) = @_;
	return $self->{scope}->worker->await("$self->{command}{op} $what", $condition);
}

# Waits for its first block, or for the one with this number, and returns it.
sub block {
	my ($self, $number) = @_;
	my $index = ($number // 1) - 1;

	$self->await('enters its block', sub { $self->events('entered') > $index || $self->has_ended });
	my $event = ($self->events('entered'))[$index]
		// croak "$self->{command}{op} ended with no block: " . $self->outcome . ' ' . $self->text;
	return $self->{scope}->inner($self, $event);
}

# The blocks that are running.
sub blocks {
	my ($self) = @_;
	my @entered = $self->events('entered');
	my %has_left = map { $_->{block} => 1 } $self->events('left');
	return map { $self->{scope}->inner($self, $_) } grep { !$has_left{ $_->{block} } } @entered;
}

sub has_ended { my ($self) = @_; return scalar $self->events('ended'); }

sub _ends {
	my ($self) = @_;
	for my $copies (1 .. $self->{command}{times} // 1) {
		$self->await('ends', sub { $self->has_ended >= $copies });
	}
	return $self->events('ended');
}

# Waits for the end. Returns "ok" or the kind of error, and for several copies each that occurred.
sub outcome {
	my ($self) = @_;
	my %outcomes = map { ($_->{error} // 'ok') => 1 } $self->_ends;
	return join q{ }, sort keys %outcomes;
}

# The outcome with its SQLSTATE.
sub failure {
	my ($self) = @_;
	return join q{ }, $self->outcome, ($self->_ends)[0]{sqlstate} // ();
}

sub text { my ($self) = @_; return ($self->_ends)[0]{text} // q{}; }

# What it returned, as text, or else the kind of error.
sub value {
	my ($self) = @_;
	my ($end) = $self->_ends;
	my $value = $end->{error} // $end->{value} // 'null';
	return ref $value ? ($value ? 'true' : 'false') : $value;
}

sub cancel {
	my ($self) = @_;
	$self->{scope}->must(cancel => (call => $self->id));
	return $self;
}

1;
