# Policies bind those who are already waiting, and grants that did not ask to be durable.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

$server->run('CREATE ROLE outsider LOGIN; CREATE ROLE team LOGIN; GRANT USAGE ON SCHEMA lockfence TO outsider, team');

subtest 'a waiter that a new policy bars' => sub {
	$server->hold('held');
	my $outsider =
	  $server->enqueue_with($server->session(user => 'outsider'), q{CALL lockfence.wait_for_all('{held,team/a}', 'x')});
	my $member = $server->enqueue_with($server->session(user => 'team'), q{CALL lockfence.wait_for('team/a', 'x')});

	$server->run(q{SELECT lockfence.set_policy('team/', roles => '{team}')});
	is($outsider->sqlstate, '42501', 'is refused');
	is($member->sqlstate,   '00000', 'and keeps no member from a free lock');
};

my %bars = (
	'sets a policy' => q{SELECT lockfence.set_policy('handed/', roles => '{team}')},
	'revokes a role' => 'REVOKE team FROM outsider',
);
for my $how (sort keys %bars) {
	subtest "the releasing transaction $how" => sub {
		my $name = "handed/$how";

		$server->run(q{SELECT lockfence.drop_policy('handed/'); REVOKE team FROM outsider});
		$server->run(q{GRANT team TO outsider; SELECT lockfence.set_policy('handed/', roles => '{team}')})
			if $how =~ /role/;
		my $token    = $server->hold($name);
		my $outsider = $server->enqueue_with($server->session(user => 'outsider'), q{CALL lockfence.wait_for($1, 'x')}, $name);

		$server->run("BEGIN; $bars{$how}; SELECT lockfence.release('$name', $token); COMMIT");
		is($outsider->sqlstate, '42501', 'the barred waiter does not get the lock');
	};
}

subtest 'an answer about a role is not kept past a change' => sub {
	my $outsider = $server->session(user => 'outsider');
	my $take     = q{SELECT lockfence.acquire_shared('kept/a', 'x')};
	my @changes  = (
		[ 'GRANT team TO outsider',                    'REVOKE team FROM outsider' ],
		[ 'ALTER ROLE outsider SUPERUSER',             'ALTER ROLE outsider NOSUPERUSER' ],
		[ 'ALTER DATABASE postgres OWNER TO outsider', 'ALTER DATABASE postgres OWNER TO CURRENT_USER' ],
		[ 'GRANT team TO outsider',                    'ALTER ROLE team RENAME TO former' ]);

	$server->run(q{SELECT lockfence.set_policy('kept/', roles => '{team,pg_database_owner}')});
	for my $change (@changes) {
		$server->run($change->[0]);
		is($outsider->sqlstate($take), '00000', $change->[0]);
		$server->run($change->[1]);
		is($outsider->sqlstate($take), '42501', $change->[1]);
	}
	$server->run('ALTER ROLE former RENAME TO team');
};

subtest 'a member that cannot use the rights of the role' => sub {
	my $take = q{SELECT lockfence.acquire_shared('rights/a', 'x')};

	# From PostgreSQL 16, whoever creates a role becomes such a member of it.
	$server->run('CREATE ROLE creator LOGIN CREATEROLE; CREATE ROLE nominal LOGIN NOINHERIT');
	$server->run('GRANT USAGE ON SCHEMA lockfence TO creator, nominal');
	$server->session(user => 'creator')->run('CREATE ROLE made');
	$server->run(q{GRANT USAGE ON SCHEMA lockfence TO made; SELECT lockfence.set_policy('rights/', roles => '{made}')});
	my $has_options = $server->run('SHOW server_version_num') >= 160_000;
	$server->run('GRANT made TO nominal' . ($has_options ? ' WITH INHERIT FALSE, SET FALSE' : q{}));

	for my $role (qw(creator nominal)) {
		is($server->session(user => $role)->sqlstate($_), '42501', "$role is refused")
			for $take, q{SELECT lockfence.expect_run('rights/a', '1 day')};
	}
	$server->run('GRANT made TO nominal WITH SET TRUE') if $has_options;
	is($server->session(user => 'nominal')->sqlstate("SET ROLE made; $take"), '00000', 'but not once it has become that role');
};

