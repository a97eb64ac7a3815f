# A session that has not loaded the library stores any lockfence.* setting. None goes unnoticed.

use strict;
use warnings FATAL => 'all';

use Lockfence::Client qw(lockfence use_node);
use Lockfence::Test   qw(attempt doc_block new_node session sql sqlstate wait_until);
use Test::More;

my $node = new_node('server');
use_node($node);
sql($node, 'CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA lockfence TO app');

my $ITEM    = q{SELECT ok, detail FROM lockfence.health WHERE item = 'settings'};
my $ACQUIRE = q{SELECT lockfence.acquire(gen_random_uuid()::text, 'x', '1 hour')};
my $ENQUEUE = q{SELECT lockfence.enqueue('[{"id": "1", "names": ["a"], "holder": "x"}]')};

my $token = sql($node, q{SELECT lockfence.acquire('held', 'x', '1 hour')}, user => 'app');

sub as_app {
	my ($statement) = @_;
	return sqlstate($node, $statement, user => 'app');
}

for my $case (
	[ 'DATABASE postgres',             grace        => '5m',        '22023', qr/Did you mean '5min'/ ],
	[ 'DATABASE postgres',             grace        => '2h',        '22023', qr/from '1s' to '1h'(?!.*Did you)/ ],
	[ 'DATABASE postgres',             grace        => '300',       '22023', qr/Did you mean '300s'/ ],
	[ 'ROLE app',                      grace        => '2 Minutes', '22023', qr/Did you mean '2min'/ ],
	[ 'ROLE app IN DATABASE postgres', grace        => '1m30s',     '22023', qr/It takes(?!.*Did you)/ ],
	[ 'DATABASE postgres',             min_standbys => 'one',       '22023', qr/in digits/ ],
	[ 'ROLE ALL',                      min_standbys => '-2',        '22023', qr/from -1 to 100/ ],
	[ 'DATABASE postgres',             min_standby  => '1',         '00000', qr/Did you mean lockfence[.]min_standbys[?]/ ],
	[ 'DATABASE postgres',             auto_shrink  => 'on',        '00000', qr/no such setting[.](?!.*Did you)/ ],
	[ 'DATABASE postgres',             evict_after  => '1 sec',     '00000', qr/Did you mean '1s'/ ],
	)
{
	my ($scope, $name, $value, $state, $advice) = @{$case};

	subtest "$scope: $name = $value" => sub {
		sql($node, "ALTER $scope SET lockfence.$name = '$value'");
		like(sql($node, $ITEM), qr/^f\|lockfence[.]$name = '$value', set by ALTER $scope: .*$advice/, 'health names it');
		is(as_app($_), $state, "an acquire gives $state") for $ACQUIRE, $ENQUEUE;
		is(as_app("SELECT lockfence.renew('held', $token)"), '00000', 'a holder renews');
		sql($node, "ALTER $scope RESET lockfence.$name");
	};
}
like(sql($node, $ITEM), qr/^t/, 'without them, health is ok');

subtest 'a grace that is overridden, or is the session\'s own' => sub {
	sql($node, q{ALTER DATABASE postgres SET lockfence.grace = '5m'; ALTER ROLE app SET lockfence.grace = '1min'});
	like(lockfence('status')->out, qr/^settings +NO .*Did you mean '5min'/m, 'status names it');
	is(as_app($ACQUIRE), '00000', 'a role with a valid one acquires');

	my $early = session($node);
	sql($node, 'ALTER DATABASE postgres RESET ALL; ALTER ROLE app RESET ALL');
	is($early->sqlstate($ACQUIRE), '22023', 'a session that began with the invalid one does not');
	is($early->sqlstate("SET lockfence.grace = '5min'; $ACQUIRE"), '00000', 'until it sets another');
	is(sqlstate($node, $ACQUIRE, options => '-c lockfence.grace=5m'), '22023', 'one from the options fails');
	like(attempt($node, "SET lockfence.grace = '5m'; $ACQUIRE")->{hint}, qr/'5min'/, 'so does one from SET');
};

