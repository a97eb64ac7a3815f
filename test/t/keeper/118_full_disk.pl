# While no table or index can grow, only the call that needs room fails.

use strict;
use warnings FATAL => 'all';

use Lockfence::Disk;
use Lockfence::Server;
use Lockfence::Wait qw(wait_until);
use Test::More;

my $DISK_FULL = 'ERROR 53100';
my $disk      = Lockfence::Disk->new;
my $server    = $disk->start(sub { Lockfence::Server->new });
my ($bystander, $keeper);

# Far more rows than the table has room for, whatever has been released.
my $LARGE_SET = q{SELECT lockfence.acquire_all(ARRAY(SELECT 'large-' || generate_series(1, 10000)), 'large', '1 hour')};

sub renew_bystander { return $server->outcome(q{SELECT lockfence.renew('bystander', $1)}, $bystander); }

# Takes locks until one is refused, so that the table's pages are as full as they get.
sub use_up_room {
	my ($prefix) = @_;

	$disk->fill;
	for my $number (1 .. 20_000) {
		my $outcome = $server->outcome(q{SELECT lockfence.acquire($1, 'filler', '1 hour')}, "$prefix-$number");
		next if $outcome =~ /\A\d+\z/;
		is($outcome,                           $DISK_FULL, 'the acquire that needs a new page is refused');
		is($server->holder("$prefix-$number"), 'NULL',     'and holds nothing');
		return "$prefix-$number";
	}
	return fail('the disk fills');
}

# Returns the outcomes of statements that the keeper finds all at once, in this order.
sub in_one_batch {
	my (@statements) = @_;
	my @sessions     = map { $server->session } @statements;
	my $pid          = $server->keeper;

	$server->freeze($pid);
	$server->await_sleep($sessions[$_]->start($statements[$_]), 'Extension') for 0 .. $#statements;
	$server->thaw($pid);
	return [ map { $_->finish } @sessions ];
}

sub scenario {
	my ($description, $steps) = @_;

	return subtest $description => sub {
		$server->session->run_again_if_cancelled('DROP EXTENSION lockfence');
		$server->await_exit($keeper) if $keeper;
		$server->run($ENV{LOCKFENCE_CREATE});
		$bystander = $server->hold('bystander');
		$keeper    = $server->keeper;
		$steps->();
		is(renew_bystander(), 't', 'the bystander renews');

		$disk->make_room;
		wait_until('there is room for a large set', sub { $server->outcome($LARGE_SET) =~ /\A\d+\z/ });
		is($server->keeper, $keeper, 'one keeper served throughout');
	};
}

scenario 'the lock table cannot grow' => sub {
	use_up_room('filler');
	my $fillers = q{SELECT array_agg(name) AS names, array_agg(token) AS tokens FROM lockfence.grants WHERE holder = 'filler'};
	my @renewals = split /\n/, $server->run(q{SELECT format('SELECT lockfence.renew(%L, %s)', name, token) FROM lockfence.grants});

	# One statement for all would keep every row version for its own snapshot.
	is(scalar(grep { $server->outcome($_) eq 't' } @renewals), scalar @renewals, "every lock can be renewed, round $_") for 1 .. 3;
	is($server->outcome("SELECT bool_and(renewed) FROM ($fillers) AS f, lockfence.renew_all(names, tokens)"),
		$DISK_FULL, 'all at once they need room');
	is($server->outcome("SELECT bool_and(released) FROM ($fillers) AS f, lockfence.release_all(names, tokens)"),
		't', 'and released');
};

scenario 'an old snapshot keeps the rows that renewals leave behind' => sub {
	my $reader = $server->session;

	$reader->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	use_up_room('filler');
	is($server->outcome(q{SELECT bool_and(lockfence.renew('bystander', $1)) FROM generate_series(1, 200)}, $bystander),
		$DISK_FULL, 'a renewal needs room in the end');
	is($server->is_held('bystander', $bystander), 't', 'and the grant stands');
	$reader->run('COMMIT');
};

scenario 'the table has room, but its index cannot grow' => sub {
	my $token = $server->run(q{SELECT lockfence.acquire_all(ARRAY(SELECT 'gone-' || generate_series(1, 10000)), 'gone')});

	$server->run(q{SELECT lockfence.release_all(ARRAY(SELECT 'gone-' || generate_series(1, 10000)), ARRAY[$1::bigint])}, $token);
	$server->await_sweep;
	$server->run($_) for 'VACUUM lockfence.leases', 'REINDEX TABLE lockfence.leases';
	use_up_room('filler');
	is($server->run(q{SELECT count(*) FROM lockfence.grants WHERE NOT lockfence.is_held(name, token)}),
		0, 'every row in the table is a live grant');
};

scenario 'calls share a batch with one that needs room' => sub {
	my %token = map { $_ => $server->hold($_) } qw(released reused);

	use_up_room('filler');
	my $outcomes = in_one_batch(
		"SELECT lockfence.renew('bystander', $bystander)",
		$LARGE_SET,
		"SELECT lockfence.release('released', $token{released})",
		"SELECT lockfence.release('reused', $token{reused})",
		"SELECT lockfence.acquire('reused', 'second', '1 hour', '1 hour') > $token{reused}",
	);
	is_deeply($outcomes, [ 't', $DISK_FULL, 't', 't', 't' ], 'only that one fails, and a released row is used again');
	is($server->run(q{SELECT count(*) FROM lockfence.grants WHERE holder = 'large'}), 0, 'no part of the set is granted');
	is($server->holder('released'), 'NULL',   'the release stands');
	is($server->holder('reused'),   'second', 'and so does the grant');
};

scenario 'waiters keep their places' => sub {
	my $token   = $server->hold('wanted');
	my @waiters = map { $server->enqueue('wanted', $_) } qw(first second);

	use_up_room('filler');
	is($server->outcome($LARGE_SET), $DISK_FULL,     'a set is refused');
	is($server->queue('wanted'),     'first second', 'the queue is as it was');
	for my $waiter (@waiters) {
		is($server->release('wanted', $token), 't', 'the holder releases');
		like($token = $waiter->finish, qr/\A\d+\z/, 'and the next waiter gets the lock');
	}
};

scenario 'the history cannot grow' => sub {
	my $forced = $server->hold('forced');
	my $brief  = $server->session;

	$brief->run(q{SELECT lockfence.acquire_all(ARRAY(SELECT 'tied-' || generate_series(1, 500)), 'tied', '1 hour', ephemeral => true)});
	$server->hold('brief');
	$disk->fill;
	is($server->outcome(q{SELECT lockfence.force_release('forced')}), 't', 'force_release goes on');
	is($server->is_held('forced', $forced),                           'f', 'and ends the grant');

	my $outcomes = in_one_batch(q{SELECT lockfence.force_release('brief')}, q{SELECT lockfence.acquire('brief', 'holder', '10 ms')});
	is($server->outcome(q{SELECT lockfence.acquire('brief', 'second', '1 hour', '1 hour') > $1}, $outcomes->[1]),
		't', 'a lease expires, and its lock passes on');

	$brief->quit;
	$server->await(q{SELECT count(*) = 0 FROM lockfence.grants WHERE holder = 'tied'});
	is($server->run('SELECT count(*) FROM lockfence.history'), 0, 'the history has given up its rows');

	$disk->make_room;
	wait_until(
		'the history is written again',
		sub {
			$server->outcome(q{SELECT lockfence.acquire('later', 'holder')});
			$server->run(q{SELECT lockfence.force_release('later')});
			return $server->run(q{SELECT count(*) FROM lockfence.history WHERE name = 'later'});
		}
	);
	$disk->fill;
};

done_testing();
