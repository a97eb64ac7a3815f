# The faults: which comes when, from the seed, and their record in the history.
#
# A disturbance leaves the cluster in service and is undone a little later, so
# it overlaps the faults that follow. Any other fault ends with all three nodes
# back, and records these windows for the checker:
#
#   restart    around every moment at which the primary may have changed or crashed
#   deposed    around every moment at which a node may have a successor
#   lost       around every moment whose commits a failover or a restore may lose
#   no-quorum  only while it is certain that a node has none
#   outage     the same for the whole cluster, and long enough to count for grace
package Chaos::Faults;

use strict;
use warnings FATAL => 'all';

use List::Util qw(any sum0);

use Chaos::Faults::Disturbances;
use Chaos::Faults::Failovers;
use Chaos::Faults::Outages;
use Chaos::History;
use Chaos::System qw(nap);
use Lockfence::Cluster qw(ask);
use Lockfence::Wait qw(now wait_until);

sub new
{
	my ($class, %options) = @_;
	my @kinds = grep { !$_->{needs_lockfence} || $options{system} ne 'plain' }
	  grep { !$_->{needs_libraries} || $options{system} eq 'lockfence' }
	  Chaos::Faults::Disturbances::kinds(), Chaos::Faults::Outages::kinds(), Chaos::Faults::Failovers::kinds();
	my %is_wanted = map { $_ => 1 } defined $options{only} ? split /,/, $options{only} : map { $_->{name} } @kinds;
	for my $name (keys %is_wanted, split /,/, $options{skip} // '')
	{
		die "no fault \"$name\" is possible here\n" if !any { $_->{name} eq $name } @kinds;
	}
	delete @is_wanted{ split /,/, $options{skip} // '' };
	@kinds = grep { $is_wanted{ $_->{name} } } @kinds;
	die "no fault is left that can be repeated\n" if !any { !$_->{comes_first} } @kinds;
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

sub aim_at
{
	my ($self, $cluster, $traffic) = @_;
	@{$self}{qw(cluster traffic)} = ($cluster, $traffic);
	return $self->announce_primary;
}

sub cluster { my ($self) = @_; return $self->{cluster} }
sub traffic { my ($self) = @_; return $self->{traffic} }
sub failovers { my ($self) = @_; return $self->{failovers} }
sub injected { my ($self) = @_; return $self->{injected} }
sub total { my ($self) = @_; return sum0 values %{ $self->{injected} } }
sub is_disturbed { my ($self) = @_; return scalar %{ $self->{repairs} } }

sub includes
{
	my ($self, $name) = @_;
	return any { $_->{name} eq $name } @{ $self->{kinds} };
}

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

sub pause
{
	my ($self, $seconds) = @_;
	nap($seconds);
	return $self->repair(grep { $self->{repairs}{$_}{due} <= now() } keys %{ $self->{repairs} });
}

sub inject_next
{
	my ($self) = @_;
	$self->_deal if !@{ $self->{deck} };
	my ($kind, $gap, $choice) = @{ shift @{ $self->{deck} } };
	$self->pause($gap);
	$self->during(fault => { name => $kind->{name} }, sub { $kind->{inject}->($self, $choice) });
	$self->{injected}{ $kind->{name} }++;
	$self->{failovers}++ if $kind->{is_failover};
	return;
}

# One more of each fault that puts a promise to the test in a way that no workload can.
sub inject_encore
{
	my ($self) = @_;
	$self->{deck} = [ map { [ $_, 0, int rand 2**20 ] } grep { $_->{encore} } @{ $self->{kinds} } ];
	$self->inject_next while @{ $self->{deck} };
	return $self->repair_all;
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

sub announce_primary
{
	my ($self) = @_;
	return $self->{traffic}->point_at($self->{cluster}->primary);
}

# Returns once the primary has granted a lock.
sub await_service
{
	my ($self) = @_;
	my $probe = q{SELECT lockfence.try_acquire($1, 'probe', '1s', '0s', NULL, false, true) > 0};
	return wait_until('the primary grants locks',
		sub { (ask($self->{cluster}->primary, $probe, 'probe-' . ++$self->{probes}) // '') eq 't' });
}

# Records a crash or failover, and whether lease time came through it unshifted.
sub restart
{
	my ($self, $action) = @_;
	return $self->during(
		restart => {},
		sub {
			$action->();
			$self->announce_primary;
			$self->await_service;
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
	push @{ $self->{deck} }, map { [ $_, 0, 0 ] } grep { $_->{comes_first} } @kinds;
	@kinds = grep { !$_->{comes_first} } @kinds;
	while (@kinds)
	{
		my $kind = splice @kinds, rand @kinds, 1;
		push @{ $self->{deck} }, [ $kind, 2 * $self->{gap} * rand(), int rand 2**20 ];
	}
	return;
}

1;