subtest 'an invalid grace lasts no longer than a valid one would' => sub {
	for my $case ([ 'BEGIN; SET LOCAL', 'ROLLBACK' ], map { [ 'SET', $_ ] } 'RESET lockfence.grace', 'DISCARD ALL') {
		my ($begin, $end) = @{$case};
		my $pooled = session($node);

		$pooled->run("$begin lockfence.grace = '5m'");
		is($pooled->sqlstate($ACQUIRE), '22023', "it fails after $begin");
		$pooled->run($end);
		is($pooled->sqlstate($ACQUIRE), '00000', "and not after $end");
	}

	my $masked = session($node, options => '-c lockfence.grace=5m');
	is($masked->sqlstate("BEGIN; SET LOCAL lockfence.grace = '1min'; $ACQUIRE; COMMIT"), '00000', 'a valid one hides it');
	is($masked->sqlstate($ACQUIRE), '22023', 'only while that lasts');
};

subtest "the server's files" => sub {
	my $old = session($node);

	for my $case ([ grace => '5m' ], [ min_standbys => 'one' ]) {
		my ($name, $value) = @{$case};

		$old->run($ACQUIRE);
		$node->append_conf('postgresql.conf', "lockfence.$name = '$value'");
		$node->reload;
		ok(wait_until('the reload', sub { $old->sqlstate($ACQUIRE) eq '22023' }), "an invalid $name fails an old session");
		is(as_app($ACQUIRE), '22023', 'and a new one');
		like(sql($node, $ITEM), qr/'$value', set by postgresql[.]conf/, 'health names the file');
		$node->append_conf('postgresql.conf', "lockfence.$name = 0");
		my $between = session($node);
		$between->sqlstate($ACQUIRE);
		$node->reload;
		for my $session ($old, $between) {
			wait_until('the reload', sub { $session->sqlstate($ACQUIRE) eq '00000' });
		}
	}
	like(sql($node, $ITEM), qr/^t/, 'a later line mends it');
};

subtest 'an invalid min_standbys leaves renewals their quorum' => sub {
	my $renew = "SET lockfence.timeout = '1s'; SELECT lockfence.renew('held', $token)";

	sql($node, 'ALTER DATABASE postgres SET lockfence.min_standbys = 1');
	wait_until('a standby is required', sub { as_app($renew) eq 'LF003' });
	sql($node, q{ALTER DATABASE postgres SET lockfence.min_standbys = 'two'});

	# The first outlasts the time for which the keeper remembers a setting.
	is(as_app($renew), 'LF003', 'a renewal still needs a standby') for 1, 2;
	sql($node, 'ALTER DATABASE postgres RESET ALL');
	wait_until('none is required', sub { as_app($renew) eq '00000' });
};

subtest 'the update' => sub {
	sql($node, q{CREATE DATABASE old; ALTER DATABASE old SET lockfence.grace = '5m'});
	sql($node, q{CREATE EXTENSION lockfence VERSION '1.1.0'}, db => 'old');
	like(sql($node, $ITEM), qr/^t/, "another database's settings do not count");
	like(attempt($node, 'ALTER EXTENSION lockfence UPDATE', db => 'old')->{err},
		qr/WARNING.*unknown or invalid.*Did you mean '5min'/s, 'it names them');
};

subtest 'a plain role follows the manual' => sub {
	my $steps = doc_block('docs/sql-reference.md', 'sql', 'ALTER ROLE');

	is(as_app($steps =~ s/5min/5m/r), '22023', 'a wrong value is refused');
	is(as_app($steps), '00000', 'a right one is stored');
	is(sql($node, q{SELECT lockfence.acquire('own', 'x') > 0; SELECT grace FROM lockfence.grants WHERE name = 'own'}, user => 'app'),
		"t\n00:05:00", 'and its next session has it');
};

subtest 'with the library preloaded' => sub {
	sql($node, q{ALTER ROLE app SET lockfence.grace = '5m'});
	$node->append_conf('postgresql.conf', 'shared_preload_libraries = lockfence');
	$node->restart;
	is(as_app($ACQUIRE), '22023', 'a grace that was stored before fails the acquire');
};

done_testing();
