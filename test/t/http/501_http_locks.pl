# The HTTP API's exchanges, and its answers to bad input.
use strict;
use warnings;

use Lockfence::Serve qw(answer_on outcome promtool_complaints);
use Lockfence::Test  qw(:all);
use POSIX            qw(ceil);
use Test::More;
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

my $node = new_node('main', init => { extra => [qw(--encoding UTF8)] });
sql($node, 'CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA lockfence TO app');
my $server = Lockfence::Serve->start($node->connstr('postgres') . ' user=app');

# A slow machine may take seconds off a lease, but no more than have passed.
sub is_time_left {
	my ($seconds, $lease, $since, $what) = @_;
	my $least = ceil($lease - (clock_gettime(CLOCK_MONOTONIC) - $since));
	return ok($seconds >= $least && $seconds <= $lease, $what) || diag "$seconds of $lease";
}

sub hex_of { my ($bytes) = @_; return unpack 'H*', $bytes }

subtest 'acquire, refuse, inspect, renew, release' => sub {
	is($server->request(GET => '/healthz')->{content}, '{"status": "ok"}', 'healthy');

	my $start = clock_gettime(CLOCK_MONOTONIC);
	my $grant = $server->acquire('billing', holder => 'worker-a', seconds => 100);
	is($grant->{status},                  201,                'granted');
	is($grant->{headers}{'content-type'}, 'application/json', 'as JSON');
	like($grant->{content}, qr/\A\{"token": 1, "expires_in": \d+\}\z/, 'the probe took no token');
	is_time_left($grant->{json}{expires_in}, 100, $start, 'the whole lease is left');

	my $refusal = $server->acquire('billing', holder => 'worker-b');
	my ($seconds) = $refusal->{json}{detail} =~ /(\d+)/;
	is($refusal->{status},                  409,                        'refused');
	is($refusal->{headers}{'content-type'}, 'application/problem+json', 'as a problem');
	is_deeply(
		$refusal->{json},
		{
			type   => '/problems/lock-held',
			title  => 'The lock is held',
			status => 409,
			detail => "held for $seconds more seconds"
		},
		'with these fields');
	is_time_left($seconds, 100, $start, 'and the time left');

	my $lock = $server->inspect('billing')->{json};
	is_time_left(delete $lock->{expires_in}, 100, $start, 'GET gives the time left');
	is_time_left(delete $lock->{grants}[0]{expires_in}, 100, $start, 'of each grant too');
	my %grant = (holder => 'worker-a', token => 1);
	is_deeply($lock, +{ %grant, grants => [ +{ %grant, mode => 'exclusive', owner => 'app', grace => 0 } ] },
		'the holder and the token');

	my $left_after = sub { $server->renew('billing', 1, @_)->{json}{expires_in} };
	is_time_left($left_after->(),               100, $start, "a renewal defaults to the grant's lease");
	is_time_left($left_after->(seconds => 500), 500, $start, 'may lengthen it');
	is_time_left($left_after->(seconds => 1),   500, $start, 'and never shortens it');

	is(outcome($server->renew('billing', 2)),   '409 lock-lost', 'another token cannot renew');
	is(outcome($server->release('billing', 2)), '409 lock-lost', 'nor release');
	is(outcome($server->release('billing', 1)), '204',           'released');
	is(outcome($server->release('billing', 1)), '409 lock-lost', 'once');
	is(outcome($server->inspect('billing')),    '404 lock-free', 'and free');
};

