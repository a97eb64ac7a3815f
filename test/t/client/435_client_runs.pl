# lockfence runs and forget.
use strict;
use warnings;

use Encode            qw(encode_utf8);
use JSON::PP          qw(decode_json);
use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main', init => { extra => [qw(--encoding UTF8 --locale C)] });
use_node($node);
local @ENV{qw(PGDATESTYLE PGTZ)} = qw(German Asia/Kolkata);
my $db = session($node);

sub begin_attempt {
	my ($name, $run, $holder) = @_;
	return $db->run(q{SELECT token FROM lockfence.acquire_once($1, $2, $3, '1 hour')}, $name, $run, $holder);
}

sub complete_and_release {
	my ($name, $run, $token, $keep) = @_;
	$db->run('SELECT lockfence.complete($1, $2, $3, $4), lockfence.release($1, $3)', $name, $run, $token, $keep // '1 day');
	return;
}

sub runs_of {
	my (@arguments) = @_;
	return decode_json(lockfence(qw(runs --json), @arguments)->out);
}

sub summaries {
	my (@arguments) = @_;
	return [ map { join q{ }, @{$_}{qw(run holder outcome)}, $_->{detail} // (), $_->{recorded} ? 'recorded' : () } @{ runs_of(@arguments) } ];
}

is(lockfence(qw(runs --json))->out, "[]\n", 'no runs');

subtest 'each kind of line' => sub {
	complete_and_release('job', 'lapsed', begin_attempt(qw(job lapsed a)), '1 second');
	complete_and_release('job', 'plain',  $db->run(q{SELECT lockfence.acquire('job', 'b', '1 hour')}));
	$db->run(q{SELECT lockfence.fail('job', 'tried', $1, 'no input')}, begin_attempt(qw(job tried c)));
	$db->run(q{SELECT lockfence.force_release('job', $1)},             begin_attempt(qw(job tried d)));
	complete_and_release('job', 'tried', begin_attempt(qw(job tried e)));
	my $token = begin_attempt(qw(job open f));
	begin_attempt(qw(job2 other g));
	$db->await(q{SELECT count(*) = 0 FROM lockfence.runs WHERE run = 'lapsed'});

	my @expected = (
		'open f running', 'tried e completed recorded', 'tried d lost forced', 'tried c failed no input',
		'plain b completed recorded', 'lapsed a completed'
	);
	is_deeply(summaries('job'), \@expected,                       "one lock's, newest first");
	is_deeply(summaries(),      [ 'other g running', @expected ], 'or those of all');

	my $rows = runs_of('job');
	is(join(q{ }, sort keys %{ $rows->[0] }), 'detail ended_at holder keep_until name outcome recorded run started_at token', 'the keys');
	like($rows->[1]{$_}, qr/^\d{4}-\d\d-\d\dT/, "$_ in ISO 8601") for qw(started_at ended_at keep_until);

	my $table = lockfence(qw(runs job))->out;
	like($table, qr/^- +\S+Z +job +plain +b +\d+ +completed +kept +-$/m,         'a record with no attempt has no start');
	like($table, qr/ lapsed +a +\d+ +completed +forgotten or lapsed +-$/m, 'an attempt says that its record is gone');
	my ($time) = $table =~ /\A\N*\n(\S+Z) +- +job +open +f +$token +running +- +-$/m;
	is($db->run(q{SELECT date_trunc('milliseconds', started_at) = $1 FROM lockfence.attempts WHERE token = $2}, $time, $token),
		't', 'times are in UTC');
	$db->run(q{SELECT lockfence.release('job', $1)}, $token);
};

subtest 'forget' => sub {
	my @run = qw(run --holder h --once tried job -- echo ran);
	is(lockfence(@run)->out, q{}, 'a complete run is skipped');
	my $forget = lockfence(qw(forget job tried));
	is($forget->code . $forget->out . $forget->err, 0,       'until it is forgotten');
	is(lockfence(@run)->out,                        "ran\n", 'and then happens again');
	is_deeply([ grep { /completed/ } @{ summaries('job') } ],
		[ 'tried h completed recorded', 'tried e completed', 'plain b completed recorded', 'lapsed a completed' ],
		'the new record is that of the new attempt, and no other has gone');
	is(lockfence(qw(forget job), $_)->code, 1, "a run that is $_ has no record") for qw(open lapsed unknown);
};

subtest 'text stays text' => sub {
	my $text  = qq{"q" \\ ';\n\t\e[31m\x{9b}2J\x{202e}\x{e9}};
	my $bytes = encode_utf8($text);
	$db->run('SELECT lockfence.fail($1, $1, $2, $1)', $bytes, begin_attempt(($bytes) x 3));
	is_deeply([ @{ runs_of($bytes)->[0] }{qw(name run holder detail)} ], [ ($text) x 4 ], 'JSON carries it unchanged');

	my $escaped = encode_utf8(q{"q" \ ';\n\t\x1b[31m\u009b2J\u202e} . "\x{e9}");
	is(scalar(() = lockfence('runs', $bytes)->out =~ /\Q$escaped\E/g), 4, 'the table escapes it');
	is(lockfence('forget', $bytes, $bytes)->err, qq{lockfence: run "$escaped" of lock "$escaped" is not complete\n}, 'and so does forget');
	complete_and_release($bytes, $bytes, begin_attempt(($bytes) x 3));
	is(lockfence('forget', $bytes, $bytes)->code, 0, 'which finds such a run');
};

subtest 'rights' => sub {
	$db->run('CREATE ROLE other LOGIN; GRANT USAGE ON SCHEMA lockfence TO other; REVOKE SELECT ON lockfence.attempts FROM PUBLIC');
	local $ENV{PGUSER} = 'other';
	my $forget = lockfence(qw(forget job plain));
	like($forget->code . $forget->err, qr/\A69\N*permission denied for run/, "a role cannot forget another's run");

	is_deeply(summaries('job'), [ 'tried h completed recorded', 'plain b completed recorded' ], 'without attempts it sees the records');
	my $runs = lockfence('runs');
	like($runs->code . $runs->err, qr/\A0\N*warning\N*lockfence[.]attempts\n\z/, 'and a warning');

	$db->run('REVOKE SELECT ON lockfence.runs FROM PUBLIC');
	$runs = lockfence('runs');
	like($runs->code . $runs->out . $runs->err, qr/\A69lockfence: permission denied.*GRANT SELECT ON lockfence[.]runs/s, 'with neither, it fails');
};

done_testing();
