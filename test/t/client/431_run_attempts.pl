# What lockfence.attempts says of each way in which lockfence run --once can end.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);

sub start_once {
	my ($name, $script, @options) = @_;
	return start_lockfence(qw(run --once k), @options, $name, qw(-- sh -c), $script);
}

sub attempts {
	my ($name) = @_;
	return sql($node, "SELECT outcome, detail FROM lockfence.attempts WHERE name = '$name' ORDER BY token");
}

sub ending {
	my ($name, $run) = @_;
	return $run->code . q{ } . attempts($name);
}

subtest 'a complete that is rolled back' => sub {
	sql($node, 'CREATE TABLE work (n int)');
	my $script = <<~'SH';
		psql -Xq -o /dev/null <<SQL
		BEGIN;
		INSERT INTO work VALUES (1);
		SELECT lockfence.complete('$LOCKFENCE_NAME', '$LOCKFENCE_RUN', $LOCKFENCE_TOKEN);
		SELECT 1 / DIVISOR;
		COMMIT;
		SQL
		SH
	my $stored = 'SELECT (SELECT count(*) FROM work), count(*) FROM lockfence.runs';
	my $run    = start_once('bill', $script =~ s/DIVISOR/0/r, qw(--min-hold 1h));

	is(ending('bill', $run), '74 failed|exit status 0, but its call of complete was rolled back', 'is a failure, though psql exits with 0');
	like($run->err, qr/rolled back, so run "k" of lock "bill" is not recorded/, 'which is said');
	is(sql($node, $stored),                                     '0|0', 'nothing is recorded');
	is(start_once('bill', $script =~ s/DIVISOR/1/r, '-n')->code, 0,     'so it can be tried again at once');
	is(sql($node, $stored),                                     '1|1', 'and then the work is done');
	like(attempts('bill'), qr/\Afailed.*\ncompleted[|]\z/, 'by the second attempt');
};

subtest "the manual's script, when its work fails" => sub {
	my $script = "psql -Xq OPTIONS <<'SQL'\n" . doc_block('docs/run.md', 'sql') . "SQL\n";

	is(start_once('careful',  $script =~ s/OPTIONS/-v ON_ERROR_STOP=1/r)->code, 3,  'fails');
	is(start_once('careless', $script =~ s/OPTIONS//r)->code,                   74, 'even without ON_ERROR_STOP');
	is(sql($node, q{SELECT count(*) FROM lockfence.runs WHERE name LIKE 'care%'}), 0, 'and is not recorded');
};

subtest 'details' => sub {
	my @cases = (
		[ 'true',                               '0 completed|' ],
		[ 'echo secret; echo secret >&2; exit 3', '3 failed|exit status 3' ],
		[ 'exit 137',                           '137 failed|exit status 137' ],
		[ 'kill -9 $$',                         '137 failed|killed by signal 9' ],
		[ 'exec sleep 600',                     '124 failed|stopped: --max-time of 100ms was over', qw(--max-time 100ms) ],
		[ 'exec sleep 600',                     '76 failed|stopped: no progress for 100ms',         qw(--progress-timeout 100ms) ],
	);
	while (my ($index, $case) = each @cases) {
		my ($script, $expected, @options) = @{$case};
		is(ending("case-$index", start_once("case-$index", $script, @options)), $expected, $expected);
	}
};

subtest 'a record that is refused' => sub {
	sql($node, 'CREATE ROLE worker LOGIN; GRANT USAGE ON SCHEMA lockfence TO worker; REVOKE EXECUTE ON FUNCTION lockfence.finish FROM PUBLIC');
	my $run = start_once('refused', 'true', qw(-d user=worker --retries 1 --retry-delay 0));

	is(ending('refused', $run), '74 failed|exit status 0, but no record of the run was confirmed', 'is not a success, and is not retried');
	like($run->err, qr/permission denied for function finish/, 'the cause is given');
};

subtest 'interference ends the tries, and leaves no delay' => sub {
	my @options = qw(--once k --retries 3 --retry-delay 1h);
	my %job     = map { $_ => queue_job($_, @options, '--ttl', /forced|killed/ ? '4s' : '1h') } qw(tidy untidy forced unnoticed killed);

	for my $name (qw(tidy untidy)) {
		$job{$name}->await_start->signal('TERM');
		wait_until('the command is told to stop', sub { $job{$name}->signals });
	}
	is(ending(tidy   => $job{tidy}->finish_command(0)),   '143 failed|exit status 0, after lockfence got signal 15', 'a signal, and exit status 0');
	is(ending(untidy => $job{untidy}->finish_command(5)), '5 failed|exit status 5, after lockfence got signal 15',   'a signal, and a failure');

	$job{$_}->await_start for qw(forced unnoticed killed);
	is(attempts('killed'), 'running|', 'a try is running');
	$job{killed}->signal('KILL')->code;
	sql($node, "SELECT lockfence.force_release('$_')") for qw(forced unnoticed);
	is(ending(forced    => $job{forced}),                       '76 lost|forced', 'a forced release');
	is(ending(unnoticed => $job{unnoticed}->finish_command(5)), '5 lost|forced',  'one that only the release finds');

	wait_until('the lease has ended', sub { attempts('killed') !~ /running/ });
	is(attempts('killed'),   'lost|expired', 'kill -9');
	is(is_listed($node, $_), 0,              "$_: the lock is free") for sort keys %job;
};

done_testing();
