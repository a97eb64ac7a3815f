# lockfence run with a set of locks, and with shared locks.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);
my @long = qw(--ttl 1h);

sub try_lock {
	my (@arguments) = @_;
	return lockfence(qw(run -n), @arguments, qw(-- true))->code;
}

sub held {
	return sql($node, q{SELECT string_agg(name, ' ' ORDER BY name COLLATE "C") FROM lockfence.grants});
}

subtest 'a set' => sub {
	my @odd = ('NULL', q{a "b", \\c}, '{d}');
	my $job = start_job('first', @long, map { ('--also', $_) } @odd, 'first');
	is(held(), 'NULL a "b", \\c first {d}', 'takes each name as it is written, once');
	is(sql($node, 'SELECT DISTINCT token FROM lockfence.grants'), $job->{token}, 'under one token');

	my $busy = lockfence(qw(run -n free --also {d} -- true));
	like($busy->code . $busy->err, qr/\A75lockfence: lock "\{d\}" is held: "\S+" holds it, since/, 'one held lock refuses another set');
	is(is_listed($node, 'free'), 0, 'which takes nothing');

	my $waiter = start_lockfence(qw(run free --also first -- printenv LOCKFENCE_NAME));
	await_waiters($node, 'first', 1);
	is($job->finish_command->code . $job->err, 0,         'it ends well');
	is($waiter->code . $waiter->out,           "0free\n", 'a waiting set follows');
	is(held(),                                 q{},       'and all is released');
};

subtest 'sets in opposite orders' => sub {
	my @loops = map { Lockfence::Client::shell("for i in \$(seq 10); do lockfence run $_ -- true || exit; done") }
	  'a --also b', 'b --also c', 'c --also a', 'b --also a';
	is(join(q{}, map { $_->code . $_->err } @loops), '0000', 'never deadlock');
};

subtest 'a set loses one lock' => sub {
	my $job = start_job('a', qw(--ttl 6s --also b --also c));
	ok(await_renewal($node, 'c'), 'each lock is renewed');
	sql($node, q{SELECT lockfence.force_release('b')});

	is($job->code, 76, 'the command is stopped');
	like($job->err, qr/"b" was lost.*"b", token $job->{token}: it ended at \S+Z \(forced by \S+\), and was last renewed at/s,
		'the messages name the lock, and tell its history');
	is(held(), q{}, 'the rest is released');
};

subtest 'a role that may not read the history' => sub {
	sql($node, 'CREATE ROLE blind LOGIN; GRANT USAGE ON SCHEMA lockfence TO blind; REVOKE SELECT ON lockfence.history FROM PUBLIC');
	my $job = start_job('a', qw(--ttl 4s -d user=blind));
	sql($node, q{SELECT lockfence.force_release('a')});
	like($job->code . $job->err, qr/\A76\N*was lost\N*\n\N*status 137\n\z/, 'is told of the loss alone');
};

subtest 'shared locks' => sub {
	my @readers = map { start_job('data', @long, $_) } qw(-s --shared);
	isnt($readers[0]{token}, $readers[1]{token}, 'two readers run, each with its token');
	is(try_lock('data', @{$_}), 75, "and keep out: run @{$_}") for [], ['-x'], [qw(-s --exclusive)];
	is(try_lock(qw(data -x -s)), 0, 'the last of -x and -s counts');

	my $writer = queue_job('data', @long);
	await_waiters($node, 'data', 1);
	my $later = lockfence(qw(run -n -s data -- true));
	like($later->code . $later->err, qr/\A75.*"data" is held: An earlier call is waiting/, 'a waiting writer keeps later readers out');
	is($readers[0]->finish_command->code . $readers[0]->err, 0, 'one reader leaves');
	ok(!$writer->has_started && held() eq 'data', 'and the other stays');
	$readers[1]->finish_command->code;
	$writer->await_start;
	is(try_lock(qw(data -s)),         75, 'a writer keeps readers out');
	is($writer->finish_command->code, 0,  'and ends well');
};

subtest 'a semaphore' => sub {
	my @permit  = ('export', qw(--ttl 6s --max-holders 2));
	my @holders = map { start_job(@permit) } 1 .. 2;
	is(try_lock(@permit), 75, 'has no third place');

	my $third = queue_job(@permit);
	await_waiters($node, 'export', 1);
	await_renewal($node, 'export');
	$holders[0]->finish_command;
	$third->await_start;
	is(held(), 'export export', 'until one is given back');
	is($_->finish_command->code . $_->err, 0, 'each ends well') for $holders[1], $third;
};

subtest 'grace goes with each kind of grant' => sub {
	my $show = q{SELECT DISTINCT grace, holder FROM lockfence.grants};
	is(lockfence(qw(run --grace 1m30s --holder me a), @{$_}, qw(-- psql -XAtc), $show)->out, "00:01:30|me\n", "run @{$_}")
	  for [], [qw(--also b)], ['-s'], [qw(--max-holders 2)], [qw(--once k)];
};

done_testing();
