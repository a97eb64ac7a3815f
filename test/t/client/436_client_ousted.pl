# What release --force says of the holders that it ousts.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Requests qw(request ask_for);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main');
use_node($node);
local @ENV{qw(PGDATESTYLE PGTZ)} = qw(German Asia/Kolkata);
my $db = session($node);

sub hold {
	my ($holder, $call) = @_;
	return $db->run('SELECT lockfence.' . ($call // 'acquire') . q{('a', $1, '1 hour')}, $holder);
}

sub time_of {
	my ($column, $view, $token) = @_;
	return $db->run(qq{SELECT to_char($column AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') FROM lockfence.$view WHERE token = $token});
}

sub ousted_until {
	my ($holder, $token) = @_;
	return qq{lockfence: ousted "$holder" (token $token), which may still be working until } . time_of('expires_at', 'grants', $token) . "\n";
}

sub ousted_for_a_ttl {
	my ($holder, $token) = @_;
	return qq{lockfence: ousted "$holder" (token $token), which may still be working for its whole ttl from }
	  . time_of('renewed_at', 'history', $token) . "\n";
}

# The exit code, stdout and stderr.
sub outcome {
	my ($release) = @_;
	return join q{|}, $release->code, $release->out, $release->err;
}

sub release {
	my (@options) = @_;
	return outcome(lockfence(qw(release --force a), @options));
}

subtest 'one holder' => sub {
	$db->run(q{SET lockfence.grace = '1h'});
	my $token = hold("two\nlines\e[2J");
	$db->run(q{SELECT lockfence.renew('a', $1, '2 hours')}, $token);
	$db->run(q{RESET lockfence.grace});
	$db->await(q{SELECT expires_in < '1:59:59.7' FROM lockfence.grants});
	my $expected = ousted_until('two\nlines\x1b[2J', $token);
	is(release(), "0||$expected", 'is named on stderr, with the end of its renewed lease, to which grace adds nothing');

	$db->run(q{SELECT lockfence.release('a', $1, min_hold => '1 hour')}, hold('gone'));
	is(release(), '0||', 'the end of a min_hold ousts nobody');
};

subtest 'shared holders' => sub {
	my @tokens   = map { hold("reader-$_", 'acquire_shared') } 0 .. 2;
	my @expected = map { ousted_until("reader-$_", $tokens[$_]) } 0 .. 2;
	is(release('--token', $tokens[1]), "0||$expected[1]",             'one is named for its token');
	is(release(),                      "0||$expected[0]$expected[2]", 'and otherwise all');
};

subtest 'a change between the look and the release' => sub {
	$db->run(<<~'SQL');
		ALTER FUNCTION lockfence.force_release RENAME TO real_force_release;
		CREATE FUNCTION lockfence.force_release(name text, token bigint) RETURNS boolean LANGUAGE sql
		    AS 'SELECT pg_advisory_xact_lock(1); SELECT lockfence.real_force_release(name, token)';
		SQL
	my $release_after = sub {
		my ($change) = @_;
		$db->run('SELECT pg_advisory_lock(1)');
		my $release = start_lockfence(qw(release --force a));
		$db->await(q{SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted});
		$change->();
		$db->run('SELECT pg_advisory_unlock(1)');
		return outcome($release);
	};

	my $token   = hold('first');
	my $outcome = $release_after->(sub { $db->run(q{SELECT lockfence.release('a', $1)}, $token); $token = hold('second') });
	is($outcome, '0||' . ousted_for_a_ttl('second', $token), 'a successor is named, and not the holder that left');

	$outcome = $release_after->(sub { $token = hold('newcomer') });
	is($outcome, '0||' . ousted_for_a_ttl('newcomer', $token), 'so is one that found the lock free');

	$token   = hold('renewer');
	$outcome = $release_after->(sub { $db->run(q{SELECT lockfence.renew('a', $1, '2 hours')}, $token) });
	is($outcome, '0||' . ousted_for_a_ttl('renewer', $token), 'an end that a renewal has outdated is not given');

	$token = hold('last');
	ask_for($db, request('claimer', 'a'));
	$db->run(q{SELECT lockfence.release('a', $1)}, $token);
	$outcome = $release_after->(sub { $token = ask_for($db, request('claimer', 'a')) });
	is($outcome, '0||' . ousted_for_a_ttl('claimer', $token), 'nor that of a grant that was still unclaimed');

	$db->run('DROP FUNCTION lockfence.force_release; ALTER FUNCTION lockfence.real_force_release RENAME TO force_release');
};

subtest 'a role that may not read the views' => sub {
	$db->run(<<~'SQL');
		CREATE ROLE operator LOGIN;
		GRANT USAGE ON SCHEMA lockfence TO operator;
		GRANT EXECUTE ON FUNCTION lockfence.force_release TO operator;
		REVOKE SELECT ON lockfence.history FROM PUBLIC;
		SQL
	my $token = hold('seen');
	my $until = time_of('expires_at', 'grants', $token);
	is(release(qw(-d user=operator)),
		qq{0||lockfence: just before the release, "seen" (token $token) held the lock, and may still be working until $until\n},
		'without the history, it says what it saw');

	$db->run('REVOKE SELECT ON lockfence.grants FROM PUBLIC');
	hold('unseen');
	like(release(qw(-d user=operator)), qr/\A0\|\|lockfence: warning: \N*holder is unknown\N*\n\z/, 'without grants, it warns');
	is(is_listed($node, 'a'), 0, 'and still releases');
};

done_testing();
