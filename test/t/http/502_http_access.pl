# Who may use the HTTP server: web pages, the secret, TLS, and clients that dawdle.
use strict;
use warnings;

use Encode qw(encode);
use File::Temp;
use IO::Select;
use IPC::Run         ();
use Lockfence::Serve qw(answer_on make_certificate outcome parse_answer write_private);
use Lockfence::Test  qw(:all);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $node      = new_node('main');
my $database  = $node->connstr('postgres');
my $directory = File::Temp->newdir;
my $secret    = 'correct-horse-battery-staple';
my @tls       = ('--tls-cert', "$directory/cert.pem", '--tls-key', "$directory/key.pem");
my $files     = 0;

umask oct 77;
make_certificate($directory);

sub secret_file {
	my ($bytes) = @_;
	my $path = "$directory/secret" . ++$files;
	append_to_file($path, $bytes);
	return ('--secret-file', $path);
}

sub get_with {
	my ($server, $path, @headers) = @_;
	return answer_on($server->send_raw(join "\r\n", "GET $path HTTP/1.0", @headers, q{}, q{}));
}

sub refusal {
	my (@options) = @_;
	return Lockfence::Serve->refusal($database, @options);
}

subtest 'it starts only with secrets, or when told to do without' => sub {
	like(refusal(@{$_}), qr/^64 .*--secret-file.*--credentials-file.*--no-auth/, "not with the options (@{$_})")
	  for [], [qw(--pool 4)], \@tls, ['--behind-tls-proxy'];
	like(refusal('--no-auth', $_, (secret_file("app $secret"))[1]), qr/^64 .*--no-auth cannot be given with/, "--no-auth contradicts $_")
	  for qw(--secret-file --credentials-file);
	like(refusal($_, q{}), qr/^64 .*could not read ""/, "$_ from a variable that is not set") for qw(--secret-file --credentials-file);
	like(refusal('--no-auth=false'), qr/^64 .*takes no value/, '--no-auth has no value to get wrong');

	my @key    = secret_file($secret);
	my $server = Lockfence::Serve->start($database, @key);
	write_private($key[1], q{});
	like($server->reload, qr/is empty.*old ones stay/s, 'a reload refuses a file that was emptied');
	is(join(q{ }, map { $_->inspect('x')->{status} } $server, map { $server->with_secret($_) } q{}, $secret),
		'401 401 404', 'and lets nobody else in');
	$server->stop;
};

subtest 'a web page cannot take locks' => sub {
	my $server = Lockfence::Serve->start($database);

	is(outcome($server->request(POST => '/v1/locks/x', { holder => 'a' }, Origin => $_)),
		'403 forbidden', "Origin: $_")
	  for 'null', $server->url;
	my $preflight = $server->request(OPTIONS => '/v1/locks/x', undef, Origin => 'null');
	is(outcome($preflight), '403 forbidden', 'a preflight');
	ok(!(grep { /^access-control/ } keys %{ $preflight->{headers} }), 'grants nothing');

	is(outcome(get_with($server, '/v1/locks/x', "Host: $_")), '403 forbidden', "Host: $_")
	  for qw(page.example localhost.example 127.0.0.1.example:80);
	is(outcome(get_with($server, '/v1/locks/x', "Host: $_")), '404 lock-free', "Host: $_")
	  for qw(localhost LOCALHOST:8432 127.0.0.1 127.0.0.2:1 [::1]:8432);
	is(outcome(get_with($server, '/healthz')), '200', 'a probe with no Host');
	$server->stop;
};

subtest 'the secret' => sub {
	my $server = Lockfence::Serve->start($database, secret_file("$secret\n"), '--behind-tls-proxy');
	my $bearer = "Authorization: Bearer $secret";

	my $answer = $server->acquire('x');
	is(outcome($answer), '401 unauthorized', 'is required');
	like($answer->{headers}{'www-authenticate'}, qr/^Bearer/, 'and asked for');
	is(outcome(get_with($server, '/metrics', "Authorization: $_")),
		'401 unauthorized', substr "not as $_", 0, 50)
	  for 'Bearer', 'Bearer ', $secret, "Basic $secret", "Bearer ${secret}x", "Bearer \U$secret",
	  'Bearer ' . substr($secret, 0, -1), "Bearer $secret" . 'x' x 2000;
	is(outcome(get_with($server, '/nowhere')), '401 unauthorized', 'even to learn the paths');
	is(outcome(get_with($server, '/healthz')), '200',              'but not for the probe');

	is(outcome(get_with($server, '/v1/locks/x', $bearer)),    '404 lock-free', 'the right one');
	is(outcome(get_with($server, '/metrics',    lc $bearer)), '200', 'the scheme has no case');
	is(outcome(get_with($server, '/metrics', $bearer, 'Host: locks.example')), '200', 'any Host');
	is(outcome(get_with($server, '/metrics', $bearer, 'Origin: null')), '403 forbidden', 'no Origin');
	$server->stop;
	unlike($server->output, qr/\Q$secret\E|warning/, 'the log keeps quiet');
};

