# Clock steps, time zones and daylight saving neither end nor stretch a lease.

use strict;
use warnings;

use List::Util       qw(any);
use Lockfence::Calls qw(acquire await_unlocked start_call terminate_keeper);
use Lockfence::Clock;
use Lockfence::Session;
use Lockfence::Test qw(new_node);
use Test::More;
use Time::Local qw(timegm_modern);

my $HOUR = 3600;

my $node  = new_node('server');
my $clock = Lockfence::Clock->new($node->basedir . '/clock');
my $admin;

sub crash_and_start_at {
	my ($seconds) = @_;
	$node->stop('immediate');
	$clock->shift_to($seconds);
	$clock->start(sub { $node->start });
	$admin = Lockfence::Session->new($node);
	return;
}

sub take {
	my ($name, $ttl) = @_;
	return $admin->run(q{SELECT lockfence.acquire($1, 'holder', $2)}, $name, $ttl);
}

sub is_held {
	my ($name, $token) = @_;
	return $admin->outcome('SELECT lockfence.is_held($1, $2)', $name, $token);
}

sub has_about_ten_minutes_left {
	my ($name, $description) = @_;
	is(
		$admin->outcome(
			q{SELECT expires_in BETWEEN '5 minutes' AND '10 minutes' FROM lockfence.locks WHERE name = $1},
			$name
		),
		't',
		$description
	);
	return;
}

sub taken_by_a_waiter {
	my ($name, $token) = @_;
	my $next =
		$admin->outcome(q{SELECT lockfence.try_acquire($1, 'next', wait => '1 minute')}, $name);
	ok($next =~ /^\d+$/ && $next > $token, "\"$name\" passes on when it ends") or diag $next;
	return;
}

sub clock_health {
	return $admin->run(q{SELECT ok, detail FROM lockfence.health WHERE item = 'clock'});
}

crash_and_start_at(0);

for my $step ($HOUR, -$HOUR) {
	subtest "the clock steps by $step seconds" => sub {
		my $long   = take("long $step", '10 minutes');
		my $waiter = start_call($node,
			"SELECT lockfence.acquire('long $step', 'next', '10 minutes', '10 minutes')");
		$admin->await('SELECT count(*) = 1 FROM lockfence.waiters');
		my $ended = take("ended $step", '1 second');
		await_unlocked($admin, "ended $step");
		my $short = take("short $step", '1 second');
		like(clock_health(), qr/^t/, 'health is content');

		$clock->shift_to($step);
		cmp_ok(abs($admin->run('SELECT extract(epoch FROM clock_timestamp())') - time - $step),
			'<', $HOUR / 10, 'the server sees the step');
		is(is_held("long $step",  $long),  't', 'a live lease lives');
		is(is_held("ended $step", $ended), 'f', 'an ended one stays ended');
		has_about_ten_minutes_left("long $step", 'the time left is the same');
		taken_by_a_waiter("short $step", $short);
		my $direction = $step > 0 ? 'ahead of' : 'behind';
		like(clock_health(), qr/^f\|.* 3[56]\d\d seconds $direction /, 'health reports the step');

		terminate_keeper($admin);
		is(is_held("long $step", $long), 't', 'a new keeper goes by the same clock');
		ok($waiter->busy, 'a wait does not end');
		$admin->run('SELECT lockfence.release($1, $2)', "long $step", $long);
		cmp_ok($waiter->finish, '>', $long, 'until the release');

		$clock->shift_to(0);
		has_about_ten_minutes_left("long $step",
			'a lease from the wrong time outlasts the correction');
	};
}

# The step moves the server's start to a time at which the keeper was idle.
subtest 'a small step back is not taken for an outage' => sub {
	my $lifetime = q{SELECT extract(epoch FROM ended_at - acquired_at) FROM lockfence.history WHERE name = $1};
	my $try      = 0;

	# A stall of the machine is a real outage, so one try in a few is enough.
	my $on_time = sub {
		my $name = 'with grace ' . ++$try;

		crash_and_start_at(0);
		$admin->run(q{SET lockfence.grace = '5min'});
		take($name, '4 seconds');
		$clock->shift_to(-2 - $admin->run('SELECT ceil(extract(epoch FROM now() - pg_postmaster_start_time()))'));
		$admin->await("SELECT EXISTS ($lifetime)", $name);
		return $admin->run($lifetime, $name) == 4;
	};
	ok((any { $on_time->() } 1 .. 5), 'a lease with grace ends on time');
	crash_and_start_at(0);
};

subtest 'the server restarts an hour earlier' => sub {
	my $long = take('long', '10 minutes');
	$admin->run(q{SELECT lockfence.release('cron', $1, min_hold => '10 minutes')},
		take('cron', '10 minutes'));

	# No sweep has had time to record these ends: only the answers have.
	my %ended = map { $_ => take($_, '1 second') } qw(is_held renew);
	await_unlocked($admin, $_) for keys %ended;
	my $short = take('short', '2 seconds');
	is($admin->outcome("SELECT lockfence.$_('$_', $ended{$_})"), 'f', "$_ reports an end")
		for sort keys %ended;

	crash_and_start_at(-$HOUR);
	is(is_held($_, $ended{$_}), 'f', "the end that $_ reported is not undone") for sort keys %ended;
	has_about_ten_minutes_left($_, "\"$_\" has no more left than it was given") for qw(long cron);
	taken_by_a_waiter('short', $short);
	is(is_held('long', $long), 't', 'a live lease lives');
};

subtest 'a lease that a restart has cut short' => sub {
	my $query  = q{SELECT expires_at FROM lockfence.locks WHERE name = 'long'};
	my $before = $admin->run($query);
	terminate_keeper($admin);
	take('new keeper', '1 minute');
	is($admin->outcome($query), $before, 'a new keeper leaves its end alone');
};

subtest 'the server restarts an hour later' => sub {
	my $day = take('day', '1 day');
	crash_and_start_at($HOUR);
	is(is_held('day', $day), 't', 'a lease that outlasts the difference lives');
	cmp_ok(acquire($admin, 'long'), '>', $day, 'a shorter one has ended, and tokens rise');
};

# Noon before Berlin's clocks go forward, and before they go back.
for my $date ([ 2036, 3, 29 ], [ 2036, 10, 25 ]) {
	my ($year, $month, $day) = @{$date};
	subtest "daylight saving after $year-$month-$day" => sub {
		crash_and_start_at(timegm_modern(0, 0, 12, $day, $month - 1, $year) - time);
		$admin->run(q{SET timezone = 'Europe/Berlin'});
		isnt($admin->run(q{SELECT now() + '1 day' = now() + '24 hours'}),
			't', "Berlin's next day is not 24 hours");

		my $token = take("dst $month", '1 day');
		for my $zone (qw(Europe/Berlin Pacific/Kiritimati Pacific/Pago_Pago)) {
			$admin->run("SET timezone = '$zone'");
			is(
				$admin->outcome(
					q{SELECT extract(epoch FROM expires_at - acquired_at)::int, expires_in > '23:50'
                      FROM lockfence.locks WHERE token = $1}, $token
				),
				'86400|t',
				"seen from $zone, a lease of a day is"
			);
		}
	};
}

done_testing();
