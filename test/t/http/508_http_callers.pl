# A database role for each caller: the credentials file, its reload, and the access log.
use strict;
use warnings;

use Encode qw(encode);
use File::Temp;
use IPC::Run ();
use JSON::PP;
use Lockfence::Serve        qw(answer_on outcome write_private);
use Lockfence::Test         qw(:all);
use POSIX                   qw(mkfifo);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node      = new_node('main', init => { extra => [qw(--encoding UTF8)] });
my $database  = $node->connstr('postgres') . ' user=front';
my $directory = File::Temp->newdir;
my $ODD       = q{Odd 'role'; --};
my %secret    = map { $_ => "sesame-$_-0123456789" } qw(own billing reports odd stranger outsider missing fresh);

sql($node, <<~"SQL");
	CREATE ROLE billing; CREATE ROLE reports; CREATE ROLE "$ODD"; CREATE ROLE stranger; CREATE ROLE outsider;
	CREATE ROLE front LOGIN NOINHERIT IN ROLE billing, reports, "$ODD", outsider;
	GRANT USAGE ON SCHEMA lockfence TO front, billing, reports, "$ODD", stranger;
	SQL

my $LINES = join q{}, qq{"$ODD" $secret{odd}\n}, map { "$_ $secret{$_}\n" } qw(billing reports stranger outsider missing);
my $file  = write_private("$directory/credentials", $LINES);
my $log   = "$directory/access.log";
my $server = Lockfence::Serve->start(
	$database, qw(--pool 2),
	'--credentials-file' => $file,
	'--secret-file'      => write_private("$directory/secret", $secret{own}),
	'--access-log'       => $log);
my %as = map { $_ => $server->with_secret($secret{$_}) } keys %secret;

sub owner_of {
	my ($token) = @_;
	return sql($node, "SELECT owner FROM lockfence.locks WHERE token = $token");
}

subtest 'a caller acts as its role' => sub {
	my $token = $as{billing}->hold('bill');
	is(owner_of($token),                 'billing', 'which owns its grant');
	is(owner_of($as{odd}->hold('odd')), $ODD,      'whatever its name');
	is($as{reports}->inspect('bill')->{json}{token}, $token, 'others see the token');
	for my $other (qw(reports own)) {
		is(outcome($as{$other}->renew('bill', $token)),   '403 forbidden', "but $other cannot renew");
		is(outcome($as{$other}->release('bill', $token)), '403 forbidden', 'or release');
	}
	is(outcome($as{billing}->renew('bill', $token)),   '200',              'as the owner can');
	is(outcome($as{billing}->release('bill', $token)), '204',              'both');
	is(outcome($server->acquire('bill')),              '401 unauthorized', 'no secret, no role');
};

subtest 'and waits as its role' => sub {
	my $token  = $as{billing}->hold('awaited');
	my $socket = $as{reports}->queue('awaited');

	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 1);
	$as{billing}->release('awaited', $token);
	is(owner_of(answer_on($socket)->{json}{token}), 'reports', 'and owns the grant');
};

subtest 'no connection keeps a role' => sub {
	my $count = 0;
	my %call  = (
		'a grant'           => sub { $as{billing}->hold('kept' . ++$count) },
		'a wait'            => sub { $as{billing}->hold('kept' . ++$count, wait => 90) },
		'a wait that ends'  => sub { $as{billing}->acquire('awaited', wait => 0.1) },
		'an error'          => sub { $as{outsider}->acquire('x') },
		'a role not to have' => sub { $as{stranger}->acquire('x') });

	# The pool hands out the connection that came back last.
	for my $what (sort keys %call) {
		for my $wait (0, 90) {
			$call{$what}->();
			is(owner_of($as{own}->hold('next' . ++$count, wait => $wait)), 'front', "after $what");
		}
	}
};

