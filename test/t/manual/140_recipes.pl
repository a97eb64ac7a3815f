# Runs the recipes in the manual, as they stand on the page.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use IPC::Run        ();
use Lockfence::Test qw(doc_blocks);
use Lockfence::Wait qw(now wait_until);
use Test::More;

my $server  = Lockfence::Server->new;
my $recipes = join "\n\n", doc_blocks('docs/recipes.md', 'python'), <<~'PYTHON';
	import sys
	conn, me = psycopg.connect(sys.argv[1], autocommit=True), sys.argv[2]

	def note(text, conn=conn):
	    conn.execute("INSERT INTO notes (who, note) VALUES (%s, %s)", [me, str(text)])

	PYTHON

my @programs;
END { local $? = $?; $_->kill_kill for @programs; }

$server->run('CREATE TABLE notes (id serial, who text, note text)');

# Starts the recipes with a main program. Debian's Python is the one with its psycopg.
sub launch {
	my ($me, $main) = @_;
	my @command =
		('/usr/bin/python3', '-c', $recipes . $main, $server->node->connstr('postgres'), $me);

	push @programs, IPC::Run::start(\@command, \undef);
	return $programs[-1];
}

sub notes {
	my ($who) = @_;
	return $server->run(q{SELECT string_agg(note, ' ' ORDER BY id) FROM notes WHERE who LIKE $1},
		$who);
}

sub await_note {
	my (@note) = @_;
	return $server->await('SELECT count(*) > 0 FROM notes WHERE who = $1 AND note = $2', @note);
}

sub await_waiter {
	my ($holder) = @_;
	return $server->await('SELECT count(*) = 1 FROM lockfence.waiters WHERE holder = $1', $holder);
}

subtest 'elect a leader' => sub {
	my $campaign = 'campaign(conn, me, lambda token: time.sleep(0.05))';
	my $follower = launch('follower', 'follow(conn, note)');
	my $first    = launch('a',        $campaign);
	await_note('follower', 'a');

	my $second = launch('b', $campaign);
	await_waiter('b');
	$server->run(q{SELECT lockfence.force_release('leader')});
	await_note('follower', 'b');
	await_waiter('a');
	is($server->holder('leader'), 'b', 'a deposed leader queues behind its successor');

	$second->signal('KILL');
	$server->await(q{SELECT count(*) = 3 FROM notes WHERE who = 'follower'});
	$first->signal('KILL');
	await_note('follower', 'None');
	is(notes('follower'), 'a b a None', 'the follower hears of each change');
	is($server->run('SELECT expirations FROM lockfence.stats'),
		0, 'a killed leader is replaced before its lease ends');
	$follower->kill_kill;
};

subtest 'keep a lock through a failover' => sub {
	my $worker = launch('survivor', <<~'PYTHON');
		def connect():
		    return psycopg.connect(sys.argv[1], autocommit=True)

		def step(token):
		    try:
		        with connect() as own:
		            note(token, own)
		    except psycopg.Error:
		        pass
		    time.sleep(0.2)

		hold_on(connect, "kept", me, step, timedelta(seconds=5))
		PYTHON
	$server->await(q{SELECT count(*) > 0 FROM notes WHERE who = 'survivor'});
	my $token = $server->run(q{SELECT token FROM lockfence.grants WHERE name = 'kept'});

	$server->restart('immediate', sub { my $end = now() + 6; wait_until('the lease is over', sub { now() > $end }) });
	$server->run(q{DELETE FROM notes WHERE who = 'survivor'});
	await_note('survivor', $token);
	is($server->is_held('kept', $token), 't', 'it goes on with its token');
	$worker->kill_kill;
};

subtest 'run a job exactly once' => sub {
	my $job = 'run_once(conn, "nightly", "monday", me, lambda conn: note("ran"))';

	ok(launch('machine 0', <<~'PYTHON')->finish, 'a failed job passes its error on');
		try:
		    run_once(conn, "nightly", "monday", me, lambda conn: (note("half"), 1 / 0))
		    sys.exit(1)
		except ZeroDivisionError:
		    pass
		PYTHON
	my @machines = map { launch("machine $_", $job) } 1 .. 2;
	ok($_->finish,                        'a machine fires') for @machines;
	ok(launch('machine 3', $job)->finish, 'a late one fires after the job has finished');
	is(notes('machine %'), 'ran', 'the job ran once');
};

subtest 'renew only while the work advances' => sub {
	$server->run('SELECT pg_advisory_lock(1)');

	# It works until it has outlived its first lease, and then hangs.
	my $worker = launch('worker', <<~'PYTHON');
		def items():
		    start = time.monotonic()
		    while time.monotonic() - start < 3.3:
		        time.sleep(0.05)
		        yield "item"
		    note("outlived")
		    conn.execute("SELECT pg_advisory_lock(1)")
		    yield "late"

		try:
		    work_through(conn, "work", me, items(), lambda conn, item: note(item), timedelta(seconds=3))
		except LockLost:
		    note("lost")
		PYTHON
	await_note('worker', 'item');
	my $next  = $server->enqueue('work', 'next');
	my $token = $next->finish;

	$server->run('SELECT pg_advisory_unlock(1)');
	ok($worker->finish, 'the worker ends');
	like(
		notes('worker'),
		qr/^(item )+outlived lost$/,
		'it kept the lock while it worked, and lost it when it hung'
	);
	is($server->is_held('work', $token), 't', 'its successor keeps the lock');
};

subtest 'take several locks' => sub {
	$server->run(
		q{CREATE TABLE accounts AS SELECT name, 0 AS visits FROM unnest('{x,y,z}'::text[]) AS name}
	);
	my $visit = <<~'PYTHON';
		conn.execute("SELECT pg_advisory_lock_shared(2)")
		for _ in range(30):
		    with holding(conn, list(me), me) as token:
		        for name in set(me):
		            visits = value(conn, "SELECT visits FROM accounts WHERE name = %s", name)
		            conn.execute("UPDATE accounts SET visits = %s WHERE name = %s", [visits + 1, name])
		PYTHON

	$server->run('SELECT pg_advisory_lock(2)');
	my @visitors = map { launch($_, $visit) } qw(xyz zyx yzxy);
	$server->await('SELECT count(*) = 3 FROM pg_locks WHERE NOT granted');
	$server->run('SELECT pg_advisory_unlock(2)');
	ok($_->finish, 'a caller with an order of its own finishes') for @visitors;
	is($server->run('SELECT DISTINCT visits FROM accounts'), 90, 'no update is lost');
};

subtest 'spread shards over workers' => sub {
	my $serve = 'serve_shards(conn, [f"shard-{n}" for n in range(256)], me, lambda mine: time.sleep(0.3), timedelta(seconds=6))';
	my $spread = q{
		SELECT count(*) = $1 AND sum(shards) = 256 AND max(shards) = $2
		FROM (SELECT count(*) AS shards FROM lockfence.grants WHERE name LIKE 'shard-%' GROUP BY holder) AS workers};
	my @workers = map { launch("worker $_", $serve) } 0 .. 7;

	$server->await($spread, 8, 32);
	pass('eight workers have 32 shards each');

	$workers[0]->signal('KILL');
	$server->await($spread, 7, 37);
	is(
		$server->run(q{
			SELECT count(*) >= 32, bool_and(ended_at - renewed_at = '6 seconds') FROM lockfence.history
			WHERE holder = 'worker 0' AND name LIKE 'shard-%'}),
		't|t', q{seven take over a dead one's when its lease ends});
	$_->kill_kill for @workers;
};

done_testing();
