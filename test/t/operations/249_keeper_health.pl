# When lock calls fail for want of a working keeper, health and the metrics say so.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new;

my $ITEM   = q{SELECT ok, detail FROM lockfence.health WHERE item = 'keeper'};
my $METRIC = q{SELECT value FROM lockfence.metrics WHERE labels ->> 'item' = 'keeper'};
my $GAUGES = q{SELECT count(*) FROM lockfence.metrics WHERE name ~ '_(locks|waiters|job_overdue)$'};

like($server->run($ITEM), qr/^t\|No keeper runs/, 'a database that has had no call is ok');

subtest 'a frozen keeper, and one that lacks its table' => sub {
	my $other = $server->new_database('other');
	my $idle  = $server->new_database('idle');

	$_->run('SELECT lockfence.ping()') for $idle, $other, $server;
	$server->run(q{SELECT lockfence.expect_run('job', '1 day')});
	my ($keeper) = $server->keeper;

	$other->run('BEGIN; LOCK lockfence.leases');
	$server->freeze($keeper);
	is($server->session(options => '-c lockfence.timeout=5s')->sqlstate('SELECT lockfence.ping()'), 'LF004', 'a call fails');
	like($server->run($ITEM), qr/^f\|The keeper, process $keeper, has got nothing done/, 'health says so by then');
	is($server->run($METRIC), 0, 'so do the metrics');
	is($server->run($GAUGES), 0, 'which read nothing that the keeper could hold');
	like($server->session(dbname => 'other')->run($ITEM), qr/^f\|.*locked one of its tables/, 'a locked table shows too');
	is($idle->run($ITEM), 't|The keeper is at work.', 'a keeper that is only idle is ok');

	$other->run('COMMIT');
	$server->thaw($keeper);
	$server->await("SELECT ($METRIC) = 1");
	is($server->run($GAUGES), 3, 'the gauges come back with the keeper');
};

subtest 'a keeper that fails' => sub {
	$server->run('ALTER TABLE lockfence.lock_policies RENAME TO elsewhere');
	is($server->outcome('SELECT lockfence.ping()'), 'ERROR LF004', 'a call fails');
	$server->await("SELECT ($METRIC) = 0");
	like($server->run($ITEM), qr/^f\|An error has ended the keeper/, 'health says so');
	$server->run('ALTER TABLE lockfence.elsewhere RENAME TO lock_policies');
	$server->run('SELECT lockfence.ping()');
	is($server->run($METRIC), 1, 'until a call succeeds');
};

done_testing();
