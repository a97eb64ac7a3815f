# Sound failovers: leases survive, tokens rise, and standbys refuse lock calls.

use strict;
use warnings;

use Lockfence::Calls qw(acquire $IMPATIENT);
use Lockfence::Session;
use Lockfence::Cluster;
use Test::More;

my $cluster  = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");
my $admin = Lockfence::Session->new($cluster->primary);

$admin->run($_)
	for 'CREATE TABLE report (body text, fence_token bigint)',
	q{SELECT lockfence.protect('report')},
	'CREATE ROLE app LOGIN', 'GRANT USAGE ON SCHEMA lockfence TO app';
my $leader = acquire($admin, 'leader');
$admin->run(q{INSERT INTO report VALUES ('first', $1)}, $leader);

sub documented_connstr {
	my $hosts = join q{,}, map { $_->host } reverse $cluster->nodes;
	my $ports = join q{,}, map { $_->port } reverse $cluster->nodes;
	return Lockfence::Cluster::documented('Connecting', 'text') =~
		s/\n//r . " host=$hosts port=$ports dbname=postgres connect_timeout=180";
}

sub renews_through_every_host {
	return $cluster->primary->safe_psql(
		'postgres',
		"SELECT lockfence.renew('leader', $leader)",
		connstr => documented_connstr()
	);
}

subtest 'a standby shows the locks and refuses the calls' => sub {
	$cluster->catch_up;
	my ($standby) = $cluster->standbys;
	my $reader = Lockfence::Session->new($standby, user => 'app');
	is(
		$reader->outcome(
			q{SELECT name, holder, token, expires_in > '30 minutes' FROM lockfence.locks}),
		"leader|holder|$leader|t",
		'locks'
	);
	is($reader->outcome('SELECT count(*) FROM lockfence.waiters'),            '0', 'waiters');
	is($reader->outcome('SELECT table_name, enforced FROM lockfence.fences'), 'report|t', 'fences');
	is($reader->outcome('SELECT table_name, token FROM lockfence.marks'), "report|$leader",
		'marks');
	is($reader->outcome('SELECT grants FROM lockfence.stats'), '0', 'stats');

	my $caller = Lockfence::Session->new($standby, options => $IMPATIENT);
	for my $call (
		q{SELECT lockfence.acquire('new', 'x')},
		q{SELECT lockfence.try_acquire('leader', 'x')},
		q{SELECT lockfence.acquire('new', 'x', durable => false)},
		q{CALL lockfence.wait_for('new', 'x')},
		q{SELECT lockfence.watch('leader', NULL, '0')},
		'SELECT lockfence.advance_tokens(1)',
		map { "SELECT lockfence.$_('leader', $leader)" }
		qw(renew release is_held force_release guard)
		)
	{
		is($caller->outcome($call), 'ERROR 25006', $call);
		like($caller->error, qr/^HINT: .*target_session_attrs/m, '... with a hint');
	}
	is(renews_through_every_host(), 't', 'the documented connection string finds the primary');
};

# Each round leaves a different standby behind, so only the other has the
# last commits.
for my $round (0, 1) {
	subtest 'failover ' . ($round + 1) => sub {
		my $old = $cluster->primary;
		$cluster->cut_off(($cluster->standbys)[$round]);

		my $released = acquire($admin, "released $round");
		$admin->run('SELECT lockfence.release($1, $2)', "released $round", $released);
		my $retry = "SELECT lockfence.acquire('retried $round', 'x', '1 hour', request_id => 'id')";
		my $retried = $admin->run($retry);
		$admin->run('BEGIN');
		my $uncommitted = acquire($admin, "in a transaction $round");

		$admin = Lockfence::Session->new($cluster->failover);
		is(renews_through_every_host(), 't', 'the holder renews on the new primary');
		is($admin->outcome("SELECT lockfence.try_acquire('$_', 'y')"),
			'NULL', "\"$_\" is still held")
			for 'leader', "in a transaction $round";
		is($admin->outcome($retry), $retried, 'a retry finds its grant');
		is($admin->outcome('SELECT lockfence.renew($1, $2)', "released $round", $released),
			'f', 'a release stands');

		my $next = acquire($admin, "released $round");
		cmp_ok($next, '>', $uncommitted, 'the next token is higher');
		is($admin->outcome(q{INSERT INTO report VALUES ('next', $1)}, $next), q{}, 'it may write');
		is($admin->outcome(q{INSERT INTO report VALUES ('late', $1)}, $retried),
			'ERROR LF001', 'an earlier one not');
		like(
			$admin->outcome(q{SELECT detail FROM lockfence.health WHERE item = 'min_standbys'}),
			qr/has had a synchronous standby/,
			'the memory of the standbys came along'
		);
		$cluster->rejoin($old);
	};
}

subtest 'two failovers with no call between them' => sub {
	my $before = acquire($admin, 'before both');
	my $old    = $cluster->primary;
	$cluster->failover;
	$cluster->rejoin($old);
	$old   = $cluster->primary;
	$admin = Lockfence::Session->new($cluster->failover);

	my $after = acquire($admin, 'after both');
	cmp_ok($after, '>', $before, 'tokens rise');
	cmp_ok($after, '<', 2**53,   'and stay exact as doubles');
	is(renews_through_every_host(), 't', 'the first lease has survived four failovers');
	$cluster->rejoin($old);
};

subtest 'after a failover, its lease ends an ephemeral lock' => sub {
	my $sql   = q{SELECT lockfence.acquire($1, 'x', $2, ephemeral => true)};
	my $long  = $admin->run($sql, 'ephemeral long',  '1 hour');
	my $short = $admin->run($sql, 'ephemeral short', '2 seconds');

	my $successor = Lockfence::Session->new($cluster->failover);
	cmp_ok(
		$successor->run(q{SELECT lockfence.acquire('ephemeral short', 'y', wait => '2 minutes')}),
		'>', $short, 'a waiter gets it then');
	is($successor->outcome(q{SELECT lockfence.is_held('ephemeral long', $1)}, $long),
		't', 'and not before');
};

done_testing();
