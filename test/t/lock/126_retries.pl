# A retry with the same request_id stands in for a call whose reply was lost.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server    = Lockfence::Server->new;
my $call      = q{SELECT lockfence.acquire('job', 'worker', '1 hour', '1 hour', request_id => 'r')};
my $tied_call = $call =~ s/[)]$/, ephemeral => true)/r;

my @warnings;
local $SIG{__WARN__} = sub { push @warnings, @_ };

sub was_warned {
	my $count = grep { /is not ephemeral.*Only a release or the end of its lease/s } splice @warnings;
	return $count;
}

sub end_session {
	my ($session) = @_;

	$server->terminate($session->pid);

	# After a round trip, the keeper has seen the session go.
	$server->holder('job');
	return;
}

sub cancel_frozen {
	my ($session) = @_;

	$server->run('SELECT pg_cancel_backend($1)', $session->pid);
	$server->thaw($session->pid);
	return is($session->finish, 'ERROR 57014', 'the cancelled call fails');
}

# Leaves the session frozen, with an answer that it has yet to take.
sub answer_frozen {
	my ($session, $sql) = @_;
	my $keeper = $server->keeper;

	$server->freeze($keeper);
	$server->await_sleep($session->start($sql), 'Extension');
	$server->freeze($session->pid);
	$server->thaw($keeper);
	$server->is_held('other', 1);
	return;
}

# Tests that no session's end takes the grant, and then releases it.
sub outlives {
	my ($token, @sessions) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	end_session($_) for @sessions;
	return is($server->release('job', $token), 't', 'the grant outlives the sessions');
}

# Cancels an answered call before the keeper can learn of it. Returns the keeper, frozen.
sub abandon_in_stall {
	my ($session, $sql) = @_;
	my $keeper = $server->keeper;

	answer_frozen($session, $sql);
	$server->freeze($keeper);
	cancel_frozen($session);
	return $keeper;
}

# Queues first, the original, last and the retry behind a holder.
sub queue_with_retry {
	my ($sql) = @_;
	my %queue = (token => $server->hold('job'));

	$queue{first}    = $server->enqueue('job', 'first');
	$queue{original} = $server->enqueue_with($server->session, $sql);
	$queue{last}     = $server->enqueue('job', 'last');
	$queue{retry}    = $server->enqueue_with($server->session, $sql);
	return %queue;
}

sub serve_first {
	my (%queue) = @_;

	$server->release('job', $queue{token});
	$server->release('job', $queue{first}->finish);
	return;
}

sub serve_last {
	my ($token, %queue) = @_;

	is($server->release('job', $token), 't', 'the token is the live grant');
	$server->release('job', $queue{last}->finish);
	return;
}

subtest 'a retry of a queued call' => sub {
	my %queue = queue_with_retry($call);

	is($server->queue('job'), 'first worker last',             "takes the original's place");
	is($server->run('SELECT waiters FROM lockfence.locks'), 3, 'and counts once');
	serve_first(%queue);
	my $token = $queue{retry}->finish;
	is($queue{original}->finish, $token, 'both get the same token');
	serve_last($token, %queue);
};

subtest 'the original leaves, and then the keeper' => sub {
	my %queue = queue_with_retry($call);

	end_session($queue{original});
	is($server->queue('job'), 'first worker last', 'the retry keeps the place');
	$server->terminate($server->keeper);
	$server->holder('job');
	is($server->queue('job'), 'first worker last', 'under the next keeper too');
	serve_first(%queue);
	serve_last($queue{retry}->finish, %queue);
};

subtest 'the retry leaves' => sub {
	my %queue = queue_with_retry($call);

	end_session($queue{retry});
	is($server->queue('job'), 'first worker last', 'the original keeps the place');
	serve_first(%queue);
	serve_last($queue{original}->finish, %queue);
};

subtest 'a call is cancelled after its twin has reported the token' => sub {
	for my $roles ([qw(original retry)], [qw(retry original)]) {
		my %queue = queue_with_retry($call);
		my ($cancelled, $twin) = @queue{ @{$roles} };

		$server->freeze($cancelled->pid);
		serve_first(%queue);
		my $token = $twin->finish;
		cancel_frozen($cancelled);
		serve_last($token, %queue);
	}
};

