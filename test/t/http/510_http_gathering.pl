# Requests that arrive together share a call, and each still gets its own answer.
use strict;
use warnings;

use File::Temp;
use Lockfence::Processes    qw(stop_process);
use Lockfence::Serve        qw(answer_on outcome write_private);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $CROWD = 30;

my $node      = new_node('main', init => { extra => [qw(--encoding LATIN1 --locale C)] }, conf => "log_statement = all\n");
my $psql      = session($node);
my $directory = File::Temp->newdir;
my @roles     = map { "role$_" } 1 .. 12;
sql($node, join(q{}, map { "CREATE ROLE $_; " } @roles) . <<~"SQL");
	CREATE ROLE front LOGIN NOINHERIT IN ROLE @{[ join ', ', @roles ]};
	GRANT USAGE ON SCHEMA lockfence TO PUBLIC;
	SELECT lockfence.set_policy('brief/', max_ttl => '1000 s');
	SELECT lockfence.set_policy('admin/', roles => '{pg_monitor}');
	SQL

my $credentials = write_private("$directory/credentials", join q{}, map { "$_ the-secret-of-$_\n" } @roles);
my $server = Lockfence::Serve->start($node->connstr('postgres') . ' user=front', qw(--pool 2 --credentials-file), $credentials);
my ($first, $second) = map { $server->with_secret("the-secret-of-$_") } @roles;

sub post {
	my ($caller, $name, %field) = @_;
	return $caller->waiting_request($name, wait => 0, %field);
}

sub put {
	my ($caller, $name, $token, %field) = @_;
	return $caller->raw_request(PUT => "/v1/locks/$name", { token => $token, %field });
}

sub delete_request {
	my ($caller, $name, $token) = @_;
	return $caller->raw_request(DELETE => "/v1/locks/$name?token=$token");
}