subtest 'nor does a connection of a transaction pooler' => sub {
	my $port  = free_port();
	my $users = write_private("$directory/users", qq{"front" ""\n});
	my $ini   = write_private("$directory/pgbouncer.ini", <<~"INI");
		[databases]
		postgres = host=@{[ $node->host ]} port=@{[ $node->port ]}
		[pgbouncer]
		listen_addr = 127.0.0.1
		listen_port = $port
		unix_socket_dir =
		auth_type = trust
		auth_file = $users
		pool_mode = transaction
		default_pool_size = 1
		INI
	my $pooled  = "host=127.0.0.1 port=$port dbname=postgres user=front";
	my $pooler  = IPC::Run::start([ 'pgbouncer', $ini ], '>&', "$directory/pgbouncer.log");
	my $session = wait_until('the pooler listens',
		sub { eval { session($node, host => '127.0.0.1', port => $port, user => 'front') } });
	my $front = Lockfence::Serve->start($pooled, '--credentials-file', $file);

	for my $wait (0, 90) {
		is(owner_of($front->with_secret($secret{billing})->hold("pooled$wait", wait => $wait)), 'billing', 'the caller has its role');
		is($session->run('SELECT current_user'), 'front', "and the pooler's next client has not");
	}
	$front->stop;
	$session->quit;
	$pooler->kill_kill;
};

subtest 'a role that lacks rights' => sub {
	for my $wait (0, 90) {
		my $answer = $as{outsider}->acquire('x', wait => $wait);
		like(outcome($answer) . " $answer->{content}", qr/^403 forbidden .*for schema/, 'is refused, though the server has them');
		is(outcome($as{$_}->acquire('x', wait => $wait)), '503 no-database', "so is a $_ role") for qw(stranger missing);
	}
	is(outcome($as{outsider}->request(GET => $_)), '403 forbidden', $_) for qw(/metrics /v1/locks/x);
	is(outcome($as{own}->inspect('x')), '404 lock-free', 'none got the lock');
	like($server->output, qr/each role in the credentials file must exist/, 'the log has the fix');
};

subtest 'SIGHUP' => sub {
	my $token  = $as{billing}->hold('reloaded');
	my $socket = $as{reports}->queue('reloaded');
	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 1);

	for my $bad ("billing $secret{fresh}\nreports\n", q{}, undef, 'a pipe') {
		unlink $file;
		$bad eq 'a pipe' ? mkfifo($file, oct 600) : write_private($file, $bad) if defined $bad;
		like($server->reload, qr/\Q$file\E.*old ones stay/s, 'a bad file is named');
		is(join(q{ }, map { $_->renew('reloaded', $token)->{status} } @as{qw(billing fresh)}, $server), '200 401 401', 'and changes nothing');
	}

	unlink $file;
	write_private($file, $LINES =~ s/$secret{billing}/$secret{fresh}/r);
	like($server->reload, qr/reloaded the secrets: 7 in force/, 'a good file');
	is(outcome($as{billing}->renew('reloaded', $token)), '401 unauthorized', 'ends a secret, on an open connection too');
	is(outcome($as{fresh}->release('reloaded', $token)), '204', "and the new one has the role's grants");
	is(outcome(answer_on($socket)), '201', 'a waiter is not disturbed');
};

