# Runs the recipes in the manual, as they stand on the page but for shorter times.

use strict;
use warnings FATAL => 'all';

use Carp              qw(croak);
use IPC::Run          ();
use Lockfence::Client qw(use_node);
use Lockfence::Server;
use Lockfence::Test qw(doc_block doc_blocks);
use Lockfence::Wait qw(now wait_until);
use Test::More;

my $PAGE   = 'docs/libraries.md';
my $PYTHON = $ENV{LOCKFENCE_PYTHON} || '/usr/bin/python3';
my $server = Lockfence::Server->new;
my $setup  = doc_block($PAGE, 'python') . <<~'PYTHON';
	import signal, sys, time
	me = sys.argv[1]
	signal.signal(signal.SIGTERM, lambda *_: locks.close())

	def note(text):
	    conn.execute("INSERT INTO notes (who, note) VALUES (%s, %s)", [me, str(text)])

	PYTHON

my @programs;
END { local $? = $?; $_->kill_kill(grace => 1) for @programs; }

use_node($server->node);
local $ENV{PYTHONPATH} = 'clients/python';
$server->run('CREATE TABLE notes (id serial, who text, note text)');

# The code under that heading, with each piece of text in the list replaced by the one after it.
sub recipe {
	my ($heading, %changes) = @_;
	my ($code) = doc_blocks($PAGE, 'python', $heading);

	$code =~ s/\Q$_\E/$changes{$_}/ or croak "the recipe has no $_" for keys %changes;
	return $code;
}

# The program's name is also its label as a holder.
sub launch {
	my ($me, @code) = @_;
	my $program = join "\n", $setup =~ s/Client\(\)/Client(holder="$me")/r, @code;

	# Without -P, Python would take the extension's lockfence.so in this folder for the library.
	push @programs, IPC::Run::start([ $PYTHON, '-BP', '-c', $program, $me ], \undef);
	return $programs[-1];
}

sub notes {
	my ($who) = @_;
	return $server->run(q{SELECT string_agg(note, ' ' ORDER BY id) FROM notes WHERE who LIKE $1}, $who);
}

sub await_note {
	my ($who) = @_;
	return $server->await('SELECT count(*) > 0 FROM notes WHERE who = $1', $who);
}

sub await_waiter {
	my ($holder) = @_;
	return $server->await('SELECT count(*) = 1 FROM lockfence.waiters WHERE holder = $1', $holder);
}

sub stop {
	my (@workers) = @_;

	$_->signal('TERM') for @workers;
	return ok(!grep({ !$_->finish } @workers), 'closing the client ends each worker');
}

subtest 'elect a leader' => sub {
	my @campaign = ('start_due_jobs = note', recipe('Elect a leader'));
	my $first    = launch('a', @campaign);
	await_note('a');
	my $second = launch('b', @campaign);
	await_waiter('b');
	is(notes('b'), 'NULL', 'the second candidate waits');

	$server->run(q{SELECT lockfence.force_release('scheduler')});
	await_note('b');
	await_waiter('a');
	launch('follower', 'note(locks.leader("scheduler"))')->finish;
	is(notes('follower'), 'b', 'a deposed leader queues behind its successor');
	stop($first, $second);
};

