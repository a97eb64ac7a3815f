# How an attempt ends over HTTP, and the jobs in /metrics.
use strict;
use warnings;

use File::Temp;
use Lockfence::Serve        qw(answer_on outcome promtool_complaints);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node   = new_node('main', init => { extra => [qw(--encoding UTF8 --locale C)] }, conf => "lockfence.timeout = '60s'\n");
my $psql   = session($node);
my $log    = File::Temp->new;
my $server = Lockfence::Serve->start($node->connstr('postgres'), qw(--pool 2 --access-log), $log->filename);

sub attempts_of {
	my ($name) = @_;
	return $psql->run(q{SELECT string_agg(concat_ws(': ', outcome, detail), ', ' ORDER BY token) FROM lockfence.attempts WHERE name = $1}, $name);
}

sub fail_with {
	my ($name, $token, $query) = @_;
	return outcome($server->request(DELETE => "/v1/locks/$name?token=$token&$query"));
}

sub begin_work {
	my ($name, $token) = @_;
	my $work = session($node);
	$work->run($_) for 'BEGIN', "SELECT lockfence.complete('$name', 'r', $token)";
	return $work;
}

subtest 'work that was rolled back' => sub {
	my $token = $server->hold('undone', run => 'r');
	begin_work('undone', $token)->run('ROLLBACK');

	is(outcome($server->complete('undone', $token, 'r')), '409 run-rolled-back', $_) for 'is no success', 'nor is a repeat';
	is($psql->run('SELECT count(*) FROM lockfence.runs'), 0,         'nothing is recorded');
	is(attempts_of('undone'),                             'running', 'and the lock is still held');

	begin_work('undone', $token)->run('COMMIT');
	is(outcome($server->complete('undone', $token, 'r')), '204',       $_) for 'it can be done again', 'and reported twice';
	is(attempts_of('undone'),                             'completed', 'in the same attempt');
};

subtest 'a completion that comes too late' => sub {
	my $token = $server->hold('late', run => 'r');
	$psql->run(q{SELECT lockfence.force_release('late')});
	$server->complete('late', $server->hold('late', run => 'r'), 'r');
	is(outcome($server->complete('late', $token, 'r')), '409 lock-lost', "is not saved by another's record");
	is(attempts_of('late'), 'lost: forced, completed', 'and is lost');
};

subtest 'completions that wait for a transaction' => sub {
	my %token   = map { $_ => $server->hold($_, run => 'r') } qw(open bystander);
	my $work    = begin_work('open', $token{open});
	my @sockets;

	for (1 .. 2) {
		push @sockets, $server->send_in_turn($server->raw_request(DELETE => "/v1/locks/open?token=$token{open}&complete=r"));
		$server->renew('bystander', $token{bystander});
	}
	$psql->await(q{SELECT count(*) > 0 FROM pg_stat_activity WHERE state = 'active' AND query ~ '^SELECT lockfence.finish'});
	is(outcome($server->renew('bystander', $token{bystander})), '200', 'hold up no renewal');
	$work->run('COMMIT');
	is(outcome(answer_on($_)), '204', 'and succeed with its commit') for @sockets;
};

subtest "a failure's detail" => sub {
	my $token = $server->hold('flaky', run => 'r');
	is(fail_with('flaky', $token, 'fail=other&detail=wrong'),   '400 bad-request', 'is refused for another run');
	is(fail_with('flaky', $token, 'fail=r&detail=exit+1%2B1'), '204',             'releases the lock');
	is(fail_with('flaky', $token, 'fail=r&detail=again'),      '409 lock-lost',   'once');
	is(fail_with('flaky', $server->hold('flaky', run => 'r'), $_), '204', $_) for qw(fail=r fail=r&detail=);
	is(attempts_of('flaky'), 'failed: exit 1+1, failed, failed', 'and shows in the attempts');

	is(fail_with('plain', $server->hold('plain'), 'fail=r&detail=why'), '204', 'a grant for no run');
	is(outcome($server->inspect('plain')), '404 lock-free', 'is just released');

	fail_with('long', $server->hold('long', run => 'r'), 'fail=r&detail=' . '%E2%82%AC' x 1000);
	is($psql->run(q{SELECT detail = repeat(chr(8364), 341) FROM lockfence.attempts WHERE name = 'long'}), 't', 'a long one is cut');
};

subtest 'a detail is text' => sub {
	my $detail  = qq{'); SELECT 1; --"\\%s\r\nX-Injected: yes\r\n\e[2J};
	my $encoded = $detail =~ s/(\W)/sprintf '%%%02X', ord $1/ger;
	my $path    = '/v1/locks/odd?token=' . $server->hold('odd', run => 'r') . "&fail=r&detail=$encoded";
	my @answers = map { answer_on($server->send_raw($server->raw_request(DELETE => $path))) } 1 .. 2;

	is($psql->run(q{SELECT encode(convert_to(detail, 'UTF8'), 'hex') FROM lockfence.attempts WHERE name = 'odd'}),
		unpack('H*', $detail), 'it is stored as it came');
	is_deeply([ map { outcome($_) } @answers ], [ '204', '409 lock-lost' ], 'the answers');
	unlike(join(q{ }, map { (%{ $_->{headers} }, $_->{content}) } @answers), qr/injected/i, 'do not echo it');
	like(slurp_file($log->filename), qr{"DELETE", "path": "/v1/locks/odd"}, 'the access log');
	unlike(slurp_file($log->filename), qr/injected/i, 'leaves it out');
};

sub job_lines {
	my ($front) = @_;
	my $text = $front->request(GET => '/metrics')->{content};
	is(promtool_complaints($text), q{}, 'promtool finds no fault');
	return join q{}, grep { /^(?:# \w+ )?lockfence_job_/ } split /^/, $text;
}

subtest 'jobs in /metrics' => sub {
	$psql->run(q{SELECT lockfence.expect_run('flaky', '1 day'), lockfence.expect_run($1 || chr(8364), '1 s')}, qq(a"} 1\n\\n));
	$psql->await('SELECT bool_or(overdue) FROM lockfence.jobs');
	is(job_lines($server) =~ s/^(# HELP \w+) .+/$1/mgr, <<~'TEXT' =~ s/EURO/\xE2\x82\xAC/gr, 'a family of each, with safe labels');
		# HELP lockfence_job_failures
		# TYPE lockfence_job_failures gauge
		lockfence_job_failures{name="a\"} 1\n\\nEURO"} 0
		lockfence_job_failures{name="flaky"} 3
		# HELP lockfence_job_overdue
		# TYPE lockfence_job_overdue gauge
		lockfence_job_overdue{name="a\"} 1\n\\nEURO"} 1
		lockfence_job_overdue{name="flaky"} 0
		TEXT
};

subtest 'names of jobs that are not UTF-8' => sub {
	sql($node, 'CREATE DATABASE bytes ENCODING SQL_ASCII TEMPLATE template0');
	sql($node, q{CREATE EXTENSION lockfence}, db => 'bytes');
	sql($node, qq{SELECT lockfence.expect_run(E'caf\\x$_', '1 day')}, db => 'bytes') for qw(E8 E9);
	my $front = Lockfence::Serve->start($node->connstr('bytes'));
	is(join(q{ }, job_lines($front) =~ /overdue\{name="(.*)"/g), 'caf\\\\xe8 caf\\\\xe9', 'stay apart');
	$front->stop;
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
