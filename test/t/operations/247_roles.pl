# What the manual's monitoring role, and a database's owner, can do.

use strict;
use warnings;

use Lockfence::Client qw(lockfence use_node);
use Lockfence::Server;
use Lockfence::Test qw(doc_blocks sql);
use Test::More;

my $server = Lockfence::Server->new('fsync = on');
use_node($server->node);

subtest 'the monitoring role' => sub {
	$server->run('CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA lockfence TO app');
	sql($server->node, doc_blocks('docs/monitoring.md', 'sql', 'A role for monitoring'));
	$server->session(user => 'app')->run(q{SELECT lockfence.acquire($1, 'worker', '1 hour')}, $_) for qw(held ended);
	$server->run(q{SELECT lockfence.force_release('ended')});

	my $monitor = $server->session(user => 'monitor');
	my @views   = split /\n/, $server->run(<<~'SQL');
		SELECT oid::regclass FROM pg_class
		WHERE relnamespace = 'lockfence'::regnamespace AND relkind = 'v'
		  AND obj_description(oid, 'pg_class') NOT LIKE 'internal:%'
		SQL
	cmp_ok(scalar @views, '>', 10, 'there are views');
	is($monitor->sqlstate("TABLE $_"), '00000', "it reads $_") for @views;

	local $ENV{PGUSER} = 'monitor';
	for my $case ([ list => qr/^held +worker/m ], [ status => qr/^fsync +yes/m ], [ history => qr/ ended .* forced /m ]) {
		my $run = lockfence($case->[0]);
		is($run->code . $run->err, 0, "it runs $case->[0]");
		like($run->out, $case->[1], 'and sees what others do');
	}

	my @refused = (
		(map { "SELECT lockfence.$_('free', 'm')" } qw(acquire try_acquire acquire_shared try_acquire_shared)),
		(map { "SELECT lockfence.$_('{free}', 'm')" } qw(acquire_all try_acquire_all acquire_any)),
		(map { "CALL lockfence.$_('free', 'm')" } qw(wait_for wait_for_shared)),
		q{CALL lockfence.wait_for_all('{free}', 'm')},
		q{SELECT lockfence.acquire_once('free', 'today', 'm')},
		q{SELECT lockfence.release(name, token) FROM lockfence.locks},
		q{SELECT lockfence.force_release('held')},
		q{SELECT lockfence.drop_policy('')});
	is($monitor->sqlstate($_), '42501', "refused: $_") for @refused;
	my $run = lockfence(qw(run free -- echo ran));
	is($run->code . $run->out, 69, 'nor does it run a command under a lock');
};

subtest "the database's owner" => sub {
	$server->run('CREATE ROLE owner LOGIN');
	$server->new_database('owned', 'OWNER owner')->run('GRANT USAGE ON SCHEMA lockfence TO owner');
	my $client = $server->session(user => 'owner', dbname => 'owned');
	$client->run(q{SELECT lockfence.acquire('job', 'worker', '1 hour')});
	$server->await(q{SELECT count(*) = 2 FROM pg_stat_activity WHERE datname = 'owned'});

	ok($server->keeper('owned'), 'has a keeper in it');
	is($server->session(user => 'owner')->sqlstate('DROP DATABASE owned WITH (FORCE)'), '00000', 'and drops it by force');
};

done_testing();
