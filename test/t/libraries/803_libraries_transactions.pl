# The client libraries: guarded transactions.

use strict;
use warnings;

use Lockfence::Scenarios    qw(:all);
use Lockfence::Test         qw(new_node);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node = new_node('main', conf => "lockfence.evict_after = 100ms\n");
set_up($node);

for my $source (qw(pool connection)) {
	my @on = (on => $source);

	scenario "a transaction on a $source", sub {
		my ($seat) = @_;
		my $lock = $seat->application->hold('a')->block;

		my $transaction = $lock->write_note('kept', @on);
		is($transaction->must(sql => (text => 'SHOW lockfence.token')), $lock->token, 'has the token');
		is($seat->notes . $transaction->leave('result')->value,         'result',     'returns its result');
		is($lock->write_note('undone', @on)->raise->outcome,            'WorkFailed', 'passes an exception on');

		$transaction = $lock->write_note('swallowed', @on);
		is($transaction->start(sql => (text => 'SELECT 1 / 0'))->failure, 'DriverError 22012', 'meets an error');
		is($transaction->leave->failure, 'Error 25P02', 'and raises if the work swallows that');

		$transaction = $lock->write_note('ended', @on);
		$transaction->must(sql => (text => 'ROLLBACK'));
		is($transaction->leave->failure, 'Error 25P02', 'or ends it by itself');

		$transaction = $lock->write_note('ended', @on);
		$transaction->must(sql => (text => 'ROLLBACK'));
		$transaction->outcome(sql => (text => q{INSERT INTO notes VALUES ('unguarded')}));
		is($transaction->leave->failure, 'Error 25P02', 'even if it then writes again');

		for my $restart ('ROLLBACK; BEGIN', 'ROLLBACK AND CHAIN') {
			$transaction = $lock->write_note('ended', @on);
			$transaction->outcome(sql => (text => $_)) for $restart, q{INSERT INTO notes VALUES ('unguarded')};
			is($transaction->leave->failure, 'Error 25P02', "or begins another with $restart");
		}

		$transaction = $lock->write_note('ended', @on);
		$seat->sql('SELECT pg_advisory_lock(1)');
		my $pending = q{SELECT pg_advisory_xact_lock(1); ROLLBACK AND CHAIN; INSERT INTO notes VALUES ('unguarded')};
		$transaction->start(sql => (text => $pending, beside => 1));
		$seat->await('SELECT count(*) = 1 FROM pg_stat_activity WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))');
		my $leaving = $transaction->leave;
		$seat->sql('SELECT pg_advisory_unlock(1) FROM pg_sleep(0.1)');
		is($leaving->failure, 'Error 25P02', 'even in a query that it does not wait for');

		$transaction = $lock->write_note('saved', @on);
		$transaction->must(sql => (text => $_)) for 'SAVEPOINT s', 'ROLLBACK TO s';
		is($transaction->leave->outcome, 'ok', 'lets the work roll back to a savepoint');

		$transaction = $lock->write_note('failed', @on);
		$transaction->start(sql => (text => 'SELECT 1 / 0', uncaught => 1));
		is($transaction->call->failure, 'DriverError 22012', 'leaves an uncaught error as it is');

		is($lock->write_note('later', @on)->leave->outcome, 'ok', 'can follow all these');
		is($seat->notes, 'kept later saved', 'commits only when it says so');
		is($lock->leave->outcome, 'ok', 'and leaves the lock alone');
	};

	# Node.js takes that BEGIN for another transaction, and Python sees that it is the same.
	scenario "a needless BEGIN on a $source", sub {
		my ($seat) = @_;
		my $transaction = $seat->application->hold('a')->block->write_note('first', @on);

		$transaction->outcome(sql => (text => $_)) for 'BEGIN', q{INSERT INTO notes VALUES ('second')};
		like($transaction->leave->outcome . q{:} . $seat->notes, qr/\A(?:ok:first[ ]second|Error:)\z/x, 'commits all or nothing');
	};

	scenario "transactions side by side on a $source", sub {
		my ($seat) = @_;
		my $lock   = $seat->application->hold('a')->block;
		my $first  = $lock->write_note('undone', @on, beside => 1);
		my $insert = command(sql => (text => q{INSERT INTO notes VALUES ('kept')}));
		my $others = $lock->start(transaction => (@on, beside => 1, times => 3, script => [$insert]));

		$source eq 'pool' ? $others->outcome : $first->must(sql => (text => 'SELECT 1 FROM pg_sleep(0.2)'));
		is($first->raise->outcome . q{ } . $others->outcome, 'WorkFailed ok',  'end each in its own way');
		is($seat->notes,                                     'kept kept kept', 'and stay apart');
	};

	scenario "a terminated transaction on a $source", sub {
		my ($seat)      = @_;
		my $lock        = $seat->application->hold('a')->block;
		my $transaction = $lock->write_note('undone', @on);

		$seat->sql('SELECT pg_terminate_backend($1, 60000)', $transaction->must(sql => (text => 'SELECT pg_backend_pid()')));
		$transaction->start(sql => (text => 'SELECT 1', uncaught => 1));
		is($transaction->call->outcome, 'DriverError', "gives the driver's error");
		is($lock->write_note('kept')->leave->outcome . q{ } . $seat->notes, 'ok kept', 'and the lock is still good');
	};

	# The client cannot have heard of the loss, since it renews an hour's lease rarely.
	scenario "an evicted transaction on a $source", sub {
		my ($seat) = @_;

		for my $next ([ sql => (text => 'SELECT 1', uncaught => 1) ], ['leave']) {
			my $lock        = $seat->application->hold("before $next->[0]")->block;
			my $transaction = $lock->write_note('stale', @on);
			my $pid         = $transaction->must(sql => (text => 'SELECT pg_backend_pid()'));

			$seat->force_release($lock->name);
			$seat->take($lock->name);
			$seat->await('SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $1', $pid);
			$transaction->start(@{$next});
			is($transaction->call->outcome . $seat->notes, 'LockLost', "is a lost lock when it comes to $next->[0]");
			is($lock->leave->outcome,                      'LockLost', 'for the block too');
		}
	};
}