subtest 'a call is cancelled after a later call has reported the token' => sub {
	my %reports = (
		'a retry'                 => $call,
		'a retry to a new keeper' => $call,
		'watch'                   => q{SELECT token FROM lockfence.watch('job', NULL, '0')}
	);

	for my $report (sort keys %reports) {
		my $token    = $server->hold('job');
		my $original = $server->enqueue_with($server->session, $call);

		$server->freeze($original->pid);
		$server->release('job', $token);
		$server->terminate($server->keeper) if $report =~ /keeper/;
		$token = $server->run($reports{$report});
		cancel_frozen($original);
		is($server->release('job', $token), 't', "the grant stands after $report");
	}
};

subtest 'a call is cancelled before its twin has reported the token' => sub {
	for my $roles ([qw(original retry)], [qw(retry original)]) {
		my %queue = queue_with_retry($call);
		my ($cancelled, $twin) = @queue{ @{$roles} };

		$server->freeze($_->pid) for $cancelled, $twin;
		serve_first(%queue);
		cancel_frozen($cancelled);
		$server->is_held('other', 1);
		$server->thaw($twin->pid);
		is($server->release('job', $twin->finish), 't', "the $roles->[1] keeps its turn");
		$server->release('job', $queue{last}->finish);
	}
};

subtest 'both calls are cancelled before either reports it' => sub {
	my %queue = queue_with_retry($call);
	my @twins = @queue{qw(original retry)};

	$server->freeze($_->pid) for @twins;
	serve_first(%queue);
	cancel_frozen($_) for @twins;
	is($server->release('job', $queue{last}->finish), 't', 'the grant is withdrawn');
};

subtest 'an ephemeral grant is repeated on another connection' => sub {
	for my $repeat ($tied_call, $call) {
		my ($holder, $late, $third) = map { $server->session } 1 .. 3;
		my $token = $holder->run($tied_call);

		is(was_warned(), 0, 'the first call gets no warning');
		is($late->run($repeat), $token, 'a delayed original, or a retry, gets the token');
		is(was_warned(), 1, 'and a warning');
		end_session($late);
		is($server->is_held('job', $token), 't', 'its exit leaves the holder alone');
		is($third->run($tied_call), $token, 'so does a third call');
		is(was_warned(), 1, 'which cannot make it ephemeral again');
		outlives($token, $third, $holder);
	}
};

subtest 'it is repeated on its own connection' => sub {
	my $holder = $server->session;
	my $token  = $holder->run($tied_call);

	is($holder->run($_), $token, 'the same token') for $tied_call, $call;
	is(was_warned(), 0, 'with no warning');
	end_session($holder);
	is($server->is_held('job', $token), 'f', 'it still ends with the session');
};

subtest 'an ordinary grant is repeated as an ephemeral one' => sub {
	my $late  = $server->session;
	my $token = $server->run($call);

	$late->run($tied_call);
	is(was_warned(), 1, 'the repeat is warned');
	outlives($token, $late);
};

subtest 'a retry fails after the keeper has answered it' => sub {
	my ($original, $retry) = map { $server->session } 1 .. 2;
	my $token  = $original->run($tied_call);
	my $keeper = abandon_in_stall($retry, $tied_call);

	$server->terminate($retry->pid);
	$server->thaw($keeper);
	is($server->is_held('job', $token), 't', 'the delivered grant stands');
	outlives($token, $original);
};

subtest 'a holder is terminated in a call while the keeper stalls' => sub {
	my ($holder, $next) = map { $server->session } 1 .. 2;
	my $token  = $holder->run($tied_call);
	my $keeper = abandon_in_stall($holder, "SELECT lockfence.renew('job', $token)");

	$server->terminate($holder->pid);
	$server->await_sleep($next->start("SELECT lockfence.is_held('job', $token)"), 'Extension');
	$server->thaw($keeper);
	is($next->finish, 'f', 'a later call finds its grant ended');
};

