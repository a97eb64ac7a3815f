# lockfence run --once and --once-per.
use strict;
use warnings;

use Lockfence::Client       qw(:all);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(run_command);
use Test::More;

my $node = new_node('main');
use_node($node);

# The exit code, and all that was said.
sub once {
	my ($key, $script, @options) = @_;
	my $run = lockfence(qw(run job --once), $key, @options, qw(-- sh -c), $script);
	return $run->code . q{:} . $run->out . $run->err;
}

sub recorded_token {
	my ($key) = @_;
	return sql($node, "SELECT token FROM lockfence.runs WHERE run = '$key'");
}

subtest 'one after another' => sub {
	is(once('a', 'echo $LOCKFENCE_RUN; exit 3'), "3:a\n",   'a command that fails');
	is(once('a', 'kill -9 $$'),                  '137:',    'or is killed');
	is(once('a', 'echo ran'),                    "0:ran\n", 'is tried again');
	is(once('a', 'echo ran'),                    '0:',      'and one that succeeded is skipped, silently');
	is(once('b', 'echo ran'),                    "0:ran\n", 'another key is another run');
	is(is_listed($node, 'job'),                  0,         'the lock is released every time');
	sql($node, q{SELECT lockfence.forget('job', 'a')});
	is(once('a', 'echo ran'), "0:ran\n", 'a forgotten run happens again');
	like(once('k' x 129, 'echo ran'), qr/\A64:lockfence: .*128/, 'a key has a limit');
	is(once('c', 'lockfence run inner -- printenv LOCKFENCE_RUN'), '1:', 'an inner lock does not inherit the key');
};

subtest 'a queue' => sub {
	my @jobs = (start_job('job', qw(--ttl 1h --once queue)));
	for my $place (1 .. 3) {
		push @jobs, queue_job('job', qw(--ttl 1h --once queue));
		await_waiters($node, 'job', $place);
	}
	like(once('queue', 'echo ran', @{$_}), qr/\A75:lockfence: .*holds it/, "a run under way is busy: @{$_}")
	  for ['-n'], [qw(-w 100ms)];
	is(once('b', 'echo ran', '-n'), '0:', 'a complete one is not, whoever holds the lock');
	is(sqlstate($node, 'CREATE TABLE migrated (n int); CREATE INDEX CONCURRENTLY ON migrated (n)'),
		'00000', 'no waiter keeps a snapshot that a migration would wait for');

	is($jobs[0]->finish_command(1)->code,           1, 'the first fails');
	is($jobs[1]->await_start->finish_command->code, 0, 'the second succeeds');
	is($_->code . $_->err . $_->has_started, 0, 'and a later one starts nothing') for @jobs[ 2, 3 ];
	is(recorded_token('queue'), $jobs[1]{token}, 'the record has the token of the one that succeeded');
	is(is_listed($node, 'job'), 0,               'the lock is free');
};

subtest 'a failure between the grant and the command' => sub {
	sql($node, 'CREATE ROLE worker LOGIN; GRANT USAGE ON SCHEMA lockfence TO worker');
	sql($node, 'REVOKE EXECUTE ON FUNCTION pg_catalog.current_setting(text, boolean) FROM PUBLIC; REVOKE SELECT ON lockfence.grants FROM PUBLIC');
	my $job = queue_job('job', qw(--ttl 1h --once unseen -d user=worker));

	like($job->code . $job->has_started . $job->err, qr/\A69lockfence: .*current_setting/, 'a grace that cannot be read starts nothing');
	is(is_listed($node, 'job'), 0, 'and the grant is given back');
	sql($node, 'GRANT EXECUTE ON FUNCTION pg_catalog.current_setting(text, boolean) TO PUBLIC; GRANT SELECT ON lockfence.grants TO PUBLIC');
};