# The line is written after the answer is sent.
sub logged {
	my ($path) = @_;
	my ($entry) = @{
		wait_until(
			"$path is logged",
			sub {
				my @found = grep { ($_->{path} // q{}) eq $path } map { decode_json($_) } slurp_file($log) =~ /^(.*)\n/mg;
				@found && \@found;
			})
	};
	return $entry;
}

subtest 'the access log' => sub {
	my $holder = qq{"\n{"role": "x"}\e[2J\x{202E}};
	my $token  = $as{reports}->hold('logged%0A', holder => $holder);
	my $entry  = logged('/v1/locks/logged%0A');

	like(delete($entry->{time}) . delete $entry->{ms}, qr/\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z\d+\z/, 'tells when');
	is_deeply(
		$entry,
		{
			client => '127.0.0.1',
			role   => 'reports',
			method => 'POST',
			path   => '/v1/locks/logged%0A',
			holder => $holder,
			token  => $token,
			status => 201
		},
		'who and what');

	answer_on($server->send_raw("GET $_ HTTP/1.0\r\nAuthorization: Basic $secret{own}\r\n\r\n"))
	  for "http://a:$secret{own}\@localhost/", "/stray\e\xFF?access_token=$secret{own}";
	is(logged("/stray\e\x{FFFD}")->{problem}, '/problems/unauthorized', 'and why not');
	unlike(slurp_file($log),                   qr/[^\n -~]/, 'no control character is raw');
	unlike(slurp_file($log) . $server->output, qr/sesame/,   'and neither log has a secret');

	rename $log, "$log.1";
	$server->reload;
	$server->request(GET => '/rotated');
	is(logged('/rotated')->{status}, 401, 'SIGHUP opens it again');
	is($server->stop,                0,   'the server exits cleanly');

	my $plain = Lockfence::Serve->start($database, qw(--access-log -));
	kill 'HUP', $plain->pid;
	$plain->request(GET => '/healthz');
	is($plain->stop, 0, 'a server without files outlives SIGHUP');
	like($plain->output, qr{^\{.*"path": "/healthz", "status": 200}m, 'the log can be the standard output');

	my $full = Lockfence::Serve->start($database, qw(--access-log /dev/full));
	is(outcome($full->request(GET => '/healthz')), '200', 'a full disk stops no request') for 1 .. 3;
	$full->stop;
	is(scalar(() = $full->output =~ /could not write the access log/g), 1, 'and is reported once');
	like(Lockfence::Serve->refusal($database, '--no-auth', '--access-log', "$directory/no/log"), qr/^64 .*No such file/, 'no directory');
};

subtest 'the file, as people save it' => sub {
	my $text  = "billing $secret{billing}\nreports $secret{reports}\n";
	my $front = Lockfence::Serve->start($database, '--credentials-file', write_private($file, $text), '--behind-tls-proxy');
	my %saved = (
		'no line end'       => $text =~ s/\n\z//r,
		'CRLF'              => $text =~ s/\n/\r\n/gr,
		'CR'                => $text =~ tr/\n/\r/r,
		'blanks'            => "\n \n\t" . $text =~ s/\s/ \t$&/gr,
		'comments'          => "# role secret\n" . $text =~ s/\n/ # caf\xE9\n/gr,
		'quotes'            => $text =~ s/(\S+)/"$1"/gr,
		'repeated lines'    => $text x 2,
		'a byte order mark' => "\xEF\xBB\xBF$text");

	for my $form (sort keys %saved) {
		write_private($file, $saved{$form});
		my ($count) = $front->reload =~ /(\d+) in force/;
		is(join(q{ }, $count, map { owner_of($front->with_secret($secret{$_})->hold("$_-" . unpack 'H*', $form)) } qw(billing reports)),
			'2 billing reports', $form);
	}
	$front->stop;

	my @faults = (
		[ $secret{fresh},                  'a role and its secret' ],
		[ "billing:$secret{fresh}",        'a role and its secret' ],
		[ "billing $secret{fresh} more",   'a role and its secret' ],
		[ qq{"" $secret{fresh}},           'a role and its secret' ],
		[ qq{"billing $secret{fresh}},     'a role and its secret' ],
		[ "$secret{fresh} billing",        'comes after the role' ],
		[ 'billing ' . 's' x 1025,         '16 to 1024' ],
		[ "billing $secret{fresh}\xC3\xA9", 'not printable ASCII' ],
		[ 'r' x 64 . " $secret{fresh}",    'longer than 63' ],
		[ "caf\xE9 $secret{fresh}",        'not valid UTF-8' ],
		[ "none $secret{fresh}",           'named "none"' ],
		[ "reports $secret{billing}",      q{another role's} ]);
	for my $fault (@faults) {
		my $refusal = Lockfence::Serve->refusal($database, '--credentials-file', write_private($file, "$text\r\n$fault->[0]"));
		like($refusal, qr/\A64 (?!.*sesame).*line 4 .*$fault->[1]/s, $fault->[1]);
	}
	like(Lockfence::Serve->refusal($database, '--credentials-file', write_private($file, $_->[0])), qr/^64 .*$_->[1]/, $_->[1])
	  for [ "# none yet\n", 'has no line' ], [ encode('UTF-16LE', "\x{FEFF}$text"), 'is in UTF-16' ],
	  [ join(q{}, map { "r $secret{own}$_\n" } 0 .. 1000), 'more than 1000' ];
};

done_testing();