subtest 'health names a policy whose role is gone' => sub {
	my $item = q{SELECT ok, detail FROM lockfence.health WHERE item = 'policies'};

	like($server->run($item), qr/^t/, 'and no other');
	$server->run('ALTER ROLE made RENAME TO remade');
	like($server->run($item), qr/^f.*: 'rights\/' lists made[.] .*set_policy/, 'after a renaming');
	$server->run('REVOKE SELECT ON lockfence.policies FROM PUBLIC');
	like($server->session(user => 'team')->run($item), qr/^f(?!.*(?:rights|made))/, 'but not to a role that may not read policies');

	$server->run(<<~'SQL');
		CREATE ROLE monitor LOGIN;
		CREATE VIEW own_health AS TABLE lockfence.health;
		CREATE VIEW own_metrics AS TABLE lockfence.metrics;
		GRANT SELECT ON own_health, own_metrics TO monitor;
		SQL
	is($server->session(user => 'monitor')->sqlstate("TABLE $_"), '00000', "$_ needs no right on our schema")
		for qw(own_health own_metrics);
	$server->run(q{SELECT lockfence.set_policy('rights/', roles => '{remade}')});
	like($server->run($item), qr/^t/, 'until it is set again');
};

subtest 'the size of policies' => sub {
	my $set  = q{SELECT lockfence.set_policy($1, array_fill('team'::name, ARRAY[$2::int]))};
	my $fill = q{INSERT INTO lockfence.lock_policies SELECT 'full/' || i, $1, NULL, NULL, false FROM generate_series(1, $2) AS i};

	$server->run('DELETE FROM lockfence.lock_policies');
	is($server->outcome($set, 'long/', 1001), 'ERROR 22023', 'a list of 1,001 roles is refused');
	is($server->outcome($set, 'long/', 1000), q{},           'one of 1,000 is not');

	$server->run($fill, '{' . join(',', ('team') x 1000) . '}', 99);
	is($server->outcome($set, 'more/', 1),    'ERROR 54000', 'all lists together have a limit');
	is($server->outcome($set, 'long/', 1000), q{},           'within which one can be replaced');

	$server->run(q{DELETE FROM lockfence.lock_policies WHERE prefix <> 'long/'});
	$server->run($fill, undef, 9999);
	is($server->outcome($set, 'more/', 1), 'ERROR 54000', 'so has the number of policies');
	is($server->outcome($set, 'long/', 1), q{},           'within which one can be replaced');
	$server->run(q{DELETE FROM lockfence.lock_policies WHERE prefix <> 'long/'});
};

# A check for each name would take the keeper a billion look-ups.
subtest 'a longer list from an earlier version' => sub {
	my $take = q{SELECT lockfence.acquire_all(ARRAY(SELECT 'long/' || generate_series(1, 10000)), 'x')};
	my $list = q{UPDATE lockfence.lock_policies SET roles = array_fill('pg_monitor'::name, '{100000}') || $1::name};

	my $bystander = $server->hold('bystander');
	$server->run($list, 'outsider');
	is($server->session(user => 'team')->sqlstate($take),     '42501', 'bars those it does not list');
	is($server->session(user => 'outsider')->sqlstate($take), '00000', 'admits its last role to a large set');
	is($server->run(q{SELECT lockfence.renew('bystander', $1)}, $bystander), 't', 'and a bystander renews');
};

subtest 'durable => false under a delay' => sub {
	$server->run(q{SELECT lockfence.set_policy('slow', delay => '1 hour')});
	$server->run(q{SELECT lockfence.acquire('reserves-tokens', 'x', durable => false)});
	$server->freeze_wal_writer;
	$server->run(q{SELECT lockfence.acquire('slow', 'x', '1 hour', durable => false)});
	$server->crash;
	is($server->run(q{SELECT lockfence.try_acquire('slow', 'rival')}), 'NULL', 'a crash does not free the lock');
};

done_testing();