scenario 'a transaction within another', sub {
	my ($seat) = @_;
	my $lock   = $seat->application->hold('a')->block;
	my @inner  = (transaction => (on => 'connection', script => []));
	my $outer  = $lock->write_note('kept', on => 'connection');

	is($outer->outcome(@inner),                    'Error',   'is refused');
	is($outer->leave->outcome . q{ } . $seat->notes, 'ok kept', 'and does that one no harm');

	$outer = $lock->start('own_transaction')->block;
	$outer->must(sql => (text => q{INSERT INTO notes VALUES ('undone')}));
	is($outer->outcome(@inner), 'Error', "also within the application's own");
	is($outer->raise->outcome . q{ } . $seat->notes, 'WorkFailed kept', 'which it does not commit');
};

scenario 'a grant that ends unnoticed', sub {
	my ($seat) = @_;
	my $client = $seat->application;
	my $lock   = $client->hold('before')->block;

	$seat->force_release('before');
	is($lock->start(sequence => note_script('stale'))->outcome, 'LockLost', 'lets no transaction begin');
	is($lock->leave->outcome,                                   'LockLost', 'and is lost from then on');

	my $transaction = $client->hold('during')->block->write_note('stale');
	$seat->force_release('during');
	is($transaction->leave->outcome . $seat->notes, 'LockLost', 'lets none commit');
};

scenario 'guard', sub {
	my ($seat) = @_;
	my $client = $seat->application;
	my $lock   = $client->hold('a')->block;
	my @write  = (command('guard'), command(sql => (text => q{INSERT INTO notes VALUES ('guarded')})));

	is($lock->outcome(own_transaction => (script => \@write)), 'ok', "works in the application's own transaction");
	my $transaction = $lock->start(own_transaction => (uncaught => 1))->block;
	$transaction->must(sequence => (script => \@write));
	$seat->force_release('a');
	$transaction->leave;
	is($lock->call->outcome . q{ } . $seat->notes, 'LockLost guarded', 'whose refused commit is a lost lock');

	$lock = $client->hold('b')->block;
	$client->must('autocommit');
	is($lock->start('guard')->failure, 'Error 25P01', 'is an error outside a transaction');
	is($lock->outcome(transaction => (complete => $TRUE, script => [])), 'BadValue', 'completes nothing outside a run');
};

# psycopg prepares a statement at its sixth use, and the pooler then sends it to another session.
scenario 'statements that come again', sub {
	my ($seat) = @_;

	for my $client ($seat->application, $seat->application) {
		my @calls = map { $client->hold('a', note_script('x', on => $_), times => 12) } qw(pool connection);
		is(join(q{ }, map { $_->outcome } @calls), 'ok ok', 'all succeed');
	}
	is($seat->sql('SELECT count(*) FROM notes'), 48, 'and commit');
};
unlike(slurp_file($node->logfile), qr/ERROR: +prepared statement/, 'the server has missed no prepared statement');

done_testing();
