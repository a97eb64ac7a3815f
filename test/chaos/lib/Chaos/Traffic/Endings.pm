# Workloads about the end of a grant: what puts it off, what keeps the lock
# closed after it, and who hears of it.
package Chaos::Traffic::Endings;

use strict;
use warnings FATAL => 'all';

use Chaos::System qw(nap one_of);

my $GRACE = 6;

# As policies.sql has it.
my $DELAY = 0.3;

sub workloads
{
	my @graceful = (needs => 'extension', settings => [ "lockfence.grace=${GRACE}s", 'lockfence.timeout=1s' ]);
	return (
		{ name => 'pacer', round => \&_release_with_min_hold },
		{ name => 'watcher', sessions => 2, round => \&_watch_for_the_end, stalls => 1 },
		{ name => 'graceful', clients => 4, sessions => 2, round => \&_hold_with_grace, @graceful },
		{ name => 'silent', round => \&_fall_silent_with_grace, @graceful },
		{ name => 'pooled', round => \&_look_on_with_grace, @graceful },
		{ name => 'untied', sessions => 2, round => \&_repeat_an_ephemeral_request, needs => 'this version' },
		{ name => 'delayed', round => \&_end_under_a_delay, needs => 'extension' },
		{ name => 'auditor', round => \&_end_and_read_history, needs => 'extension' });
}

# Asks at once, and again by waiting or after the lock must have opened.
sub _take_over
{
	my ($caller, $lock, $seconds, %facts) = @_;
	return if $caller->acquire($lock, %facts, ttl => 0.05);
	return $caller->acquire($lock, %facts, ttl => 0.05, wait => 0.5) if rand() < 0.5;
	nap($seconds + 0.02);
	return $caller->acquire($lock, %facts, ttl => 0.05);
}

sub _release_with_min_hold
{
	my ($caller) = @_;
	my $lock = 'paced-' . $caller->new_label;
	my $token = $caller->acquire($lock, ttl => one_of(0.05, 1)) or return;
	$caller->release($lock, $token, min_hold => 0.2);
	$caller->is_held($lock, $token);
	$caller->force_release($lock, $token) if rand() < 0.1;
	return _take_over($caller, $lock, 0.2);
}

sub _watch_for_the_end
{
	my ($holder, $watcher) = @_;
	my $lock = 'watched-' . $holder->new_label;
	my $token = $holder->acquire($lock, ttl => 0.2) or return;
	$watcher->start_watch($lock, known => $token, wait => $watcher->patience, behind => 'holder');
	nap(0.05);
	$holder->release($lock, $token) if rand() < 0.5;
	return $watcher->finish;
}

# The lease is shorter than a long outage, and a rival is there when that ends.
sub _hold_with_grace
{
	my ($holder, $rival) = @_;
	my $lock = 'graceful-' . $holder->new_label;
	my @lease = (ttl => 1.5, grace => $GRACE);
	my $function = one_of(qw(acquire acquire acquire_all acquire_shared));
	my $token = $holder->acquire_with_retries($lock, @lease, function => $function) or return;
	my $renewals = 0;

	# It stays through an outage, however quickly its calls fail.
	for (1 .. 300)
	{
		my $renewed = $holder->renew($lock, $token, @lease);
		return if !$renewed && !$holder->was_unknown;
		last if $renewed && ++$renewals == 20;
		$rival->acquire($lock, @lease) if rand() < 0.3;
		$holder->consider_moving;
		nap(0.03);
	}
	return $holder->release($lock, $token);
}

sub _fall_silent_with_grace
{
	my ($caller) = @_;
	my $lock = 'silent-' . $caller->new_label;
	my $token = $caller->acquire($lock, ttl => 0.05, grace => $GRACE) or return;
	nap(0.1);
	return rand() < 0.5
	  ? $caller->is_held($lock, $token)
	  : $caller->acquire($lock, ttl => 0.05, grace => $GRACE);
}

# It never renews, like a holder whose pooler has yet to reconnect after a restart.
sub _look_on_with_grace
{
	my ($caller) = @_;
	my $lock = 'pooled-' . $caller->new_label;
	my $token = $caller->acquire($lock, ttl => 0.6, grace => $GRACE) or return;
	while ($caller->is_held($lock, $token) || $caller->was_unknown)
	{
		$caller->consider_moving;
		nap(0.1);
	}
	return;
}

# Either connection may be the one that has the holder, so the end of neither ends the grant.
sub _repeat_an_ephemeral_request
{
	my ($first, $second) = @_;
	my $lock = 'untied-' . $first->new_label;
	my @request = ($lock, ttl => 2, ephemeral => 1, request => $first->new_label);
	$first->acquire(@request) or return;
	my $token = $second->acquire(@request) or return;
	my ($leaving, $staying) = rand() < 0.5 ? ($first, $second) : ($second, $first);
	$leaving->hang_up;
	nap(0.2);
	$staying->is_held($lock, $token);
	return $staying->release($lock, $token);
}

# Takes a lock and ends the grant in one of the four ways. Returns its token.
sub _take_and_end
{
	my ($caller, $lock, %facts) = @_;
	my $way = one_of(qw(release release force_release force_release expire expire hang_up));
	my $ttl = $way eq 'expire' ? 0.05 : 0.5;
	my $token = $caller->acquire($lock, %facts, ttl => $ttl, ephemeral => $way eq 'hang_up') or return;
	if ($way eq 'expire') { nap($ttl) }
	elsif ($way eq 'hang_up') { $caller->hang_up; nap(0.05) }
	else { $caller->$way($lock, $token) }
	return $token;
}

sub _end_under_a_delay
{
	my ($caller) = @_;
	my $lock = 'delayed-' . $caller->new_label;
	_take_and_end($caller, $lock, delay => $DELAY) or return;
	_take_over($caller, $lock, $DELAY, delay => $DELAY);
	return nap(0.02);
}

sub _end_and_read_history
{
	my ($caller) = @_;
	my $lock = 'audited-' . $caller->new_label;
	_take_and_end($caller, $lock, wait => 0.5) for 1 .. 5;
	$caller->ensure_connected;
	return $caller->call(
		history => $lock,
		{}, q{SELECT string_agg(token || ':' || reason, ',') FROM lockfence.history WHERE name = $1}, $lock);
}

1;