subtest 'the secret file, as people save it' => sub {
	my %saved = (
		'no line end'        => $secret,
		'CRLF'               => "$secret\r\n",
		'blank space around' => "\n  $secret\t \n\n",
		'a byte order mark'  => "\xEF\xBB\xBF$secret\r\n");
	for my $form (sort keys %saved) {
		my $server = Lockfence::Serve->start($database, secret_file($saved{$form}));
		is(outcome(get_with($server, '/metrics', "Authorization: Bearer $secret")), '200', $form);
		$server->stop;
	}

	like(refusal(secret_file($_->[0])), qr/^64 .*$_->[1]/, $_->[1])
	  for [ " \r\n", 'is empty' ], [ "one\ntwo\n", 'more than one line' ], [ "a\0b", 'not text' ],
	  [ "caf\xC3\xA9", 'not printable ASCII' ], [ 'x' x 1025, 'longer than 1024' ];
	like(refusal(secret_file("\xEF\xBB\xBF\r\n")), qr/^64 .*is empty/, 'nothing but a byte order mark');
	for my $encoding (qw(UTF-16 UTF-32)) {
		like(refusal(secret_file(encode("$encoding$_", "\x{FEFF}$secret\r\n"))), qr/^64 .*is in $encoding; save it as UTF-8/, "$encoding$_")
		  for qw(LE BE);
	}
	like(refusal(secret_file(encode('UTF-16LE', $secret))), qr/^64 .*UTF-16.*save it as UTF-8/, 'UTF-16 without its mark');
	like(refusal('--secret-file', "$directory/none"), qr/^64 .*No such file/, 'no file');

	my @weak = secret_file('short');
	chmod oct 644, $weak[1];
	my $server = Lockfence::Serve->start($database, @weak);
	$server->stop;
	like($server->output, qr/can be guessed.*every user can read/s, 'a weak secret is warned of');
};

subtest 'TLS' => sub {
	my $server = Lockfence::Serve->start($database, @tls, secret_file($secret));
	my @curl   = (
		qw(curl -si --cacert), "$directory/cert.pem", $server->url . '/v1/locks/tls',
		-H => "Authorization: Bearer $secret",
		-H => 'Content-Type: application/json');

	like($server->url, qr/^https:/, 'is announced');
	IPC::Run::run([ @curl, -d => '{"holder": "a", "seconds": 600}' ], '>', \my $output);
	is(outcome(parse_answer($output)), '201', 'a client that checks the certificate gets a lock');
	is(outcome(get_with($server, '/healthz')), '0', 'plain HTTP gets nothing');

	my $waiter = IPC::Run::start([ @curl, -d => '{"holder": "b", "wait": 600}' ]);
	wait_for_sql($node, 'SELECT holder FROM lockfence.waiters', 'b');
	$waiter->kill_kill;
	ok(wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 0), 'a hang-up is noticed');
	is($server->stop, 0, 'the server exits cleanly');

	my $other = File::Temp->newdir;
	make_certificate($other);
	like(refusal('--no-auth', @tls, '--tls-key', "$other/key.pem"), qr/^64 .*the certificate's/s, 'a foreign key');
	like(refusal('--no-auth', @tls, '--tls-key', "$other/cert.pem"), qr/^64 .*no PRIVATE KEY/,    'no key');
	like(refusal(@tls[ 0, 1 ]), qr/^64 .*together/, 'half of the pair');
};

subtest 'other addresses need a secret and TLS' => sub {

	# Whatever the check decides, the malformed -d stops the program before it listens.
	my $check = sub { refusal('-d', 'no=such', '--listen', @_) };
	my @key   = secret_file($secret);

	for my $address ('0.0.0.0:0', '[::]:0') {
		like($check->($address, @{$_}), qr/^64 .*not a loopback address/, "$address is refused")
		  for ['--no-auth'], \@key, [ '--no-auth', @tls ];
		like($check->($address, @key, @{$_}), qr/^64 .*invalid connection string/, 'or passes')
		  for \@tls, ['--behind-tls-proxy'];
	}
	like($check->('0.0.0.0:0', '--no-auth', '--behind-tls-proxy'), qr/^64 .*needs --secret-file/, 'a proxy alone');
	like($check->($_, '--no-auth'), qr/^64 .*invalid connection string/, "$_ needs neither")
	  for qw(localhost:0 [::1]:0);
	like($check->($_, '--no-auth'), qr/^64 .*an address and a port/, "--listen $_")
	  for qw(8432 :8432 127.0.0.1 127.0.0.1:65536 127.0.0.1:http ::1:8432);
};

subtest 'bad options' => sub {
	like(refusal(@{$_}), qr/^64 .*\Q$_->[0]/, "@{$_}")
	  for [qw(--pool 1)], [qw(--pool x)], [qw(--timeout 0)], [qw(--client-timeout soon)],
	  ['--unknown'];

	my $server = Lockfence::Serve->start($database);
	like(refusal('--no-auth', '--listen', '127.0.0.1:' . $server->port), qr/^71 .*in use/, 'a port that is taken');
	$server->stop;
};

subtest 'slow and idle clients time out' => sub {
	my $server = Lockfence::Serve->start($database, qw(--client-timeout 2s));
	my $token  = sql($node, q{SELECT lockfence.acquire('slow', 'psql', '1 hour')});
	my $waiter = $server->queue('slow');
	wait_for_sql($node, 'SELECT count(*) FROM lockfence.waiters', 1);

	my $silent    = $server->send_raw(q{});
	my $half_body = $server->send_raw(substr $server->waiting_request('x'), 0, -1);
	my $kept      = $server->send_raw("GET /nowhere HTTP/1.1\r\nHost: localhost\r\n\r\n");
	my $dripping  = $server->send_raw("GET /healthz HTTP/1.1\r\nX: ");
	wait_until('the dripping client is cut off',
		sub { print {$dripping} 'x'; IO::Select->new($dripping)->can_read(0.1) });

	is(outcome(answer_on($dripping)),  '0',             'one that drips');
	is(outcome(answer_on($silent)),    '0',             'one that says nothing');
	is(outcome(answer_on($half_body)), '0',             'one that stops in its body');
	is(outcome(answer_on($kept)),      '404 not-found', 'one that idles after an answer');

	sql($node, "SELECT lockfence.release('slow', $token)");
	is(outcome(answer_on($waiter)), '201', 'but not one that waits for a lock');
	$server->stop;
};

done_testing();
