# What an administrator or a restore may do to the keeper's tables and sequence while it runs.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new('max_prepared_transactions = 1');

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

subtest 'writers that are harder to notice' => sub {
	my $writer  = $server->session;
	my $delete  = q{DELETE FROM lockfence.leases WHERE name = 'hidden'};
	my $disable = 'ALTER TABLE lockfence.leases DISABLE TRIGGER announce_change';
	my $enable  = 'ALTER TABLE lockfence.leases ENABLE ALWAYS TRIGGER announce_change';
	my $flood   = q{DO $$ BEGIN FOR n IN 1 .. 400 LOOP CREATE TEMP TABLE t (a text); DROP TABLE t; END LOOP; END $$};
	my %writers = (
		'a prepared transaction'        => [ "BEGIN; $delete; PREPARE TRANSACTION 'p'", q{COMMIT PREPARED 'p'} ],
		'a disabled trigger'            => [ $disable, $delete, $enable ],
		'one disabled for a moment'     => ["$disable; $delete; $enable"],
		'one that stays off, on ANALYZE' => [ $disable, $delete, 'ANALYZE lockfence.leases' ],
		'TRUNCATE'                      => ['TRUNCATE lockfence.leases'],
	);

	for my $name (sort keys %writers) {
		my $token = $server->hold('hidden');

		for my $step (@{ $writers{$name} }) {
			$server->is_held('hidden', $token);
			$writer->run($step);
		}
		is($server->is_held('hidden', $token), 'f', $name);
		$writer->run($enable);
	}

	my $token  = $server->hold('hidden');
	my $keeper = $server->keeper;
	$server->freeze($keeper);
	$writer->run($_) for $delete, $flood;
	$server->thaw($keeper);
	is($server->is_held('hidden', $token), 'f', 'an announcement that is lost among too many');
};

subtest 'maintenance that writes no row' => sub {
	my $renew_all = q{SELECT count(*) FILTER (WHERE lockfence.renew(name, token)) FROM mine};

	# A keeper reports its counts as it exits.
	my $scans = sub {
		$server->terminate($server->keeper);
		return split /[|]/, $server->run(
			q{SELECT pg_stat_get_numscans('lockfence.leases_name'::regclass),
			         pg_stat_get_numscans('lockfence.lock_policies'::regclass),
			         pg_stat_get_numscans('lockfence.origin'::regclass)});
	};

	$server->run(
		q{CREATE TABLE mine AS
		  SELECT n::text AS name, lockfence.acquire(n::text, 'a', '1 hour') AS token
		  FROM generate_series(1, 100) AS n}
	);
	my @before = $scans->();
	$server->run($renew_all);
	for my $command ('ANALYZE %s', 'VACUUM %s', 'GRANT SELECT ON %s TO pg_monitor') {
		$server->run(sprintf $command, 'lockfence.leases, lockfence.lock_policies, lockfence.origin');
		is($server->run($renew_all), 100, sprintf "every lock is renewed after $command", 'the tables');
	}
	my @after = $scans->();

	# Earlier sessions may report a few scans late. Forgetting once would add a hundred.
	is(int(($after[0] - $before[0]) / 100), 1, 'the keeper has looked up each lock once');
	is($after[1] - $before[1], 1, 'and read the policies once');
	is($after[2] - $before[2], 1, 'and the record of the counter');
};

subtest 'an expression index' => sub {
	my $session = $server->session;
	my $token   = $server->hold('indexed');
	my %calls   = (
		leases         => q{acquire('new', 'x')},
		completed_runs => "complete('indexed', 'run', $token)",
	);

	for my $table (qw(leases completed_runs)) {
		$server->run("CREATE INDEX added ON lockfence.$table (lower(name))");
		$session->outcome("SELECT lockfence.$calls{$table}");
		like($session->error, qr/cannot maintain index "added"/, "on $table gives a clear error");
		$server->run('DROP INDEX lockfence.added');
		is($session->sqlstate("SELECT lockfence.$calls{$table}"), '00000', 'until it is dropped');
	}

	my $log_size = -s $server->node->logfile;
	$server->run('CREATE INDEX added ON lockfence.ended_grants (lower(name))');
	is($session->sqlstate(q{SELECT lockfence.force_release('indexed')}), '00000', 'on the history it fails no call');
	ok($server->node->log_contains(qr/cannot maintain index "added"/, $log_size), 'and the log has the error');
	$server->run('DROP INDEX lockfence.added');
};

subtest 'a restored grant beside a new one' => sub {
	my $old = $server->hold('twice');

	$server->run(q{CREATE TABLE dumped AS SELECT * FROM lockfence.leases WHERE name = 'twice'});
	$server->release('twice', $old);
	my $new = $server->hold('twice');
	$server->run('INSERT INTO lockfence.leases TABLE dumped');
	is($server->is_held('twice', $old) . $server->is_held('twice', $new), 'ft', 'only the higher token holds');
};

subtest 'REINDEX of the runs' => sub {
	my $reindexer = $server->session;
	my $keeper    = $server->keeper;

	$reindexer->run('BEGIN; REINDEX TABLE lockfence.completed_runs');
	my $once = $server->enqueue_with($server->session,
		q{SELECT state FROM lockfence.acquire_once('once', 'run', 'x', wait => '1 hour')});
	like($server->outcome(q{SELECT lockfence.acquire('bystander', 'x')}), qr/^\d+$/, 'stalls no other call');
	$reindexer->run('COMMIT');
	is($once->finish,   'granted', 'acquire_once waits for it');
	is($server->keeper, $keeper,   'and the keeper lives');
};

subtest 'a rewrite of the runs during forget' => sub {
	my $token    = $server->hold('job');
	my $rewriter = $server->session;

	$server->run('TRUNCATE lockfence.completed_runs');
	$server->run("SELECT lockfence.complete('job', '$_', $token)") for qw(c b a);
	$rewriter->run('BEGIN; LOCK lockfence.completed_runs IN SHARE MODE');
	my $forgetter = $server->session->start(q{SELECT lockfence.forget('job', 'c')});
	$server->await_sleep($forgetter, 'Lock');
	$rewriter->run('CLUSTER lockfence.completed_runs USING completed_runs_pkey; COMMIT');
	is($forgetter->finish, 't', 'it is forgotten');
	is($server->run(q{SELECT string_agg(run, ' ' ORDER BY run) FROM lockfence.runs}), 'a b', 'and no other');
};

done_testing();
