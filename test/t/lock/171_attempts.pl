# How attempts end when no call ends them, and finish beside other transactions.

use strict;
use warnings FATAL => 'all';

use Lockfence::Requests qw(request ask_for withdraw);
use Lockfence::Server;
use Test::More;

my $server = Lockfence::Server->new('lockfence.history_rows = 0');

sub try_run {
	my ($name, $holder, $ttl, $session) = @_;
	return ($session // $server)
		->run(q{SELECT token FROM lockfence.acquire_once($1, 'run', $2, $3, '1 hour', ephemeral => $4)},
		$name, $holder, $ttl // '1 hour', $session ? 't' : 'f');
}

sub attempts {
	my ($name) = @_;
	return $server->run(
		q{SELECT coalesce(string_agg(concat_ws(' ', holder, outcome, detail), ', ' ORDER BY token), '')
		  FROM lockfence.attempts WHERE name = $1}, $name
	);
}

sub start_finish { my (@grant) = @_; return $server->session->start(q{SELECT lockfence.finish($1, 'run', $2)}, @grant); }

sub completing {
	my (@grant) = @_;
	my $session = $server->session;

	$session->run('BEGIN');
	$session->run(q{SELECT lockfence.complete($1, 'run', $2)}, @grant);
	return $session;
}

subtest 'a holder goes away' => sub {
	my $session = $server->session;

	try_run('gone', 'a', '1 hour', $session);
	$session->hang_up;
	try_run('gone', 'b', '2 seconds');
	my $keeper = $server->keeper;
	$server->freeze($keeper);
	$server->await(q{SELECT count(*) = 0 FROM lockfence.locks WHERE name = 'gone'});
	is(attempts('gone'), 'a lost disconnected, b lost expired', 'an attempt is lost as soon as its lease is over');
	my $ends = $server->run(q{SELECT ended_at FROM lockfence.attempts WHERE holder = 'b'});
	$server->thaw($keeper);
	$server->await_sweep;
	is(attempts('gone'), 'a lost disconnected, b lost expired', 'and stays so, with the history off');
	is($server->run(q{SELECT ended_at FROM lockfence.attempts WHERE holder = 'b'}), $ends, 'with the same end');
};

subtest 'a grant that nobody was told of' => sub {
	my $token = $server->hold('untold');
	my ($dead, $living) = map { request($_, 'untold', run => 'run') } qw(dead living);

	ask_for($server->session, $dead, $living);
	$server->release('untold', $token);
	is(attempts('untold'), q{}, 'is no attempt');
	withdraw($server, $dead);
	ask_for($server->session, $living);
	is(attempts('untold'), 'living running', 'until it is claimed');
};

subtest 'a crash' => sub {
	my %token = map { $_ => try_run($_, 'a') } qw(running undone finished);

	$server->freeze_wal_writer;
	start_finish('finished', $token{finished})->finish;
	my $open = completing('undone', $token{undone});
	$server->crash;

	is(attempts('running'),                             'a running',   'an attempt lasts as long as its grant');
	is(attempts('finished'),                            'a completed', 'what finish has recorded stands');
	is(start_finish('undone', $token{undone})->finish, 'f',           'and so does the note of complete');
	$server->release('undone', $token{undone});
	is(attempts('undone'), 'a failed', 'whose work was undone');
};

subtest 'finish waits for a transaction that is completing the run' => sub {
	for my $case ([ COMMIT => 't' ], [ ROLLBACK => 'f' ]) {
		my ($end, $expected) = @{$case};
		my $token    = try_run($end, 'a');
		my $work     = completing($end, $token);
		my $finisher = start_finish($end, $token);

		$server->await_sleep($finisher, 'Extension');
		like($server->hold("beside $end"), qr/\A\d+\z/, 'and holds nobody up');
		$work->run($end);
		is($finisher->finish, $expected, "$end decides");
	}

	my $stale = completing('stale', try_run('stale', 'a'));
	$server->run(q{SELECT lockfence.force_release('stale')});
	is(start_finish('stale', try_run('stale', 'b'))->finish, 't', "an earlier holder's is evicted");
	is(attempts('stale'), 'a lost forced, b completed', 'and its attempt is lost');
};

subtest 'stale transactions hand the record to each other beside a finish' => sub {
	my @stale     = map { $server->session } 1 .. 12;
	my @finishers = map { $server->session } 1 .. 12;
	my %answers;

	$server->run('ALTER DATABASE postgres SET lockfence.evict_after = -1');
	$server->terminate($server->keeper);
	for my $name (map { "handed $_" } 1 .. 20) {
		my $token = try_run($name, 'a');

		$_->run('BEGIN') for @stale;
		$stale[0]->run(q{SELECT lockfence.complete($1, 'run', $2)}, $name, $token);
		$server->await_sleep($_->start(q{SELECT lockfence.complete($1, 'run', $2)}, $name, $token), 'Lock') for @stale[ 1 .. $#stale ];
		$server->release($name, $token);
		$token = try_run($name, 'b');
		$_->start(q{SELECT lockfence.finish($1, 'run', $2)}, $name, $token) for @finishers;
		$stale[0]->run('ROLLBACK');

		# Each gives way only once a lock call has been served, which a waiting keeper could not do.
		my @waiting = @stale[ 1 .. $#stale ];
		while (@waiting) {
			my ($next) = grep { !$_->busy } @waiting or next;

			@waiting = grep { $_ != $next } @waiting;
			$next->finish;
			$server->run('SELECT lockfence.ping()');
			$next->run('ROLLBACK');
		}
		$answers{ $_->finish }++ for @finishers;
	}
	is_deeply([ keys %answers ], ['t'], 'the keeper waits for none of them');
};

subtest 'two transactions reach the limit of jobs together' => sub {
	my $expect   = q{SELECT count(lockfence.expect_run($1 || i, '1 day')) FROM generate_series(1, 600) AS i};
	my @sessions = map { $server->session } 1, 2;

	$_->run('BEGIN') for @sessions;
	is(join(', ', map { $_->outcome($expect, $_->pid . q{/}) } @sessions), '600, ERROR 54000', 'the second is refused');
	$sessions[1]->run('ROLLBACK');
	$sessions[0]->run('COMMIT; BEGIN; SELECT lockfence.expect_run(name, NULL) FROM lockfence.jobs');
	is($sessions[1]->outcome($expect, 'other/'), 'ERROR 54000', 'also while the first may yet roll back a removal');
	$sessions[0]->run('COMMIT');
};

subtest 'finish wakes those who wait for the run' => sub {
	my $token  = try_run('awaited', 'a');
	my $waiter = $server->enqueue_with($server->session, q{SELECT state FROM lockfence.acquire_once('awaited', 'run', 'b', wait => '1 hour')});

	start_finish('awaited', $token)->finish;
	is($waiter->finish, 'done', 'before the release');
};

subtest 'complete cannot reach the keeper' => sub {
	my $token   = try_run('unheard', 'a');
	my $keeper  = $server->keeper;
	my $session = $server->session(options => '-c lockfence.timeout=100ms');

	$server->freeze($keeper);
	is($session->outcome(q{SELECT lockfence.complete('unheard', 'run', $1)}, $token), 'ERROR LF004', 'it fails');
	$server->thaw($keeper);
	is(start_finish('unheard', $token)->finish, 'f', 'and still counts as called');
};

subtest 'the newest 100,000 are kept' => sub {
	my ($onlooker, $keeper) = ($server->session, $server->keeper);

	$server->freeze($keeper);
	$server->run(<<~'SQL');
		INSERT INTO lockfence.ended_attempts
		SELECT number, -number, now(), now(), 'restored', 'run', 'holder', 'failed'
		FROM generate_series(1001, 104000) AS number
		SQL
	$onlooker->run('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	$server->thaw($keeper);
	$server->release('newest', try_run('newest', 'a'));
	$server->await('SELECT count(*) = 100000 FROM lockfence.ended_attempts');
	is(attempts('newest') . attempts('gone'), 'a failed', 'and the oldest go');
	cmp_ok($server->run(q{SELECT min(number) FROM lockfence.ended_attempts}), '==', 4002, 'in their order');
	cmp_ok($onlooker->run(q{SELECT max(n) FROM (SELECT count(*) AS n FROM lockfence.ended_attempts WHERE xmax::text <> '0' GROUP BY xmax::text) AS batches}),
		'<', 1100, 'a slice in each batch, so that no call waits for long');
};

done_testing();
