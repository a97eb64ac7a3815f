# The client libraries: a crowd of tasks, and runs that happen once.

use strict;
use warnings;

use List::Util           qw(all sum0);
use Lockfence::Scenarios qw(:all);
use Lockfence::Test      qw(new_node wait_until);
use Test::More;
use Time::HiRes qw(sleep);

set_up(new_node('main', conf => "log_statement = none\n"));

sub statements {
	my (@texts) = @_;
	return (script => [ map { command(sql => (text => $_)) } @texts ]);
}

# Each task reads a counter and then writes it, with no lock but ours.
sub increment {
	my ($number, $tasks) = @_;
	my @steps = statements(
		"SELECT set_config('counter.seen', count::text, true) FROM counters WHERE number = $number",
		"UPDATE counters SET count = current_setting('counter.seen')::int + 1 WHERE number = $number"
	);
	return command(hold => (names => "counter $number", ttl => 60, times => $tasks, script => [ command(transaction => @steps) ]));
}

# The size of the crowd tries the library, and a small one keeps the pooler just as busy.
scenario 'up to 1,000 tasks on 50 names', sub {
	my ($seat) = @_;
	my $tasks  = $seat->is_pooled ? 3 : 20;
	my $relay  = $seat->relay;
	my $client = $seat->application(relay => $relay);

	$seat->sql('CREATE TABLE counters AS SELECT generate_series(1, 50) AS number, 0 AS count');
	$client->hold('renewed', ttl => 3)->block;
	$seat->await_renewals('renewed', 1);
	my @calls = $client->start_all(map { increment($_, $tasks) } 1 .. 50);

	# On a slow machine one name can wait long for its turn, so only a crowd that stands still has hung.
	my $ended = sub { sum0(map { $_->has_ended } @calls) };
	while ((my $so_far = $ended->()) < 50 * $tasks) {
		sleep 0.2;
		wait_until('another task ends', sub { $ended->() > $so_far });
	}
	is(scalar(grep { $_->outcome eq 'ok' } @calls), 50, 'are all served');
	is($seat->sql('SELECT min(count), max(count) FROM counters'), "$tasks|$tasks", 'lose no update');
	cmp_ok($relay->most_connections, '<=', 3, 'and need three connections at most');
};

sub attempts {
	my ($seat, $name) = @_;
	return $seat->sql(q{SELECT string_agg(outcome, ' ' ORDER BY token) FROM lockfence.attempts WHERE name = $1}, $name);
}

scenario 'a run', sub {
	my ($seat) = @_;
	my $client = $seat->application;

	is($client->once('a', 'monday')->block->raise("no \0 luck")->outcome, 'WorkFailed', 'passes an exception on');
	like($seat->sql('SELECT detail FROM lockfence.attempts'), qr/no .* luck/, 'and has its text recorded');

	my $lock  = $client->once('a', 'monday')->block;
	my $other = $client->once('a', 'monday');
	$seat->await_waiters('a');
	is($client->once('a', 'monday', wait => 0)->outcome, 'Busy',  'is busy while it runs');
	is($lock->leave->value,                              'true',  'says that it ran');
	is($other->value,                                    'false', 'is not repeated by a waiter');
	is($client->once('a', 'monday')->value,              'false', 'or later');
	is($client->once('a', 'tuesday', script => [])->value, 'true', 'is followed by the next');
	is(attempts($seat, 'a') . $seat->leftovers, 'failed completed completed', 'and has its attempts listed');
};

scenario 'a run that is not recorded', sub {
	my ($seat) = @_;
	my $client = $seat->application;
	my $lock   = $client->once('undone', 'run')->block;

	$lock->write_note('undone', complete => $TRUE)->raise->outcome;
	is($lock->leave->outcome, 'Error', 'is one whose complete was rolled back');

	$lock = $client->once('unsent', 'run')->block;
	my $transaction = $lock->start('own_transaction')->block;
	$transaction->outcome(sql => (text => 'SELECT 1 / 0'));
	$transaction->outcome(guard => (complete => $TRUE));
	$transaction->raise->outcome;
	is($lock->leave->outcome, 'Error', 'or never reached the server');

	$lock        = $client->once('unfinished', 'run')->block;
	$transaction = $lock->write_note('undone', beside => 1);
	is($lock->leave->failure, 'Error 25001', 'or whose work left a transaction running');
	$transaction->leave->outcome;

	$lock        = $client->once('uncommitted', 'run')->block;
	$transaction = $lock->start(own_transaction => (beside => 1))->block;
	$transaction->must('guard');
	is($lock->leave->failure, 'Error 25001', 'or one that it had guarded');
	$transaction->raise->outcome;

	$lock = $client->once('lost', 'run')->block;
	$seat->force_release('lost');
	is($lock->leave->outcome, 'LockLost', 'or whose lock was lost');

	$client = $seat->client;
	$lock   = $client->once('stopped', 'run', obedient => 1)->block;
	$client->must('close');
	is($lock->call->outcome,                              'LockLost', 'or whose work was told to stop');
	is($seat->sql('SELECT count(*) FROM lockfence.runs WHERE run = $1', 'run'), 0, 'and can be tried again');
};

scenario 'a run whose worker is killed just after its commit', sub {
	my ($seat) = @_;
	my $victim = $seat->application(worker => $seat->process);

	$victim->once('killed', 'monday')->block->write_note('done', complete => $TRUE)->leave->outcome;
	$victim->worker->kill9;
	$seat->force_release('killed');
	is($seat->client->once('killed', 'monday', script => [])->value . q{ } . $seat->notes, 'false done', 'is not repeated');
};

my @RUNS = map { "run$_" } 10 .. 39;

sub start_run {
	my ($client, $run) = @_;
	my @work = statements("INSERT INTO notes VALUES ('$run')", 'SELECT 1 FROM pg_sleep(0.03)');
	my @rest = statements('SELECT 1 FROM pg_sleep(0.01)');

	return $client->once('job ' . substr($run, -1) % 3, $run, ttl => 2,
		script => [ command(transaction => (complete => $TRUE, @work)), command(transaction => @rest) ]);
}

scenario 'runs whose workers are killed at random', sub {
	my ($seat)  = @_;
	my @victims = map { $seat->application(worker => $_) } map { $seat->process } 1 .. 3;
	my %calls;

	for my $victim (@victims) {
		$calls{$victim} = [ map { start_run($victim, $_) } @RUNS ];
	}
	for my $victim (@victims) {
		my @is_in_a_run = ('SELECT true FROM lockfence.grants WHERE holder LIKE $1', '%:' . $victim->worker->pid);

		wait_until('a worker is in a run, or has none left',
			sub { $seat->sql(@is_in_a_run) || all { $_->has_ended } @{ $calls{$victim} } });
		sleep rand 0.1;
		$victim->worker->kill9;
	}

	# On a busy machine the survivor can lose so short a lease too.
	my $survivor = $seat->application;
	my @open     = @RUNS;
	wait_until(
		'all runs are done',
		sub {
			my %call = map { $_ => start_run($survivor, $_) } @open;
			@open = grep { $call{$_}->outcome ne 'ok' } @open;
			return !@open;
		}
	);
	is($seat->notes, "@RUNS", 'each commit exactly once');
	is($seat->sql(q{SELECT count(*) FROM lockfence.runs WHERE name LIKE 'job %'}), scalar @RUNS, 'and are recorded');
};

done_testing();