subtest 'metrics are the view' => sub {
	my $answer  = $server->request(GET => '/metrics');
	my $text    = $answer->{content};
	my %counter = $text =~ /^\# TYPE (\w+) counter\n\1 (\d+)$/mg;

	like($answer->{headers}{'content-type'}, qr{^text/plain; version=0\.0\.4}, 'the format');
	is(promtool_complaints($text), q{}, 'promtool finds no fault');
	is(join("\n", $text =~ /^(?!lockfence_(?:up|serve)[ _])(\w+)/mg), sql($node, 'SELECT name FROM lockfence.metrics'), 'a sample for each row');
	ok(defined $counter{"lockfence_${_}_total"}, "the counter $_")
	  for qw(grants refusals renewals releases expirations commits quorum_failures stale_writes evictions);
	is("@counter{qw(lockfence_grants_total lockfence_renewals_total)}", '1 3', 'with its value');
	like($text, qr/^\# TYPE lockfence_health_ok gauge\n.*^lockfence_health_ok\{item="fsync"\} [01]$/ms, 'a gauge with a label');
	like($text, qr/^\# TYPE (\w+) histogram\n.*^\1_bucket\{le="\+Inf"\} (\d+)\n\1_count \2$/ms, 'a histogram');
};

subtest 'numbers as drivers send them' => sub {
	my $start = clock_gettime(CLOCK_MONOTONIC);
	my $grant = $server->request(POST => '/v1/locks/n', '{"holder": "a", "seconds": "100", "wait": "0.5"}')->{json};
	my $token = $grant->{token};

	is_time_left($grant->{expires_in}, 100, $start, 'seconds in a string');
	is($server->request(PUT => '/v1/locks/n', qq({"token": $_, "seconds": "1e2"}))->{json}{token}, $token, $_)
	  for qq("$token"), "$token.0", qq("$token.0"), "${token}e0", qq(" $token ");
	is(outcome($server->release('n', "$token.0")), '204', 'also in the query');
};

subtest 'leases and rights are those of SQL' => sub {
	my $start = clock_gettime(CLOCK_MONOTONIC);
	is_time_left($server->acquire('default', seconds => undef)->{json}{expires_in},
		10, $start, 'a lease is 10 seconds unless given');
	is(outcome($server->acquire('longest', seconds => 31 * 86_400)), '201', 'and up to 31 days');

	my $token = wait_until('a short lease is confirmed in time',
		sub { $server->acquire('short', seconds => 0.5)->{json}{token} });
	wait_until('the lease ends', sub { $server->inspect('short')->{status} == 404 });
	is(outcome($server->renew('short', $token)), '409 lock-lost', 'an ended lease stays ended');

	$token = sql($node, q{SELECT lockfence.acquire('theirs', 'psql', '1 hour')});
	is(outcome($server->renew('theirs', $token)),   '403 forbidden', "another role's grant");
	is(outcome($server->release('theirs', $token)), '403 forbidden', 'is not ours to end');

	sql($node, "SELECT lockfence.release('theirs', $token, min_hold => '1 hour')");
	is(outcome($server->inspect('theirs')), '404 lock-free', 'a lock in its min_hold has no holder');
	like($server->acquire('theirs')->{json}{detail}, qr/^held for 3\d{3} more/, 'yet is refused');
};

subtest 'Idempotency-Key' => sub {
	my $post = sub {
		$server->request(POST => '/v1/locks/once', { holder => 'a', seconds => 600 }, @_);
	};
	my $token = $post->('Idempotency-Key' => 'k')->{json}{token};

	is($post->('Idempotency-Key' => 'k')->{json}{token}, $token, 'the same key, the same token');
	is(sql($node, q{SELECT lockfence.acquire('once', 'a', request_id => 'k')}, user => 'app'),
		$token, 'it is the request_id');
	is(outcome($post->('Idempotency-Key' => 'other')), '409 lock-held', 'another key is refused');
	is(outcome($post->()),                             '409 lock-held', 'and so is none');
	like($post->('Idempotency-Key' => 'k' x 129)->{json}{detail}, qr/^Idempotency-Key/, 'too long');
};

subtest 'names and holders stay text' => sub {
	my %decoded = (
		'a/b//c/'                         => 'a/b//c/',
		'x%2Fy%3f%23'                     => 'x/y?#',
		'%2500'                           => '%00',
		'a+b%20c'                         => 'a+b c',
		'%27);%20DROP%20TABLE%20t;--%5C'  => q{'); DROP TABLE t;--\\},
		'%E2%82%AC%F0%9F%94%92%0D%0A%1B'  => "\xE2\x82\xAC\xF0\x9F\x94\x92\r\n\e",
		'%C3%A9' x 256                    => "\xC3\xA9" x 256);
	for my $encoded (sort keys %decoded) {
		my $token = $server->hold($encoded);
		is(sql($node, "SELECT encode(textsend(name), 'hex') FROM lockfence.locks WHERE token = $token"),
			hex_of($decoded{$encoded}), substr $encoded, 0, 40);
	}

	my $holder = qq{"quoted" \\ \x{20AC}\x{1F512}\n</script>};
	$server->hold('odd-holder', holder => $holder);
	is($server->inspect('odd-holder')->{json}{holder}, $holder, 'a holder comes back unchanged');
};

subtest 'bad input names its field and changes nothing' => sub {
	my $counters = 'SELECT grants, renewals, releases FROM lockfence.stats';
	my $before   = sql($node, $counters);
	my $good     = '{"holder": "a"}';
	my @cases    = (
		(
			map { [ POST => $_, $good, 'the name' ] } q{},
			'x' x 513, 'x' x 5000, qw(a%00b %00 %FF %C0%AF %ED%A0%80 %E2%82 100% %4 %zz)),
		(
			map { [ POST => 'x', qq({"holder": $_}), '"holder"' ] } '""',
			'"' . 'h' x 257 . '"', qw(null 1 [] "a\u0000b")),
		(
			map { [ POST => 'x', qq({"holder": "a", "seconds": $_}), '"seconds"' ] }
			  qw(0 -1 0.009 2678401 1e300 "" "ten" "10s" "nan" "0x10" "-1" "1\u0000" true), '"1,5"'),
		(map { [ POST => 'x', qq({"holder": "a", "wait": $_}), '"wait"' ] } qw(-1 2678401 "[1]" {})),
		(map { [ POST => 'x', qq({"holder": "a", "grace": $_}), '"grace"' ] } qw(-1 3601 "5m" true)),
		(map { [ POST => 'x', qq({"holder": "a", "shared": $_}), '"shared"' ] } qw(1 "false" [])),
		(
			map { [ POST => 'x', qq({"holder": "a", "max_holders": $_}), '"max_holders"' ] } qw(0 1.5 10001),
			'2, "shared": false'),
		(
			map { [ POST => 'x', qq({"holder": "a", "run": $_}), '"run"' ] } qw("" 2026 "a\u0000"),
			'"' . 'r' x 129 . '"', '"r", "shared": true'),
		(
			map { [ DELETE => "x?token=1&complete$_", undef, '"complete"' ] } q{},
			qw(= =%00 =%FF =1% =03:00+01 =a&complete=a), '=' . 'r' x 129),
		(map { [ DELETE => "x?token=1&fail$_", undef, '"fail"' ] } q{}, qw(= =a+b =r&complete=r)),
		(
			map { [ DELETE => "x?token=1&$_", undef, '"detail"' ] } qw(detail=why complete=r&detail=why),
			map { "fail=r&detail$_" } q{}, qw(=%00 =%FF =100%), '=' . 'd' x 16_385),
		(
			map { [ POST => 'x', $_, 'the body' ] } '{',
			'[]', 'null', "$good x", qq({"holder": "\xFF"}), '[' x 16_000),
		(map { [ PUT => 'x', qq({"token": $_}), '"token"' ] } qw(null 0 -1 1.5 "1.5" "0" "" "1x" "1\u0000" 1e16 true)),
		(
			map { [ DELETE => "x$_", undef, '"token"' ] } q{},
			qw(?token ?token= ?token=0 ?token=-1 ?token=1x ?token=1.5 ?token=1%00 ?token=1&token=2),
			'?token=' . '9' x 19),
		[ POST => 'x',        '{}',                             '"holder"' ],
		[ POST => 'x',        '{"holder": "a", "ttl": 60}',     '"ttl"' ],
		[ POST => 'x',        '{"holder": "a", "holder": "b"}', '"holder"' ],
		[ POST => 'x?wait=5', $good,                            '"wait"' ],
		[ PUT  => 'x',        '{"token": 1, "seconds": 0}',     '"seconds"' ],
		[ GET  => 'a%00',     undef,                            'the name' ]);

	for my $case (@cases) {
		my ($method, $name, $body, $field) = @{$case};
		my $answer = $server->request($method => "/v1/locks/$name", $body);
		like(outcome($answer) . ": $answer->{json}{detail}",
			qr/^400 bad-request: .*\Q$field/,
			substr "$method $name " . ($body // q{}) =~ tr/ -~/?/cr, 0, 70);
	}
	is(outcome(answer_on($server->send_raw("GET /v1/locks/x?\xFF HTTP/1.0\r\n\r\n"))),
		'400 bad-request', 'a parameter that is not UTF-8 cannot spoil the JSON');
	is(sql($node, $counters), $before, 'nothing changed');
};

subtest 'paths, methods, sizes and types' => sub {
	is(outcome($server->request(GET => $_)), '404 not-found', "GET $_")
	  for qw(/ /v1/locks /v2/locks/x /healthz/x /healthz%00);

	my $answer = $server->request(PATCH => '/v1/locks/x', '{}');
	is(outcome($answer),                               '405 method-not-allowed',       'PATCH');
	is($answer->{headers}{allow},                      'GET, HEAD, POST, PUT, DELETE', 'Allow');
	is($server->request(HEAD => '/healthz')->{status}, 200,                            'HEAD');

	my $padded  = sub { sprintf '%-*s', shift, '{"holder": "a"}' };
	my $chunked = sub { my @chunks = unpack '(a1000)*', $padded->(@_); sub { shift @chunks } };
	my $post    = sub { outcome($server->request(POST => '/v1/locks/' . shift, @_)) };
	is($post->('full',    $padded->(16_384)),    '201',           'a body of 16 kB');
	is($post->('chunked', $chunked->(16_384)),   '201',           'also in chunks');
	is($post->('x',       $padded->(16_385)),    '413 too-large', 'one byte more');
	is($post->('x',       $chunked->(16_385)),   '413 too-large', 'also in chunks');
	is($post->('x',       $padded->(2_000_000)), '413 too-large', 'far more');

	my $head = "POST /v1/locks/x HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n";
	is(outcome(answer_on($server->send_raw("$head$_\r\n\r\n"))), '413 too-large', 'refused unread')
	  for 'Content-Length: 9999999999', "Content-Length: 20000\r\nExpect: 100-continue";

	is($post->('x', $padded->(0), 'Content-Type' => $_), '415 not-json', $_)
	  for qw(text/plain application/x-www-form-urlencoded application/jsonp),
	  'text/plain; application/json';
	is($post->('x'), '415 not-json', 'no type');
	is($post->('charset', $padded->(0), 'Content-Type' => 'Application/JSON; charset=utf-8'),
		'201', 'a charset');
	is($post->('bom', "\xEF\xBB\xBF" . $padded->(0)), '201', 'a byte order mark');
};

subtest 'a holder that is not UTF-8' => sub {
	sql($node, q{CREATE DATABASE bytes ENCODING SQL_ASCII LOCALE "C" TEMPLATE template0});
	sql($node, q{CREATE EXTENSION lockfence; SELECT lockfence.acquire('x', E'caf\xE9', '1 hour')}, db => 'bytes');
	my $front = Lockfence::Serve->start($node->connstr('bytes'));
	is($front->inspect('x')->{json}{holder}, 'caf\xe9', 'comes escaped');
	$front->stop;
};

subtest 'a database that is not set up' => sub {
	sql($node, 'REVOKE USAGE ON SCHEMA lockfence FROM app');
	is(outcome($server->request(GET => '/healthz')), '503 no-database', 'no rights: unhealthy');
	wait_until('it is logged', sub { $server->acquire('x'); $server->output =~ /for schema/ });
	like($server->output, qr/GRANT USAGE ON SCHEMA lockfence/, 'the log has the fix');

	my $bare = Lockfence::Serve->start($node->connstr('template1'));
	is(outcome($bare->acquire('x')), '503 no-database', 'no extension');
	$bare->stop;
	like($bare->output, qr/CREATE EXTENSION lockfence/, 'the log has the fix');
};

is($server->stop, 0, 'the server exits cleanly');
done_testing();
