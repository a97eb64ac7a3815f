# Leases with grace, through outages that are longer than they are. Times are the server's own,
# so a slow machine changes no verdict.

use strict;
use warnings;

use List::Util qw(all any);
use Lockfence::Cluster;
use Lockfence::Test qw(session wait_until);
use Time::HiRes     qw(time);
use Test::More;

my $TTL         = 6;
my $AFTER_START = 20;

my $cluster = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");
my $admin   = session($cluster->primary);

sub take {
	my ($name, $grace, $ttl) = @_;

	$admin->run("SET lockfence.grace = '$grace'");
	my $token = $admin->run(q{SELECT lockfence.acquire_all($1, 'holder', $2)}, "{$name}", ($ttl // $TTL) . ' s');
	$admin->run('RESET lockfence.grace');
	return $token;
}

sub outlast {
	my ($since, $seconds, $meanwhile) = @_;
	return wait_until('the leases have run out', sub { $meanwhile->() if $meanwhile; time > $since + $seconds });
}

sub end_the_keeper {
	return $admin->run(
		q{SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type = 'lockfence keeper'});
}

# No keeper waits for a whole second.
sub call_and_end_the_keeper {
	my ($failure) = @_;
	my $call = q{SELECT lockfence.try_acquire(gen_random_uuid()::text, 'caller')};

	is($admin->sqlstate("SET LOCAL lockfence.timeout = '300ms'; $call"), $failure, 'a call is not confirmed');
	return end_the_keeper();
}

sub rival_gets {
	my ($name) = @_;
	return $admin->run(q{SELECT lockfence.try_acquire($1, 'rival', '1 hour') IS NOT NULL}, $name);
}

# Seconds from the grant to its end, once that has come.
sub lifetime {
	my ($name) = @_;
	my $from = q{FROM lockfence.history WHERE name = $1 AND holder = 'holder'};

	$admin->await("SELECT count(*) = 1 $from", $name);
	return $admin->run("SELECT extract(epoch FROM ended_at - acquired_at) $from", $name);
}

my %outages = (
	'a restart' => [ sub { $cluster->stop($cluster->primary) }, sub { $cluster->start($cluster->primary) } ],
	'a failover' => [ sub { $cluster->stop($cluster->primary) }, sub { $cluster->promote } ],
	'frozen standbys' => [ sub { $cluster->freeze($cluster->standbys) }, sub { $cluster->thaw } ],
	'lost standbys'   => [
		sub { $cluster->cut_off($cluster->standbys) },
		sub { $cluster->follow($cluster->standbys) }
	],
);
$outages{'short-lived keepers'} = [ @{ $outages{'frozen standbys'} }, sub { call_and_end_the_keeper('LF003') } ];

my $locker;
$outages{'a locked table'} = [
	sub { ($locker = session($cluster->primary))->run('BEGIN; LOCK lockfence.leases IN SHARE MODE') },
	sub { $locker->run('COMMIT') },
	sub { call_and_end_the_keeper('LF004') }
];

sub failing_keepers {
	my ($cause, $cure) = @_;
	my $call = q{SET LOCAL lockfence.timeout = '2s'; SELECT lockfence.try_acquire('any', 'caller')};

	return [
		sub { ($locker = session($cluster->primary))->run($cause); end_the_keeper() },
		sub { $locker->run($cure) },
		sub { is($admin->sqlstate($call), 'LF004', 'a call fails') }
	];
}
$outages{'keepers that cannot start'} = failing_keepers('BEGIN; LOCK lockfence.origin', 'COMMIT');
$outages{'keepers that cannot serve'} = failing_keepers(
	'ALTER INDEX lockfence.leases_name RENAME TO missing',
	'ALTER INDEX lockfence.missing RENAME TO leases_name');

my @in_order = (
	'a restart',
	'frozen standbys',
	'short-lived keepers',
	'a locked table',
	'keepers that cannot start',
	'keepers that cannot serve',
	'lost standbys',
	'a failover');

for my $outage (@in_order) {
	subtest $outage => sub {
		my ($begin, $end, $meanwhile) = @{ $outages{$outage} };
		my $token = take("$outage 1,$outage 2", '5min');

		take("$outage $_->[0]", $_->[1]) for [ dead => '5min' ], [ plain => 0 ], [ brief => '1s' ];
		my $taken_at = time;

		# Unless it is replaced, the keeper must notice by itself: nobody calls while the quorum is away.
		$begin->();
		outlast($taken_at, $TTL + 2, $meanwhile);
		$end->();
		$admin = session($cluster->primary);

		is(rival_gets("$outage 1"), 'f', 'a rival does not get in first');
		is($admin->run('SELECT count(*) FROM lockfence.grants WHERE token = $1', $token), 2, 'the view agrees');
		is($admin->sqlstate("BEGIN; SELECT lockfence.guard('$outage 1', $token); COMMIT"), '00000', 'so does a guard');
		is(
			$admin->run(q{SELECT bool_and(renewed) FROM lockfence.renew_all($1, ARRAY[$2::bigint], '1 hour')},
				"{$outage 1,$outage 2}", $token),
			't',
			'the holder renews with its token');

		is(lifetime("$outage plain") + 0, $TTL, 'a lease without grace has ended on time');
		cmp_ok(lifetime("$outage brief"), '<=', $TTL + 1, 'grace is a limit');
		my $left = $admin->run(
			'SELECT extract(epoch FROM max(expires_in)) FROM lockfence.grants WHERE name = $1', "$outage dead");
		my $to_come_back = $outage =~ /restart|failover/ ? $AFTER_START : $TTL;
		ok($left eq 'NULL' || $left <= $to_come_back, "a dead holder has $to_come_back s from the end of the outage");
		ok($admin->run(<<~'SQL', "$outage dead") >= $AFTER_START, 'and no less') if $to_come_back == $AFTER_START;
			SELECT extract(epoch FROM max(ends_at) - pg_postmaster_start_time())
			FROM (SELECT expires_at FROM lockfence.grants WHERE name = $1
				UNION ALL SELECT ended_at FROM lockfence.history WHERE name = $1) AS known (ends_at)
			SQL
	};
}

subtest 'a dead holder is replaced' => sub {
	$admin->run(q{SELECT lockfence.acquire('a failover dead', 'rival', wait => '1 minute')});
	cmp_ok(lifetime('a failover dead'), '>', $TTL + 2, 'after its extension');
};

subtest 'while the database is well' => sub {

	# A stall of the machine is a real outage, so one try in a few is enough.
	my $try = 0;
	ok(wait_until('a lease ends on time', sub { take('silent ' . ++$try, '5min', 1); lifetime("silent $try") == 1 }),
		'a silent holder loses its lock on time');

	my $is_over = sub {
		my $name = 'forced ' . ++$try;

		take($name, '5min', 0.2);
		$admin->await('SELECT count(*) = 0 FROM lockfence.grants WHERE name = $1', $name);
		return $admin->run('SELECT lockfence.force_release($1)', $name) eq 'f';
	};
	ok(wait_until('five leases in a row are over', sub { all { $is_over->() } 1 .. 5 }), 'and cannot be forced after that');
};

subtest 'a keeper that gives way for a copy of its database' => sub {
	my $try = 0;
	my $ends_on_time = sub {
		my $source = 'source' . ++$try;

		$admin->run("CREATE DATABASE $source");
		my $holder = session($cluster->primary, dbname => $source);
		$holder->run($_) for $ENV{LOCKFENCE_CREATE}, q{SET lockfence.grace = '5min'}, q{SELECT lockfence.acquire('job', 'dead', '2 s')};
		my $taken_at = time;
		$holder->quit;
		$admin->run("CREATE DATABASE copy$try TEMPLATE $source");
		outlast($taken_at, 3);
		return session($cluster->primary, dbname => $source)->run(q{SELECT lockfence.try_acquire('job', 'rival') IS NOT NULL}) eq 't';
	};
	ok((any { $ends_on_time->() } 1 .. 5), 'starts no outage');
};

subtest 'a lease runs out just as the standbys freeze' => sub {
	my ($holder, $pair) = map { session($cluster->primary) } 1 .. 2;

	$holder->run(q{SET lockfence.grace = '5min'; SET lockfence.timeout = '30s'; SELECT lockfence.ping()});
	$cluster->freeze($cluster->standbys);
	my $token = $holder->run(q{SELECT lockfence.acquire('doubtful', 'holder', '200 ms', durable => false)});
	outlast(time, 0.2);
	$holder->start(q{SELECT lockfence.renew('doubtful', $1)}, $token);
	$pair->start(q{SELECT lockfence.try_acquire_all('{doubtful,free}', 'pair')});
	wait_until('the pair is queued or refused', sub { !$pair->busy || $admin->run('SELECT count(*) FROM lockfence.waiters') });
	like($admin->outcome(q{SELECT lockfence.acquire('free', 'other', durable => false)}), qr/\A\d+\z/, 'a free lock is not refused meanwhile');
	is($holder->finish, 't',    'the holder renews without the quorum');
	is($pair->finish,   'NULL', 'and nobody gets in first');
	$cluster->thaw;
};

subtest 'an end that was reported' => sub {
	my $token = take('reported', '5min', 0.5);

	$admin->await(q{SELECT NOT lockfence.is_held('reported', $1)}, $token);
	my $held_back = take('held back', '5min');
	$admin->run(q{SELECT lockfence.release('held back', $1, '1 second')}, $held_back);
	my $released_at = time;
	$cluster->stop($cluster->primary);
	outlast($released_at, 1);
	$cluster->start($cluster->primary);
	$admin = session($cluster->primary);

	is($admin->run(q{SELECT lockfence.renew('reported', $1)}, $token), 'f', 'is not undone');
	is(rival_gets('held back'), 't', 'and a min_hold is not lengthened');
};

subtest 'restarts in quick succession' => sub {
	take('forgotten', '3s', 2);
	my $taken_at = time;

	until (time > $taken_at + 5) {
		$cluster->stop($cluster->primary);
		$cluster->start($cluster->primary);
		$admin = session($cluster->primary);
		$admin->run('SELECT lockfence.ping()');
	}
	is(rival_gets('forgotten'), 't', 'do not keep a lock past its grace');
	cmp_ok(lifetime('forgotten'), '<=', 5, 'as the history shows');
};

subtest 'a rival that comes long after a restart' => sub {
	take('unasked', '5min', 1);
	$cluster->stop($cluster->primary);
	$cluster->start($cluster->primary);
	outlast(time, 3);
	$admin = session($cluster->primary);
	my $first_call_at = $admin->run('SELECT lockfence.lease_clock()');

	$admin->run('SELECT lockfence.ping(); SELECT lockfence.ping()');
	is($admin->run(<<~'SQL', $first_call_at, "$AFTER_START s"), 't', 'finds that the outage ended with the restart, and not with its call');
		SELECT max(ends_at) < $1::timestamptz + $2::interval
		FROM (SELECT expires_at FROM lockfence.grants WHERE name = 'unasked'
			UNION ALL SELECT ended_at FROM lockfence.history WHERE name = 'unasked') AS known (ends_at)
		SQL
};

subtest 'a grace that lacks its unit' => sub {
	is($admin->sqlstate('SET lockfence.grace = 300'), '22023', 'is refused');
	like($admin->error, qr/Give a unit/, 'with a hint');
	is($admin->sqlstate('ALTER SYSTEM SET lockfence.grace = 300'), '22023', 'by ALTER SYSTEM too');

	my $early = session($cluster->primary, options => '-c lockfence.grace=300');
	is($early->sqlstate(q{SELECT lockfence.acquire('unitless', 'holder')}), '22023', 'one set before the library was loaded fails the acquire');
	is($early->sqlstate(q{SET lockfence.grace = 0; SELECT lockfence.acquire('unitless', 'holder')}), '00000', 'until it is mended');

	$cluster->primary->append_conf('postgresql.conf', 'lockfence.grace = 30');
	$cluster->primary->reload;
	$admin->await(q{SELECT current_setting('lockfence.grace') = '30ms'});
	is($admin->sqlstate(q{SELECT lockfence.acquire('reloaded', 'holder')}), '22023', 'so does one that a reload brings');
	$cluster->primary->append_conf('postgresql.conf', 'lockfence.grace = 0');

	$admin->run('CREATE ROLE stored SUPERUSER LOGIN');
	session($cluster->primary)->run('ALTER ROLE stored SET lockfence.grace = 300');
	$cluster->primary->append_conf('postgresql.conf', 'shared_preload_libraries = lockfence');
	$cluster->primary->restart;
	is(session($cluster->primary, user => 'stored')->sqlstate(q{SELECT lockfence.acquire('preloaded', 'holder')}),
		'22023', 'so does one that a role has, with the library preloaded');
};

done_testing();
