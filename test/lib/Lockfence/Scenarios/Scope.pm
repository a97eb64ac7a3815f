# Where a worker's commands run: on a client, or inside a block that one of its calls has entered.
package Lockfence::Scenarios::Scope;

use strict;
use warnings;

use Carp     qw(croak);
use Exporter qw(import);
use Lockfence::Scenarios::Call;

our @EXPORT_OK = qw(command);

my @OPTIONS = qw(ttl wait grace shared max_holders progress_timeout complete holder);

# Workers outlive the processes that run the scenarios.
sub _new_id {
	use feature 'state';
	state $count = 0;
	return "$$." . ++$count;
}

# Takes the library's options among the other fields.
sub command {
	my ($op, %fields) = @_;
	my %options = map { $_ => delete $fields{$_} } grep { exists $fields{$_} } @OPTIONS;
	return { op => $op, options => \%options, %fields };
}

sub new {
	my ($class, $worker) = @_;
	return bless { worker => $worker, place => { client => _new_id() } }, $class;
}

sub inner {
	my ($self, $call, $entered) = @_;
	my %place = (%{ $self->{place} }, in => $entered->{block});
	return bless { worker => $self->{worker}, place => \%place, call => $call, entered => $entered }, ref $self;
}

sub worker { my ($self) = @_; return $self->{worker}; }

# Of a block.
sub call  { my ($self) = @_; return $self->{call}; }
sub token { my ($self) = @_; return $self->{entered}{token}; }
sub name  { my ($self) = @_; return $self->{entered}{name}; }
sub names { my ($self) = @_; return @{ $self->{entered}{names} }; }

# Starts commands at the same moment, and returns their calls.
sub start_all {
	my ($self, @commands) = @_;
	my @placed = map { +{ %{$_}, %{ $self->{place} }, id => _new_id() } } @commands;

	$self->{worker}->submit(@placed);
	return map { Lockfence::Scenarios::Call->new($self, $_) } @placed;
}

sub start {
	my ($self, @command) = @_;
	return ($self->start_all(command(@command)))[0];
}

sub outcome {
	my ($self, @command) = @_;
	return $self->start(@command)->outcome;
}

# Performs a command that has to succeed, and returns its value.
sub must {
	my ($self, @command) = @_;
	my $call = $self->start(@command);

	croak "$command[0] failed: " . $call->failure . q{ } . $call->text if $call->outcome ne 'ok';
	return $call->value;
}

# Unless a scenario says otherwise, a lease is longer than any test.
sub hold {
	my ($self, $names, @fields) = @_;
	return $self->start(hold => (names => $names, ttl => 3600, @fields));
}

# Takes a lock and releases it at once.
sub visit {
	my ($self, $names, @fields) = @_;
	return $self->hold($names, script => [], @fields);
}

sub once {
	my ($self, $name, $run, @fields) = @_;
	return $self->start(once => (name => $name, run => $run, ttl => 3600, @fields));
}

# Returns the block of a guarded transaction that has written a note, and has yet to commit.
sub write_note {
	my ($self, $note, @fields) = @_;
	my $transaction = $self->start(transaction => @fields)->block;

	$transaction->must(sql => (text => "INSERT INTO notes VALUES ('$note')"));
	return $transaction;
}

# These two end a block, and return its call.
sub leave {
	my ($self, $value) = @_;
	$self->start(leave => (value => $value));
	return $self->{call};
}

sub raise {
	my ($self, $text) = @_;
	$self->start(raise => (text => $text // 'the work failed'));
	return $self->{call};
}

# When the block was told to stop, or undef.
sub told_at {
	my ($self) = @_;
	my ($event) = grep { $_->{block} == $self->{place}{in} } $self->{call}->events('told');
	return $event && $event->{at};
}

sub await_told {
	my ($self) = @_;
	return $self->{call}->await('tells its block', sub { $self->told_at });
}

1;
