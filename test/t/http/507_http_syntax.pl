# Request lines and headers, as RFC 9112 says.
use strict;
use warnings;

use Lockfence::Serve qw(answer_on outcome);
use Lockfence::Test  qw(:all);
use Test::More;

my $node   = new_node('main');
my $server = Lockfence::Serve->start($node->connstr('postgres'));
my $BODY   = '{"holder": "a", "seconds": 600}';
my $LENGTH = 'Content-Length: ' . length $BODY;
my $CHUNKS = sprintf "%x\r\n%s\r\n0\r\n\r\n", length $BODY, $BODY;
my $HOST   = 'Host: localhost';

sub get {
	my ($target, @headers) = @_;
	return outcome(
		answer_on($server->send_raw(join "\r\n", "GET $target HTTP/1.1", @headers, 'Connection: close', q{}, q{})));
}

sub post {
	my ($name, $body, @headers) = @_;
	return answer_on(
		$server->send_raw(
			join "\r\n", "POST /v1/locks/$name HTTP/1.1", $HOST, "Content-Type: application/json \t", @headers, q{}, $body));
}

subtest 'a target in absolute form' => sub {
	$server->hold('a/b');
	is(get($_, $HOST), '200', $_) for $server->url . '/healthz', qw(HTTP://LOCALHOST/v1/locks/a/b https://[::1]:1/metrics);
	is(get('http://localhost/metrics', 'Host: page.example'), '200',           'its host counts, not the header');
	is(get('http://page.example/metrics', $HOST),             '403 forbidden', 'also against it');
	is(get('http://localhost', $HOST),                        '404 not-found', 'without a path');
	is(get('http://localhost/v1/locks/a/b?x=1', $HOST), '400 bad-request', 'its query is read');
	is(get('http://localhost/healthz'),                 '400 bad-request', 'the header is still needed');
};

subtest 'a target that is not valid' => sub {
	is(get($_, $HOST), '400 bad-request', $_)
	  for qw(healthz http:///healthz http://user:pass@localhost/healthz http://user@localhost/healthz ftp://localhost/healthz),
	  '/v1/locks/a b', "/v1/locks/a\tb";
};

subtest 'Host' => sub {
	is(get('/healthz'),               '400 bad-request', 'is required in HTTP/1.1');
	is(get('/healthz', $HOST, $HOST), '400 bad-request', 'once');
	is(get('/healthz', "Host: $_"),   '400 bad-request', "not as $_")
	  for qw(localhost:1@page.example a@localhost [::1]x localhost/x localhost:http), 'local host';
	is(get('/healthz', "host:$_"), '200', 'blanks around it are ignored') for 'localhost', " \tlocalhost:1 \t";
};

subtest 'blanks around other values' => sub {
	my $retry = sub { post('keyed', $BODY, $LENGTH, 'Connection: close', @_) };
	my $token = $retry->('Idempotency-Key: k')->{json}{token};

	is($retry->("Idempotency-Key:$_")->{json}{token}, $token, 'leave the key the same') for 'k ', "\tk\t ";
	is($retry->('Idempotency-Key: k', 'Idempotency-Key: k ')->{json}{token}, $token, 'as does repeating it');
	is(outcome($retry->('Idempotency-Key:  ')), '400 bad-request', 'and are no key');
};

subtest 'a blank after the length' => sub {
	my $answer = post('padded', $BODY, "$LENGTH ", 'Connection: close');
	is($server->inspect('padded')->{status}, $answer->{status} == 400 ? 404 : 200, 'is ignored, or refused by an old libmicrohttpd');
	note $answer->{status};
};

# Each of these leaves the connection open unless the server ends it, and has a request behind it.
subtest 'headers that could be read in two ways' => sub {
	my $behind = "POST /v1/locks/behind HTTP/1.1\r\n$HOST\r\nContent-Type: application/json\r\n$LENGTH\r\n\r\n$BODY";
	my %case   = (
		'a blank before the colon'   => [ $BODY,   $LENGTH, 'Idempotency-Key : k' ],
		'a carriage return'          => [ $BODY,   $LENGTH, "X: a\rb" ],
		'two keys'                   => [ $BODY,   $LENGTH, 'Idempotency-Key: a', 'Idempotency-Key: b' ],
		'two secrets'                => [ $BODY,   $LENGTH, 'Authorization: Bearer a', 'Authorization: Bearer b' ],
		'two lengths'                => [ $BODY,   $LENGTH, 'Content-Length: 1000' ],
		'a length and chunks'        => [ $CHUNKS, $LENGTH, 'Transfer-Encoding: chunked' ],
		'chunks twice'               => [ $CHUNKS, ('Transfer-Encoding: chunked') x 2 ],
		'a coding other than chunks' => [ $BODY,   'Transfer-Encoding: gzip' ]);

	for my $what (sort keys %case) {
		my ($body, @headers) = @{ $case{$what} };
		is(post('ambiguous', $body . $behind, @headers)->{status}, 400, $what);
	}
	is(answer_on($server->send_raw("POST /v1/locks/ambiguous HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n$CHUNKS"))->{status},
		400, 'chunks in HTTP/1.0');
	is(outcome($server->inspect($_)), '404 lock-free', "the request $_ took no lock") for qw(ambiguous behind);
};

subtest 'a folded header' => sub {
	my $answer = post('folded', $BODY, $LENGTH, 'Connection: close', "Idempotency-Key: a\r\n b");
	my $key    = sql($node, q{SELECT request_id FROM lockfence.leases WHERE name = 'folded'});
	like("$answer->{status} $key", qr/\A(400 |201 a +b)\z/, 'is refused or unfolded, and never dropped');
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
