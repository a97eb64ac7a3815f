# Shared locks, runs, grace, policies and the history over HTTP.
use strict;
use warnings;

use File::Temp;
use Lockfence::Serve qw(answer_on outcome write_private);
use Lockfence::Test  qw(:all);
use Test::More;

my $node      = new_node('main', init => { extra => [qw(--encoding UTF8)] });
my $psql      = session($node);
my $directory = File::Temp->newdir;
sql($node, <<~'SQL');
	CREATE ROLE billing; CREATE ROLE reports;
	CREATE ROLE front LOGIN NOINHERIT IN ROLE billing, reports;
	GRANT USAGE ON SCHEMA lockfence TO front, billing, reports;
	ALTER ROLE front SET lockfence.grace = '7s';
	SQL

my $server = Lockfence::Serve->start(
	$node->connstr('postgres') . ' user=front', qw(--pool 2),
	'--secret-file'      => write_private("$directory/secret", 'the-secret-of-front'),
	'--credentials-file' => write_private("$directory/credentials", join q{}, map { "$_ the-secret-of-$_\n" } qw(billing reports)));
my ($own, $billing, $reports) = map { $server->with_secret("the-secret-of-$_") } qw(front billing reports);

sub await_waiters {
	my ($count) = @_;
	return $psql->await('SELECT count(*) = $1 FROM lockfence.waiters', $count);
}