# The keeper is stopped until the server has all of the requests, so the first two
# calls take the pool. Returns the answers, and how often the function was called.
sub together {
	my ($function, @requests) = @_;
	my $keeper = $psql->run(q{SELECT pid FROM pg_stat_activity WHERE backend_type ~ 'lockfence' AND datname = 'postgres'});
	my $offset = -s $node->logfile;

	stop_process($keeper);
	my @sockets = map { $server->send_in_turn($_) } @requests;
	kill 'CONT', $keeper;
	my @answers = map { answer_on($_) } @sockets;
	return (\@answers, scalar(() = slurp_file($node->logfile, $offset) =~ /execute .*lockfence\.$function\(/g));
}

sub outcomes { my ($answers) = @_; return [ map { outcome($_) } @{$answers} ] }

my @names = map { "own/$_" } 1 .. $CROWD;
my %token;
my $foreign = $second->hold('foreign');

subtest 'many requests, few calls' => sub {
	my ($answers, $calls) = together('enqueue', map { post($first, $_, holder => $_) } @names);
	@token{@names} = map { $_->{json}{token} } @{$answers};
	is(join("\n", map { "$_|$token{$_}" } sort @names),
		$psql->run(q{SELECT holder, token FROM lockfence.grants WHERE name = holder ORDER BY name}), 'each has its own grant');
	is($calls, 2, 'one call for the first acquire, and one for the rest');

	($answers, $calls) = together('renew_all', map { put($first, $_, $token{$_}, seconds => 900) } @names);
	is(scalar(grep { $_->{json}{expires_in} > 600 } @{$answers}), $CROWD, 'each is renewed');
	ok($calls >= 2 && $calls <= 3, 'in a call for each connection, and one more') or diag $calls;
};

subtest 'bad acquires among good ones' => sub {
	my @cases = (
		[ post($first, 'a'),                          '201' ],
		[ post($first, 'b'),                          '201' ],
		[ post($first, 'brief/x', seconds => 1001),   '400 bad-request' ],
		[ post($first, 'admin/x'),                    '403 forbidden' ],
		[ post($first, 'c', grace => 0.25),           '400 bad-request' ],
		[ post($first, 'not-latin-%E2%82%AC'),        '400 bad-request' ],
		[ post($first, 'contested', holder => 'one'), '201' ],
		[ post($first, 'contested', holder => 'two'), '409 lock-held' ],
		[ post($second, 'admin/x'),                   '403 forbidden' ],
		[ post($second, 'theirs'),                    '201' ],
		([ post($first, 'keyed', key => 'k'),         '201' ]) x 2);
	my ($answers) = together('enqueue', map { $_->[0] } @cases);

	is_deeply(outcomes($answers), [ map { $_->[1] } @cases ], 'fail alone');
	is($answers->[-1]{json}{token}, $answers->[-2]{json}{token}, 'one key gets one token');
	is($psql->run(q{SELECT string_agg(owner, ' ' ORDER BY name) FROM lockfence.grants WHERE name IN ('b', 'theirs')}),
		'role1 role2', 'and roles are not mixed');
};

subtest 'bad renewals among good ones' => sub {
	my $brief = $first->hold('brief/y');
	my @good  = map { [ put($first, $_, $token{$_}, seconds => 2000), '200' ] } @names[ 0 .. 9 ];
	my @cases = (
		@good,
		[ put($first, 'foreign', $foreign, seconds => 2000),        '403 forbidden' ],
		[ put($first, 'brief/y', $brief, seconds => 2000),          '400 bad-request' ],
		[ put($first, 'brief/y', $brief, seconds => 1000),          '200' ],
		[ put($first, $names[0], $foreign, seconds => 2000),        '409 lock-lost' ],
		[ put($first, $names[-1], $token{ $names[-1] }, seconds => 5000), '200' ],
		@good);
	my ($answers) = together('renew_all', map { $_->[0] } @cases);

	is_deeply(outcomes($answers), [ map { $_->[1] } @cases ], 'fail alone');
	is($psql->run(q{SELECT string_agg(name, ' ') FROM lockfence.grants WHERE expires_in > '2000 s'}),
		$names[-1], 'and each gets the lease that it asked for');
};

subtest 'releases' => sub {
	my @requests = map { delete_request($first, $_, $token{$_}) } @names;
	my ($answers, $calls) = together('release_all', splice @requests, 10);
	is_deeply(outcomes($answers), [ ('204') x ($CROWD - 10) ], 'each is released');
	ok($calls >= 2 && $calls <= 3, 'in a call for each connection, and one more') or diag $calls;

	($answers) = together('release_all', splice(@requests, 5), delete_request($first, 'foreign', $foreign));
	is_deeply(outcomes($answers), [ ('204') x 5, '403 forbidden' ], "another's token fails alone");

	($answers) = together('release_all', @requests[ 0 .. 3, 3, 4 ]);
	my @outcomes = @{ outcomes($answers) };
	is_deeply([ (sort splice @outcomes, 3, 2), @outcomes ], [ '204', '409 lock-lost', ('204') x 4 ], 'and one token is released once');
};

subtest 'clients with keys that hang up together' => sub {
	my $token   = $first->hold('deserted');
	my @sockets = map { $first->queue('deserted', holder => "w$_", key => 'k') } 1 .. 200;

	$psql->await('SELECT count(*) = 200 FROM lockfence.waiters');
	my $offset = -s $node->logfile;
	stop_process($server->pid);
	shutdown $_, 1 for @sockets;
	kill 'CONT', $server->pid;
	answer_on($_) for @sockets;
	cmp_ok(scalar(() = slurp_file($node->logfile, $offset) =~ /execute .*lockfence\.waiters/g), '<', 200, 'share calls');
	is($psql->run('SELECT count(*) FROM lockfence.waiters'), 0, 'and leave no place');
};

subtest 'waiters of more roles than there are connections' => sub {
	my $front = Lockfence::Serve->start($node->connstr('postgres') . ' user=front application_name=roles',
		qw(--pool 3 --credentials-file), $credentials);
	my @callers = map { $front->with_secret("the-secret-of-$_") } @roles;
	my $token   = $callers[0]->hold('awaited');
	my @sockets;

	for my $caller (@callers) {
		push @sockets, $caller->queue('awaited');
		$psql->await('SELECT count(*) = $1 FROM lockfence.waiters', scalar @sockets);
	}
	my $sleepers = q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'roles' AND state = 'active' AND query LIKE '%enqueue($1, $2)'};
	my %seen;
	wait_until('a call has often been seen asleep', sub { $seen{ $psql->run($sleepers) }++; ($seen{1} // 0) >= 10 });
	is_deeply([ grep { $_ > 1 } keys %seen ], [], 'sleep on one connection of three');

	my @owners;
	for my $turn (0 .. $#callers) {
		$callers[ $turn ? $turn - 1 : 0 ]->release('awaited', $token);
		$token = answer_on($sockets[$turn])->{json}{token};
		push @owners, $psql->run(q{SELECT owner FROM lockfence.grants WHERE name = 'awaited'});
	}
	is("@owners", "@roles", 'and are served in order');
	$front->stop;
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