subtest 'retries of a set that list its names in different orders' => sub {
	my $all   = q{SELECT lockfence.acquire_all($1, 'worker', '1 hour', '1 hour', 'r', ephemeral => true)};
	my $token = $server->hold('job');
	my ($original, $earlier, $later) =
	  map { $server->enqueue_with($server->session, $all, $_) } '{job,other}', '{other,job}', '{job,other}';

	$server->release('job', $token);
	$token = $_->finish for $original, $earlier, $later;
	outlives($token, $original, $earlier, $later);
	$server->release('other', $token);
};

subtest 'a retry for part of a set, whose original is then cancelled' => sub {
	my ($original, $retry) = map { $server->session } 1 .. 2;

	answer_frozen($original, q{SELECT lockfence.acquire_all('{job,other}', 'worker', '1 hour', request_id => 'r')});
	answer_frozen($retry,    $call);
	cancel_frozen($original);
	$server->thaw($retry->pid);
	is($server->release('job', $retry->finish), 't',    'the retry gets its lock');
	is($server->holder('other'),                'NULL', 'and the rest of the set is withdrawn');
};

subtest 'a waiting ephemeral request is repeated' => sub {
	for my $gone (qw(original retry)) {
		my %queue = queue_with_retry($tied_call);
		my $stays = $queue{ $gone eq 'retry' ? 'original' : 'retry' };

		was_warned();
		end_session($queue{$gone});
		serve_first(%queue);
		my $token = $stays->finish;
		is(was_warned(), 1, "the $gone leaves, and the other is warned");
		outlives($token, $stays);
		$server->release('job', $queue{last}->finish);
	}
};

subtest 'two retries in one batch' => sub {
	for my $released (0, 1) {
		my ($original, $earlier, $later) = map { $server->session } 1 .. 3;
		my $token  = $original->run($tied_call);
		my $keeper = $server->keeper;

		$server->freeze($keeper);
		$server->await_sleep($_->start($tied_call), 'Extension') for $earlier, $later;
		$server->await_sleep($original->start("SELECT lockfence.release('job', $token)"), 'Extension') if $released;
		$server->thaw($keeper);
		$original->finish if $released;
		$token = $later->finish;
		is($earlier->finish, $token, $released ? 'share a new grant' : 'repeat the grant');
		outlives($token, $original, $earlier, $later);
	}
};

subtest 'a retry with other terms' => sub {
	my $longer = $call =~ s/1 hour/9 hours/r;
	my $terms  = <<~'SQL';
		SELECT ttl_us / 3600e6 = 1 AND grace_us IS NULL, expires_at - acquired_at > '8 hours'
		FROM lockfence.leases WHERE token = $1
		SQL

	for my $fate ('is queued', 'fails after the grant', 'comes after the grant') {
		my $token    = $server->hold('job');
		my $original = $server->enqueue_with($server->session, $call);
		my $retry    = $server->session(options => '-c lockfence.grace=5min');

		$server->enqueue_with($retry, $longer) if $fate !~ /comes/;
		$server->freeze($retry->pid)           if $fate =~ /fails/;
		$server->release('job', $token);
		$token = $original->finish;
		$retry->start($longer) if $fate =~ /comes/;
		$fate =~ /fails/ ? cancel_frozen($retry) : is($retry->finish, $token, 'both get the token');
		is($server->run($terms, $token), 't|t', "one that $fate renews the lease, and changes no terms");
		$server->release('job', $token);
	}
};

subtest 'a queued retry that leaves ephemeral out' => sub {
	my $token    = $server->hold('job');
	my $original = $server->enqueue_with($server->session, $tied_call);
	my $retry    = $server->enqueue_with($server->session, $call);

	was_warned();
	end_session($original);
	$server->release('job', $token);
	$token = $retry->finish;
	is(was_warned(), 1, 'is warned');
	outlives($token, $retry);
};

subtest "another role's call with the same id" => sub {
	$server->run('CREATE ROLE stranger LOGIN; GRANT USAGE ON SCHEMA lockfence TO stranger');
	my $token    = $server->hold('job');
	my $original = $server->enqueue_with($server->session,                     $call);
	my $stranger = $server->enqueue_with($server->session(user => 'stranger'), $call);

	is($server->queue('job'), 'worker worker', 'queues for itself');
	$server->release('job', $token);
	$token = $original->finish;
	$server->release('job', $token);
	cmp_ok($stranger->finish, '>', $token, 'and gets its own token');
};

done_testing();
