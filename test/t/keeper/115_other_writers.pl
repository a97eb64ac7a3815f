# What an administrator or a restore may do to the keeper's tables and sequence while it runs.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

subtest 'setval between two grants that are not durable' => sub {
	my $sloppy = q{SELECT lockfence.acquire($1, 'x', durable => false)};
	my $latest = $server->run($sloppy, 'first');

	for my $change ('1000000, false', '2000000, true', '5, false', '5, true') {
		my ($value) = $change =~ /(\d+)/;

		$server->run("SELECT setval('lockfence.tokens', $change)");
		my $token = $server->run($sloppy, $change);
		ok($token > $latest && $token >= $value, "($change) gives a token above every earlier one");
		$latest = $token;
	}
};

subtest 'rows that change under the keeper' => sub {
	my $token = $server->hold('edited');

	$server->run(q{CREATE TABLE saved AS SELECT * FROM lockfence.leases WHERE name = 'edited'});
	$server->run(q{DELETE FROM lockfence.leases WHERE name = 'edited'});
	is($server->is_held('edited', $token), 'f', 'a deleted grant is gone');

	$server->release('edited', $server->hold('edited'));
	$server->run(
		'BEGIN; SET LOCAL session_replication_role = replica; INSERT INTO lockfence.leases TABLE saved; COMMIT');
	is($server->is_held('edited', $token), 't', 'a restored one is back');
	is($server->run(q{SELECT lockfence.try_acquire('edited', 'rival')}), 'NULL', 'and keeps others out');
};

subtest 'an expression index' => sub {
	my $session = $server->session;
	my $token   = $server->hold('indexed');
	my %calls   = (
		leases         => q{acquire('new', 'x')},
		completed_runs => "complete('indexed', 'run', $token)",
		ended_grants   => q{force_release('indexed')},
	);

	for my $table (qw(leases completed_runs ended_grants)) {
		$server->run("CREATE INDEX added ON lockfence.$table (lower(name))");
		$session->outcome("SELECT lockfence.$calls{$table}");
		like($session->error, qr/cannot maintain index "added"/, "on $table gives a clear error");
		$server->run('DROP INDEX lockfence.added');
		is($session->sqlstate("SELECT lockfence.$calls{$table}"), '00000', 'until it is dropped');
	}
};

done_testing();
