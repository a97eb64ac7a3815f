# The faults: which comes when, from the seed, and their record in the history.
#
# A disturbance leaves the cluster in service and is undone a little later, so
# it overlaps the faults that follow. An outage ends with all three nodes back.
package Chaos::Faults;

use strict;
use warnings FATAL => 'all';

use List::Util qw(any sum0 uniq);

use Chaos::Faults::Disturbances;
use Chaos::Faults::Outages;
use Chaos::History;
use Chaos::System qw(now nap);

my $MEAN_GAP_SECONDS = 0.25;

sub new
{
	my ($class, %options) = @_;
	my %has = (keeper => $options{has_keeper}, small_disk => $options{small_disks});
	my @kinds = grep { !$_->{needs} || $has{ $_->{needs} } } Chaos::Faults::Disturbances::kinds(),
	  Chaos::Faults::Outages::kinds();
	if (defined $options{only})
	{
		my %by_name = map { $_->{name} => $_ } @kinds;
		@kinds = map { $by_name{$_} // die "no fault \"$_\" is possible here\n" }
		  uniq split /,/, $options{only}, -1;
		die "--only names no fault\n" if !@kinds;
	}
	return bless {
		%options,
		kinds => \@kinds,
		deck => [],
		decks_dealt => 0,
		repairs => {},
		injected => {},
		failovers => 0,
		lease_clock_shift => 0,
	}, $class;
}

sub cluster { my ($self) = @_; return $self->{cluster} }
sub traffic { my ($self) = @_; return $self->{traffic} }
sub failovers { my ($self) = @_; return $self->{failovers} }
sub injected { my ($self) = @_; return $self->{injected} }
sub total { my ($self) = @_; return sum0 values %{ $self->{injected} } }

sub can_fail_over
{
	my ($self) = @_;
	return any { $_->{is_failover} } @{ $self->{kinds} };
}

sub every_kind_injected
{
	my ($self) = @_;
	return keys %{ $self->{injected} } == @{ $self->{kinds} };
}

sub inject_next
{
	my ($self) = @_;
	$self->_deal if !@{ $self->{deck} };
	my ($kind, $gap, $choice) = @{ shift @{ $self->{deck} } };
	nap($gap);
	$self->repair(grep { $self->{repairs}{$_}{due} <= now() } keys %{ $self->{repairs} });
	$self->during(fault => { name => $kind->{name} }, sub { $kind->{inject}->($self, $choice) });
	$self->{injected}{ $kind->{name} }++;
	$self->{failovers}++ if $kind->{is_failover};
	return;
}

# Records in the history that a condition holds while $action runs.
sub during
{
	my ($self, $condition, $facts, $action) = @_;
	my $recorder = $self->{recorders}{$condition} //=
	  Chaos::History->recorder("$self->{history}/$condition");
	$recorder->begin($condition, '-', $facts);
	my $value = $action->();
	$recorder->end('ok', $condition eq 'restart' ? $value : undef);
	$recorder->flush;
	return;
}

# Records a crash or failover, and whether lease time came through it unshifted.
sub restart
{
	my ($self, $action) = @_;
	return $self->during(
		restart => {},
		sub {
			$action->();
			$self->{cluster}->await_service;
			my $before = $self->{lease_clock_shift};
			$self->{lease_clock_shift} = $self->{cluster}->primary->clock_shift;
			return $before == $self->{lease_clock_shift} ? 'clocks-agree' : 'clocks-differ';
		});
}

sub repair_later
{
	my ($self, $part, $seconds, $action) = @_;
	$self->{repairs}{$part} = { due => now() + $seconds, action => $action };
	return;
}

sub repair
{
	my ($self, @parts) = @_;
	$_->{action}->() for grep { defined } delete @{ $self->{repairs} }{@parts};
	return;
}

sub repair_all
{
	my ($self) = @_;
	return $self->repair(keys %{ $self->{repairs} });
}

# The first deck has one fault of each kind, so that the shortest run has all.
sub _deal
{
	my ($self) = @_;
	my $is_first = $self->{decks_dealt} == 0;
	srand $self->{seed} + 7919 * $self->{decks_dealt}++;
	my @kinds = map { ($_) x ($is_first ? 1 : $_->{weight} // 1) } @{ $self->{kinds} };
	while (@kinds)
	{
		my $kind = splice @kinds, rand @kinds, 1;
		push @{ $self->{deck} }, [ $kind, rand 2 * $MEAN_GAP_SECONDS, int rand 2**20 ];
	}
	return;
}

1;
