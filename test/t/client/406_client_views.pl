# lockfence list, status, history, watch and release, with names that are hard to print.
use strict;
use warnings;

use Encode            qw(encode_utf8);
use JSON::PP          qw(decode_json);
use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Test::More;

my $node = new_node('main', init => { extra => [qw(--encoding UTF8 --locale C)] });
use_node($node);

my @names = (
	q{"quoted" \\ 'too'; --}, "two\nlines\t\e[31m\x7f", "\x{9b}2J\x{202e}",
	"\x{e9}\x{65e5}\x{1f512}", "\x01" x 512
);

is(lockfence(qw(list --json))->out, "[]\n", 'no locks');

subtest 'list' => sub {
	local $ENV{PGDATESTYLE} = 'German';
	local $ENV{LC_ALL}      = 'C';
	my @jobs = map { start_job(encode_utf8($_), qw(--ttl 1h --holder), encode_utf8(substr $_, 0, 50)) } @names;
	my %row  = map { $_->{name} => $_ } @{ decode_json(lockfence(qw(list --json))->out) };
	is_deeply([ sort keys %row ], [ sort @names ], 'JSON carries every name unchanged');
	is($row{ $names[$_] }{token}, $jobs[$_]{token}, 'with its token') for 0 .. $#names;

	my $first = $row{ $names[0] };
	is(join(q{ }, sort keys %{$first}),
		'acquired_at expires_at expires_in grace holder max_holders mode name owner token waiters',
		'and the other columns of the views');
	like($first->{expires_at}, qr/^\d{4}-\d\d-\d\dT/, 'times in ISO 8601');
	like(JSON::PP->new->encode([ @{$first}{qw(token waiters expires_in)} ]), qr/^\[\d+,0,3[\d.]+\]$/, 'numbers as numbers');

	my $table = lockfence('list')->out;
	is($table =~ tr/\n//, 1 + @names, 'the table has a line for each');
	unlike($table, qr/[\x00-\x09\x0b-\x1f\x7f]|\xc2\x9b|\xe2\x80\xae/, 'and no control character');
	like($table, qr/^\Qtwo\nlines\t\x1b[31m\x7f\E /m, 'they are escaped');
	like($table, qr/ 00:5\d:\d\d /, 'a long lease is not given in seconds');
	is($_->finish_command->code, 0, 'released') for @jobs;
};

subtest 'shared locks' => sub {
	my @tokens = split /\n/, sql($node, <<~'SQL');
		SET lockfence.grace = '1min';
		SELECT lockfence.acquire_shared('exports', holder, '1 hour', max_holders => 5) FROM unnest('{b,a}'::text[]) AS holder;
		RESET lockfence.grace;
		SELECT lockfence.acquire('alone', 'c', '1 hour');
		SELECT lockfence.release('kept', lockfence.acquire('kept', 'd'), min_hold => '1 hour');
		SQL
	my $writer = session($node)->start(q{SELECT lockfence.acquire('exports', 'w', wait => '1 hour')});
	await_waiters($node, 'exports', 1);

	is_deeply(
		[ map { [ @{$_}{qw(name holder token mode max_holders grace waiters)} ] } @{ decode_json(lockfence(qw(list --json))->out) } ],
		[
			[ 'alone',   'c', $tokens[2], 'exclusive', undef, 0,  0 ],
			[ 'exports', 'b', $tokens[0], 'shared',    5,     60, 1 ],
			[ 'exports', 'a', $tokens[1], 'shared',    5,     60, 1 ],
			[ 'kept',    'd', undef,      'exclusive', undef, 0,  0 ],
		],
		'list has every holder, and a lock that is only kept back'
	);
	like(lockfence('list')->out, qr/\A\N* waiters +since +mode\n.*^exports +a \N* shared$/ms, 'the table has their mode');
	$writer->hang_up;
	await_waiters($node, 'exports', 0);
	is(lockfence(qw(release --force), $_)->code, 0, "release ends all of $_") for qw(exports kept);
	like(lockfence('list')->out, qr/\A\N* waiters +since\nalone \N*\n\z/, 'but not while none is shared');
};

subtest 'list with a prefix' => sub {
	local @ENV{qw(PGDATESTYLE PGTZ)} = qw(German Asia/Kolkata);
	my $session = session($node);
	$session->run(q{SELECT lockfence.acquire($1, 'h', '1 hour')}, $_) for qw(p p% p_1 pq1 p\\ p* P);
	$session->run(q{SELECT lockfence.acquire_shared('pq2', 'h', '1 hour') FROM generate_series(1, 2)});
	my %expected = (pq1 => 'pq1', pq => 'pq1 pq2 pq2', P => 'P', p_ => 'p_1', q => q{}, 'p.' => q{}, map { $_ => $_ } qw(p% p\\ p*));
	is(join(q{ }, map { $_->{name} } @{ decode_json(lockfence(qw(list --json), $_)->out) }), $expected{$_}, "$_ is taken literally")
	  for sort keys %expected;

	$session->run(q{SELECT lockfence.renew(name, token) FROM lockfence.locks WHERE name = 'P'});
	my ($since) = lockfence(qw(list P))->out =~ /\A\N* since\nP \N* (\S+Z)\n\z/;
	is($session->run(q{SELECT date_trunc('milliseconds', acquired_at) = $1 FROM lockfence.locks WHERE name = 'P'}, $since),
		't', 'since is the time of the grant, in UTC');
};

subtest 'history' => sub {
	local $ENV{PGDATESTYLE} = 'German';
	local $ENV{PGTZ}        = 'Asia/Kolkata';
	my $name = encode_utf8($names[1]);
	is(lockfence(qw(history --json unknown))->out, "[]\n", 'a lock may have none');

	my $session = session($node);
	my $expired = $session->run(q{SELECT lockfence.acquire($1, 'slow', '1 second')}, $name);
	my $forced  = $session->run(q{SELECT lockfence.acquire($1, 'stuck', '1 hour', wait => '1 hour')}, $name);
	$session->run('SELECT lockfence.renew($1, $2), lockfence.force_release($1)', $name, $forced);

	my $rows = decode_json(lockfence(qw(history --json), $name)->out);
	is_deeply(
		[ map { [ @{$_}{qw(name holder token reason ended_by)} ] } @{$rows} ],
		[ [ $name, 'slow', $expired, 'expired', undef ], [ $name, 'stuck', $forced, 'forced', sql($node, 'SELECT user') ] ],
		"one lock's, oldest first"
	);
	is(join(q{,}, sort keys %{ $rows->[0] }),
		sql($node, q{SELECT string_agg(attname, ',' ORDER BY attname) FROM pg_attribute WHERE attrelid = 'lockfence.history'::regclass}),
		'with every column of the view');
	like($rows->[1]{$_}, qr/^\d{4}-\d\d-\d\dT/, "$_ in ISO 8601") for qw(acquired_at renewed_at ended_at);

	my $table = lockfence('history')->out;
	is($table =~ tr/\n//, 1 + sql($node, 'SELECT count(*) FROM lockfence.history'), 'the table has a line for each of all');
	my ($time) = $table =~ /^(\S+Z) +two\\nlines\S+ +stuck +$forced +forced /m;
	is(sql($node, "SELECT date_trunc('milliseconds', ended_at) = '$time' FROM lockfence.history WHERE token = $forced"),
		't', 'with its time in UTC, and its name escaped');
	is(lockfence(qw(history a b))->code, 64, 'it takes one name at most');
};

subtest 'other encodings' => sub {
	for my $encoding (qw(SQL_ASCII LATIN1)) {
		my $db = lc $encoding;
		sql($node, "CREATE DATABASE $db ENCODING '$encoding' TEMPLATE template0");
		sql($node, <<~'SQL', db => $db);
			CREATE EXTENSION lockfence;
			SELECT lockfence.force_release(E'caf\xe9', lockfence.acquire(E'caf\xe9', 'h', '1 hour'));
			SELECT lockfence.acquire(E'caf\xe9', 'h', '1 hour'), lockfence.acquire('watched', E'caf\xe9', '1 hour');
			SQL
		my $expected = $encoding eq 'LATIN1' ? "caf\x{e9}" : "caf\x{fffd}";
		is(decode_json(lockfence($_, qw(--json -d), $db)->out)->[0]{name}, $expected, "$_: valid JSON from $encoding")
		  for qw(list history);

		my $watcher = start_lockfence(qw(watch --json watched -d), $db);
		is(decode_json(wait_until('watch has spoken', sub { $watcher->out }))->{holder}, $expected, 'and from watch');
		$watcher->signal('TERM')->code;
	}
};

subtest 'status' => sub {
	my $status = lockfence(qw(status --json));
	my @items  = @{ decode_json($status->out) };
	is($status->code, 1, 'a server without fsync is not ok');
	is(
		join("\n", map { "$_->{item}|" . ($_->{ok} ? 't' : 'f') } @items),
		sql($node, 'SELECT item, ok FROM lockfence.health'),
		'the items are those of the view'
	);
	like(lockfence('status')->out, qr/^fsync +NO +\S/m, 'the table marks what is wrong');

	my $full = Lockfence::Client::shell('lockfence list > /dev/full');
	is($full->code, 74, 'output that cannot be written is an error');
};

subtest 'watch and release' => sub {
	my @watchers = map { start_lockfence('watch', @{$_}, 'w') } [], ['--json'];
	my $lines    = 0;
	my $seen     = sub {
		$lines++;
		for my $watcher (@watchers) {
			wait_until("line $lines", sub { $watcher->out =~ tr/\n// >= $lines });
		}
	};
	$seen->();
	my $token = sql($node, q{SELECT lockfence.acquire('w', E'a\nb', '1 hour')});
	$seen->();
	$node->restart;
	is(lockfence(qw(release --force w --token), $token + 1)->code, 1, 'another token releases nothing');
	is(lockfence(qw(release --force w --token), $token)->code,     0, 'the right one does');
	$seen->();
	is(lockfence(qw(release --force w))->code, 1, 'nothing is left to release');

	is($watchers[0]->out =~ s/^[\dT:.-]+Z //gmr, "free\n$token a\\nb\nfree\n", 'a line for each change');
	is_deeply(
		[ map { [ @{ decode_json($_) }{qw(token holder)} ] } split /\n/, $watchers[1]->out ],
		[ [ undef, undef ], [ $token, "a\nb" ], [ undef, undef ] ],
		'or a JSON object'
	);
	$_->signal('TERM')->code for @watchers;
};

done_testing();
