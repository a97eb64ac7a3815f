# lockfence run inside another never waits for a grant of the enclosing one.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);

my $REFUSED = qr/\A75lockfence: giving up on lock "\w+": .* enclosing lockfence run, which holds "x"\n\z/;

sub said {
	my ($job) = @_;
	return $job->code . $job->out . $job->err;
}

sub nested {
	my ($at_terminal, @levels) = @_;
	return start_line($at_terminal, join q{ }, 'exec', (map { "lockfence run $_ --" } @levels), 'echo ran');
}

# The inner run starts once a rival has queued for x.
sub behind_a_rival {
	my ($outer, $rival_options, $inner) = @_;
	my $job   = start_line(0, "exec lockfence run $outer -- sh -c 'JOB; lockfence run $inner -- echo ran'")->await_start;
	my $rival = start_lockfence('run', @{$rival_options}, qw(-- true));

	await_waiters($node, 'x', 1);
	my $said = said($job->finish_command);
	is($rival->code, 0, 'the rival gets its turn');
	return $said;
}

subtest 'the same token in another database' => sub {
	sql($node, 'CREATE DATABASE other');
	sql($node, q{CREATE EXTENSION lockfence; SELECT lockfence.acquire('x', 'stranger', '1 hour')}, db => 'other');
	my $job = nested(0, 'x', '-d other x');

	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 1, db => 'other');
	is(sql($node, 'SELECT token FROM lockfence.locks'), sql($node, 'SELECT token FROM lockfence.locks', db => 'other'), 'is given');
	sql($node, q{SELECT lockfence.force_release('x')}, db => 'other');
	is(said($job), "0ran\n", 'and is waited for');
};

subtest 'the same lock' => sub {
	like(said(nested(1, 'x', 'x')), $REFUSED, 'at a terminal');
	like(said(nested(0, @{$_})), $REFUSED, join ' around ', @{$_})
	  for [ 'x', 'x' ], [ 'x', '-s x' ], [ '-s x', 'x' ], [ 'x', '-w 1h -E 0 x' ], [ 'x', 'y', 'x' ], [ 'y --also x', 'x' ],
	  [ 'x', 'y --also x' ], [ 'x', '--once k x' ], [ '--max-holders 1 x', '--max-holders 1 x' ],
	  [ q{--holder 'a "b", \\ {c}' x}, 'x' ];
	is(said(nested(0, 'x', '-n -E 0 x')), 0, 'with -n it is busy, like any other');
	is(said(nested(0, '-s x', '-s x')), "0ran\n", 'a reader may read again');
};

subtest 'behind others' => sub {
	like(behind_a_rival('-s x', ['x'], '-s x'), $REFUSED, 'a reader behind a writer');
	like(behind_a_rival('x', [qw(y --also x)], 'y'), $REFUSED, 'another lock behind a set that wants both');

	my $holder = start_job('y', qw(--ttl 1h));
	my $job    = nested(0, 'x', 'y');
	await_waiters($node, 'y', 1);
	my $behind = start_lockfence(qw(run y --also x -- true));
	await_waiters($node, 'y', 2);
	my $checked = q{SELECT max(query_start) FROM pg_stat_activity JOIN lockfence.waiters USING (pid) WHERE name = 'y' AND place = 1};
	my $queued  = sql($node, 'SELECT now()');
	wait_until('the inner run has checked again', sub { !$job->is_running || sql($node, "SELECT ($checked) > '$queued'") eq 't' });
	$holder->finish_command;
	is(said($job),    "0ran\n", "a stranger's grant is waited for, whatever set queues later");
	is($behind->code, 0,       'and that set follows');
};

subtest 'a role that may not read the views' => sub {
	sql($node, 'CREATE ROLE blind LOGIN; GRANT USAGE ON SCHEMA lockfence TO blind; REVOKE SELECT ON lockfence.grants FROM PUBLIC');
	local $ENV{PGUSER} = 'blind';
	like(said(nested(0, 'x', 'x')), $REFUSED, 'is refused too');
};

done_testing();