sub grants_of {
	my ($name, @fields) = @_;
	return join ', ', map { join q{ }, map { $_ // q{-} } @{$_}{@fields} } @{ $own->inspect($name)->{json}{grants} };
}

sub explained {
	my ($answer) = @_;
	return outcome($answer) . ": $answer->{json}{detail}";
}

subtest 'shared locks' => sub {
	my $first  = $billing->hold('doc', holder => 'a', shared => \1, seconds => 5000);
	my $second = $reports->hold('doc', holder => 'b', shared => \1, wait => 90);

	is(grants_of('doc', qw(holder token mode owner max_holders)),
		"a $first shared billing -, b $second shared reports -", 'GET lists every reader');
	is($own->inspect('doc')->{json}{token}, $second, 'and names the newest');
	cmp_ok($billing->renew('doc', $first)->{json}{expires_in}, '>', 600, 'an older reader is told its own lease');
	is(outcome($own->acquire('doc', shared => \0)), '409 lock-held', 'a writer is refused');

	my $writer = $own->queue('doc');
	await_waiters(1);
	my $reader = $billing->queue('doc', shared => \1);
	await_waiters(2);
	$billing->release('doc', $first);
	$reports->release('doc', $second);
	my $token = answer_on($writer)->{json}{token};
	is(grants_of('doc', 'mode'), 'exclusive', 'or waits, ahead of later readers');
	$own->release('doc', $token);
	is(outcome(answer_on($reader)),       '201',            'who follow');
	is(grants_of('doc', qw(mode owner)), 'shared billing', 'as themselves');
};

subtest 'semaphores' => sub {
	my @permit = ('exports', max_holders => '2', key => 'k', wait => 1);
	my $token  = answer_on($own->queue(@permit))->{json}{token};
	my $other  = $own->hold('exports', max_holders => 2);

	is(grants_of('exports', 'max_holders'),                 '2, 2',          'max_holders implies shared');
	is(outcome($own->acquire('exports', max_holders => 2)), '409 lock-held', 'a third is refused');

	my @waiting = map { $own->queue('exports', holder => 'next', shared => \1) } 1 .. 2;
	await_waiters(2);
	is(answer_on($own->queue(@permit))->{json}{token}, $token, 'a retry gets its permit, and no second one');
	$own->release('exports', $_) for $token, $other;
	is(outcome(answer_on($_)), '201', 'the waiters follow') for @waiting;
};

subtest 'a run' => sub {
	my $run    = "03:00+01 \x{20AC}&";
	my $inline = '03:00%2B01%20%E2%82%AC%26';
	my $token  = $billing->hold('nightly', run => $run);

	is(outcome($billing->acquire('nightly', run => $run)),               '409 lock-held', 'is held while it runs');
	is(outcome($billing->acquire('nightly', run => $run, wait => 0.1)), '409 lock-held', 'also after a wait');
	is(outcome($billing->release('nightly', $token)),                    '204',           'and can fail');
	is(outcome($billing->complete('nightly', $token, $inline)), '409 lock-lost', 'a stale token cannot complete it');

	$token = $billing->hold('nightly', run => $run, wait => 90);
	is(grants_of('nightly', 'owner'), 'billing', 'so it is tried again');
	my $waiter = $reports->queue('nightly', run => $run);
	await_waiters(1);
	is(outcome($reports->complete('nightly', $token, $inline)), '403 forbidden', 'nor can another role');
	is($psql->run('SELECT count(*) FROM lockfence.runs'),       0,               'nothing is recorded so far');

	is(outcome($billing->complete('nightly', $token, $inline)), '204', $_) for 'its holder completes it', 'and may repeat that';
	is($psql->run('SELECT token FROM lockfence.runs'),       $token,             'one record');
	is(outcome(answer_on($waiter)),                          '409 run-complete', 'the waiter is told');
	is(outcome($reports->acquire('nightly', run => $run)),   '409 run-complete', 'and whoever comes later');
	is(outcome($own->inspect('nightly')),                    '404 lock-free',    'the lock is free');

	$token = $billing->hold('nightly', run => 'next');
	is(outcome($billing->complete('nightly', $token, $inline)), '409 run-complete', 'a later grant cannot complete it again');
	$psql->run(q{SELECT lockfence.complete('nightly', 'next', $1)}, $token);
	is(outcome($billing->complete('nightly', $token, 'next')), '204',           'the work may have completed its own run');
	is(outcome($own->inspect('nightly')),                      '404 lock-free', 'and the lock is released');
};

subtest 'grace' => sub {
	my $count    = 0;
	my $grace_of = sub {
		my ($caller, @fields) = @_;
		$caller->hold('grace' . ++$count, @fields);
		return grants_of("grace$count", 'grace');
	};

	for my $wait (0, 90) {
		for my $kind ([], [ shared => \1 ], [ run => 'r' ]) {
			is($grace_of->($_, wait => $wait, @{$kind}, grace => 300), 300, "wait $wait, " . ($kind->[0] // 'exclusive')) for $own, $billing;
			is($grace_of->($own, wait => $wait), 7, "the next caller has the session's");
		}
		is($grace_of->($own, wait => $wait, grace => $_), $_, "a grace of $_") for 0, '1.25', 3600;
		like(explained($own->acquire('brief', wait => $wait, grace => 0.25)), qr/^400 bad-request: .*"grace" .*from 1 to/, 'but not under a second');
	}
};

subtest 'policies' => sub {
	$psql->run(q{SELECT lockfence.set_policy('pay/', roles => '{billing}', max_ttl => '1000 s', delay => '1 hour')});
	$psql->run(q{SELECT lockfence.set_policy('admin/', roles => '{pg_monitor}')});

	for my $wait (0, 90) {
		like(explained($reports->acquire('pay/x', wait => $wait)), qr{^403 forbidden: .*pay/.*"reports"}, 'another role is refused');
		like(explained($own->acquire('admin/x', wait => $wait)),   qr{^403 forbidden: .*admin/.*"front"},   "also the server's");
		like(explained($billing->acquire('pay/x', seconds => 1001, wait => $wait)), qr/^400 bad-request: .*ttl/, 'so is a long lease');
	}
	my $token = $billing->hold('pay/x', wait => 90);
	is(outcome($billing->renew('pay/x', $token, seconds => 1001)), '400 bad-request', 'and a long renewal');
	$psql->run(q{SELECT lockfence.force_release('pay/x')});
	like(explained($billing->acquire('pay/x')), qr/^409 lock-held: held for 3\d{3} more/, 'the delay counts as held');
};

subtest 'a lost lock' => sub {
	my $token = $billing->hold('lost');
	my $time  = qr/\A\d{4}-\d\d-\d\dT[\d:.]+Z\z/;
	$billing->renew('lost', $token);
	$psql->run(q{SELECT lockfence.force_release('lost')});

	for my $answer ($billing->renew('lost', $token), $billing->release('lost', $token), $billing->complete('lost', $token, 'r')) {
		like(explained($answer), qr/^409 lock-lost: token $token .*forced by/, 'says what became of it');
		is("@{ $answer->{json} }{qw(reason ended_by)}", 'forced ' . $psql->run('SELECT current_user'), 'in fields too');
		like($answer->{json}{$_}, $time, $_) for qw(ended_at renewed_at);
	}

	$token = wait_until('a short lease is confirmed in time', sub { $own->acquire('brief', seconds => 0.5, grace => 0)->{json}{token} });
	$psql->await(q{SELECT count(*) = 0 FROM lockfence.grants WHERE name = 'brief'});
	is($own->renew('brief', $token)->{json}{reason}, 'expired', 'a lease that ran out');
	is_deeply([ sort keys %{ $own->renew('brief', 1e9)->{json} } ], [qw(detail status title type)], 'a token that never was');
};

subtest "a refusal tells only what the caller's role may read" => sub {
	my $token = $billing->hold('private');

	sql($node, 'REVOKE SELECT ON lockfence.history, lockfence.locks FROM PUBLIC; GRANT SELECT ON lockfence.history, lockfence.locks TO front, billing');
	like(explained($billing->acquire('private')), qr/held for [1-9]/, 'of the lease');
	is(explained($reports->acquire('private')), '409 lock-held: the lock is held', 'or nothing');
	$psql->run(q{SELECT lockfence.force_release('private')});
	is($billing->renew('private', $token)->{json}{reason}, 'forced', 'of the history');
	is(explained($reports->renew('private', $token)), "409 lock-lost: token $token is not the live grant", 'or nothing');
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