subtest 'keep a lock through a failover' => sub {
	my $host   = $server->node->host;
	my $worker = launch('survivor', <<~'PYTHON',
		def until_restart():
		    yield "first"
		    try:
		        conn.execute("SELECT pg_sleep(600)")
		    except psycopg.OperationalError:
		        time.sleep(5)  # the lease has ended, so the next check waits for the server
		        yield "second"

		def upload(batch, token):
		    global conn
		    conn = psycopg.connect(autocommit=True)
		    note(token)

		batches = until_restart()
		PYTHON
		recipe('Keep a lock through a failover', 'db1,db2,db3' => "$host/down,$host", 'ttl=10' => 'ttl=5'));
	$server->await(q{SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'});

	$server->restart('immediate', sub { my $end = now() + 6; wait_until('the lease is over', sub { now() > $end }) });
	ok($worker->finish, 'the worker outlives an outage that is longer than its lease');
	like(notes('survivor'), qr/^(\d+) \1$/, 'and goes on with its token');
};

subtest 'run a job exactly once' => sub {
	my $job = recipe('Run a job exactly once');

	my $failing = launch('machine 0', 'write_invoices = lambda conn: (note("half"), sys.exit(3))', $job);
	$failing->finish;
	is($failing->result, 3, 'a failed job passes its error on');

	my @job      = ('write_invoices = lambda conn: note("ran")', $job);
	my @machines = map { launch("machine $_", @job) } 1 .. 2;
	ok($_->finish,                        'a machine fires') for @machines;
	ok(launch('machine 3', @job)->finish, 'a late one fires after the job has finished');
	is(notes('machine %'), 'ran', 'the job ran once');
};

subtest 'renew only while the work advances' => sub {
	$server->run('SELECT pg_advisory_lock(1)');
	my $worker = launch('worker', <<~'PYTHON',
		sys.excepthook = lambda kind, *_: note(kind.__name__)
		items = [*range(35), "outlived", "stuck"]

		def reindex(item, token):
		    time.sleep(0.1)
		    if item in (0, "outlived"):
		        lock.check()
		        note(item)
		    elif item == "stuck":
		        conn.execute("SELECT pg_advisory_lock(1)")
		PYTHON
		recipe('Give up when the work is stuck', 'progress_timeout=60' => 'ttl=3, progress_timeout=2'));
	await_note('worker');
	my $token = $server->enqueue('reindex', 'next')->finish;

	$server->run('SELECT pg_advisory_unlock(1)');
	$worker->finish;
	is(notes('worker'), '0 outlived LockLost', 'it kept the lock while it worked, and lost it when it hung');
	is($server->is_held('reindex', $token), 't', 'its successor keeps the lock');
};

subtest 'take several locks' => sub {
	my $transfers = <<~'PYTHON' . recipe('Hold a lock') =~ s/^/    /gmr;
		payer, payee = me

		def transfer(payer, payee, token):
		    for name in payer, payee:
		        (visits,) = conn.execute("SELECT visits FROM accounts WHERE name = %s", [name]).fetchone()
		        conn.execute("UPDATE accounts SET visits = %s WHERE name = %s", [visits + 1, name])

		conn.execute("SELECT pg_advisory_lock_shared(2)")
		for _ in range(20):
		PYTHON

	$server->run(q{CREATE TABLE accounts AS SELECT name, 0 AS visits FROM unnest('{x,y,z}'::text[]) AS name});
	$server->run('SELECT pg_advisory_lock(2)');
	my @callers = map { launch($_, $transfers) } qw(xy yz zx);
	$server->await('SELECT count(*) = 3 FROM pg_locks WHERE NOT granted');
	$server->run('SELECT pg_advisory_unlock(2)');
	ok($_->finish, 'a caller with an order of its own finishes') for @callers;
	is($server->run('SELECT DISTINCT visits FROM accounts'), 40, 'no update is lost');
};

subtest 'spread shards over workers' => sub {
	my @serve  = ('poll = lambda name, token: note(name)', recipe('Spread shards over workers'));
	my $shares = q{
		SELECT string_agg(shards::text, ' ' ORDER BY shards) = $1
		FROM (SELECT count(*) AS shards FROM lockfence.grants WHERE name LIKE 'shard/%' GROUP BY holder) AS workers};
	my @workers = map { launch("poller $_", @serve) } 1 .. 3;

	$server->await($shares, '5 5 6');
	$server->await(q{SELECT count(DISTINCT note) = 16 FROM notes WHERE who LIKE 'poller %'});
	pass('three workers have even shares, and poll every shard');

	stop(shift @workers);
	$server->await($shares, '8 8');
	pass('two take over the shards of one that leaves');
	stop(@workers);
};

done_testing();
