# A retry with the same request_id stands in for a call whose reply was lost.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $server    = Lockfence::Server->new;
my $call      = q{SELECT lockfence.acquire('job', 'worker', '1 hour', '1 hour', request_id => 'r')};
my $tied_call = $call =~ s/[)]$/, ephemeral => true)/r;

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

subtest 'a retry that fails after the keeper has answered it' => sub {
	my ($original, $retry) = map { $server->session } 1 .. 2;
	my $token = $original->run($tied_call);

	answer_frozen($retry, $tied_call);
	cancel_frozen($retry);
	end_session($retry);
	is($server->is_held('job', $token), 't', 'does not revoke the delivered grant');
	end_session($original);
	is($server->is_held('job', $token), 'f', 'or keep its tie');
};

subtest "a failed retry's session ends while the keeper stalls" => sub {
	my ($original, $retry) = map { $server->session } 1 .. 2;
	my $token  = $original->run($tied_call);
	my $keeper = abandon_in_stall($retry, $tied_call);

	$server->terminate($retry->pid);
	$server->thaw($keeper);
	is($server->is_held('job', $token), 't', 'the delivered grant stands');
	end_session($original);
	is($server->is_held('job', $token), 'f', 'and the tie is back with the original');
};

subtest 'a failed retry is sent again while the keeper stalls' => sub {
	my ($original, $retry) = map { $server->session } 1 .. 2;
	my $token  = $original->run($tied_call);
	my $keeper = abandon_in_stall($retry, $tied_call);

	$server->await_sleep($retry->start($tied_call), 'Extension');
	$server->thaw($keeper);
	is($retry->finish, $token, 'and succeeds');
	end_session($original);
	is($server->is_held('job', $token), 't', 'the original has no tie');
	end_session($retry);
	is($server->is_held('job', $token), 'f', 'the retry has it');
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
	end_session($_) for $original, $earlier;
	is($server->is_held('job', $token), 't', 'the earlier calls have no tie');
	end_session($later);
	is($server->is_held('job', $token), 'f', 'the last one has it');
};

subtest 'the ephemeral tie' => sub {
	my ($original, $retry) = map { $server->session } 1 .. 2;
	my $token = $original->run($tied_call);

	is($retry->run($tied_call), $token, 'a retry from another session');
	end_session($original);
	is($server->is_held('job', $token), 't', 'unties the original');
	my $next = $server->enqueue('job', 'next');
	end_session($retry);
	is($server->release('job', $next->finish), 't', 'and ties its own');

	my %queue = queue_with_retry($tied_call);
	serve_first(%queue);
	$token = $queue{retry}->finish;
	$queue{original}->finish;
	end_session($queue{original});
	is($server->is_held('job', $token), 't', 'so does a retry in the queue');
	end_session($queue{retry});
	is($server->release('job', $queue{last}->finish), 't', 'whose end frees the lock');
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
		end_session($_) for $original, $earlier;
		is($server->is_held('job', $token), 't', 'the earlier calls have no tie');
		end_session($later);
		is($server->is_held('job', $token), 'f', 'the last one has it');
	}
};

subtest 'a queued retry is cancelled after the grant' => sub {
	my %queue = queue_with_retry($tied_call);

	$server->freeze($queue{retry}->pid);
	serve_first(%queue);
	my $token = $queue{original}->finish;
	cancel_frozen($queue{retry});
	end_session($queue{retry});
	is($server->is_held('job', $token), 't', 'the grant outlasts its session');
	end_session($queue{original});
	is($server->release('job', $queue{last}->finish), 't', 'the tie is back with the original');
};

subtest 'two retries are cancelled after the grant' => sub {
	for my $order ([ 0, 1 ], [ 1, 0 ]) {
		my $token = $server->hold('job');
		my ($original, @retries) = map { $server->enqueue_with($server->session, $tied_call) } 1 .. 3;

		$server->freeze($_->pid) for @retries;
		$server->release('job', $token);
		$token = $original->finish;
		cancel_frozen($_) for @retries[ @{$order} ];
		end_session($_)   for @retries;
		is($server->is_held('job', $token), 't', 'the grant outlasts their sessions');
		end_session($original);
		is($server->release('job', $token), 'f', 'the tie is back with the original');
	}
};

subtest 'only an earlier retry asked for ephemeral' => sub {
	my $token = $server->hold('job');
	my ($original, $earlier, $later) = map { $server->enqueue_with($server->session, $_) } $call, $tied_call, $call;

	end_session($earlier);
	$server->release('job', $token);
	$token = $_->finish for $original, $later;
	end_session($later);
	is($server->release('job', $token), 'f', 'the later one inherits the tie');
};

subtest 'a queued retry with another ttl' => sub {
	my $token = $server->hold('job');
	my @calls = map { $server->enqueue_with($server->session, $_) } $call, $call =~ s/1 hour/9 hours/r;

	$server->release('job', $token);
	$token = $_->finish for @calls;
	my $end = $server->run(q{SELECT expires_at FROM lockfence.grants WHERE name = 'job'});
	$server->run(q{SELECT lockfence.renew('job', $1)}, $token);
	is($server->run(q{SELECT expires_at > $1 FROM lockfence.grants WHERE name = 'job'}, $end),
		't', 'sets the default of renewals');
	$server->release('job', $token);
};

subtest 'a queued retry that leaves ephemeral out' => sub {
	my $token    = $server->hold('job');
	my $original = $server->enqueue_with($server->session, $tied_call);
	my $retry    = $server->enqueue_with($server->session, $call);

	end_session($original);
	$server->release('job', $token);
	$token = $retry->finish;
	end_session($retry);
	is($server->release('job', $token), 'f', 'inherits the tie');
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