subtest 'a command that completes the run itself' => sub {
	sql($node, 'CREATE TABLE work (run text)');
	my $work = q{psql -Xq -o /dev/null -c "INSERT INTO work VALUES ('$LOCKFENCE_RUN');}
	  . q{SELECT lockfence.complete('$LOCKFENCE_NAME', '$LOCKFENCE_RUN', $LOCKFENCE_TOKEN)"};

	is(once('self',  $work),           '0:', 'succeeds, silently');
	is(once('crash', "$work; exit 9"), '9:', 'one that fails after its commit');
	is(once($_,      $work),           '0:', "is skipped too: $_") for qw(self crash);
	is(once('freed', qq{$work; psql -Xq -o /dev/null -c "SELECT lockfence.force_release('job')"}) =~ s/:.*//sr,
		0, 'a lock that is lost after the commit does not undo it');
	is(sql($node, 'TABLE work'), "self\ncrash\nfreed", 'the work is there once each');
};

subtest 'a run that cannot be recorded' => sub {
	like(
		once('lost', q{psql -Xq -o /dev/null -c "SELECT lockfence.force_release('job')"}),
		qr/\A76:.*succeeded, but run "lost".*was not recorded.*forced/s,
		'the lock was lost'
	);
	like(
		once('twice', 'lockfence release --force job && lockfence run job --once twice -- true', qw(--ttl 1h)),
		qr/\A76:.*was not recorded.*forced/s,
		'and a successor has run it too'
	);
	my $job = start_job('job', qw(--ttl 4s --once down));
	$node->stop;
	like($job->finish_command->code . $job->err, qr/\A74.*may not be recorded/, 'the database is down');
	$node->start;
	is(once($_, 'echo ran'), "0:ran\n", "$_: it runs again") for qw(lost down);
};

subtest '--once-per' => sub {
	local $ENV{FAKETIME_DONT_FAKE_MONOTONIC} = 1;
	local $ENV{FAKETIME_FMT}                 = '%s';

	# A zone, a period with its --at, and then instants in UTC, each with its key, or "-" if it is skipped.
	for my $case (split /\n\n/, <<~'CASES') {
		UTC minute
		2026-12-26T07:05:00 2026-12-26T07:05:00Z  2026-12-26T07:05:49 -  2026-12-26T07:05:50 2026-12-26T07:06:00Z

		America/New_York day
		2026-07-01T04:00:00 2026-07-01  2026-07-02T03:59:49 -  2026-07-02T03:59:50 2026-07-02  2026-07-02T04:00:00 -

		Europe/Berlin day
		2026-03-28T23:00:00 2026-03-29  2026-03-29T21:59:49 -  2026-03-29T21:59:59 2026-03-30
		2026-10-24T22:00:00 2026-10-25  2026-10-25T22:59:49 -  2026-10-25T23:00:00 2026-10-26

		Europe/Berlin Hour
		2026-03-29T00:59:49 2026-03-29T00:00Z  2026-03-29T00:59:50 2026-03-29T01:00Z
		2026-10-25T00:30:00 2026-10-25T00:00Z  2026-10-25T01:30:00 2026-10-25T01:00Z  2026-10-25T01:59:49 -

		Europe/Berlin minute
		2026-10-25T00:30:00 2026-10-25T00:30:00Z  2026-10-25T01:30:00 2026-10-25T01:30:00Z

		Asia/Kolkata hour
		2026-12-26T04:30:00 2026-12-26T04:30Z  2026-12-26T05:29:49 -  2026-12-26T05:30:00 2026-12-26T05:30Z

		Europe/Berlin week
		2026-12-27T22:59:49 2026-W52  2026-12-27T23:00:00 2026-W53  2027-01-03T22:59:49 -
		2027-01-03T23:00:00 2027-W01  2024-12-30T12:00:00 2025-W01

		Pacific/Auckland month
		2026-11-30T11:00:00 2026-12  2026-12-31T10:59:49 -  2026-12-31T11:00:00 2027-01

		:Asia/Tokyo day@23:00
		2026-07-02T00:00:00 2026-07-01  2026-07-02T13:59:49 -  2026-07-02T13:59:50 2026-07-02  2026-07-03T00:00:00 -

		CET-1CEST,M3.5.0,M10.5.0/3 day@2:30
		2026-03-29T00:59:49 2026-03-28  2026-03-29T01:00:00 2026-03-29
		2026-10-25T00:30:00 2026-10-25  2026-10-25T01:10:00 -

		<+03>-3 week@06:00
		2026-12-28T02:59:00 2026-W52  2026-12-28T03:00:00 2026-W53

		/usr/share/zoneinfo/America/Lima month@06:00
		2027-01-01T10:59:00 2026-12  2027-01-01T11:00:00 2027-01
		CASES
		my ($zone, $period, @steps) = split q{ }, $case;
		my $options = $period =~ s/@/ --at /r;
		local $ENV{TZ} = $zone;
		while (my ($instant, $key) = splice @steps, 0, 2) {
			my ($epoch) = run_command([ qw(date -u +%s -d), $instant ]);
			my $run = Lockfence::Client::shell("faketime -f $epoch lockfence run --once-per $options '$zone' -- printenv LOCKFENCE_RUN");
			is($run->code . $run->out . $run->err, $key eq q{-} ? 0 : "0$key\n", "$period in $zone at $instant");
		}
	}
};

subtest 'a zone that the machine lacks' => sub {
	my $try = sub {
		local $ENV{TZ} = shift;
		my $run = lockfence(qw(run zone), @_, qw(-- false));
		return $run->code . $run->err;
	};

	like($try->($_, qw(--once-per day)), qr/\A64.*no time zone "\Q$_\E"/, "is refused: $_")
	  for 'Europe/Berlni', 'europe/berlin', 'Europe', 'CEST', 'zone.tab', '+02:00', 'Europe/Berlin ';
	like($try->("UTC\r", qw(--once-per day)), qr/\A64.*"UTC\\x0d"/, 'a carriage return is shown');
	is($try->('Europe/Berlni', qw(--once k)), 1, 'only --once-per needs the zone');

	local $ENV{TZDIR} = PostgreSQL::Test::Utils::tempdir();
	like($try->('Europe/Berlin', qw(--once-per day)), qr/\A64.*tzdata/, 'without zone files, a right name is refused too');
	is($try->($_, qw(--once-per day)), 1, "but not '$_'") for q{}, 'UTC', 'Etc/UTC', 'EST5EDT';
};

done_testing();
