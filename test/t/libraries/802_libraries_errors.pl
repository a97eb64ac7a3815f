# The client libraries: values, addresses, and errors that waiting cannot cure. The calls here
# would wait without limit, so one that is retried hangs.

use strict;
use warnings;

use Lockfence::Scenarios qw(:all);
use Lockfence::Test      qw(new_node sql);
use Test::More;

my $node = new_node('main');
sql($node, q{CREATE ROLE limited LOGIN; CREATE ROLE guarded LOGIN SUPERUSER PASSWORD 'secret'});
sql($node, q{CREATE DATABASE bare; CREATE DATABASE old});
sql($node, q{CREATE DATABASE bytes ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0});
sql($node, $ENV{LOCKFENCE_CREATE}, db => 'bytes');
sql($node, q{CREATE EXTENSION lockfence VERSION '1.1.0'}, db => 'old');
unlink $node->data_dir . '/pg_hba.conf';
$node->append_conf('pg_hba.conf', "local all guarded scram-sha-256\nlocal all all trust");
$node->reload;
set_up($node);

# Values that a worker passes on as they are, or as Python's own types.
sub verbatim  { my ($value) = @_; return { verbatim  => $value }; }
sub timedelta { my ($value) = @_; return { timedelta => $value }; }

scenario 'durations', sub {
	my ($seat) = @_;
	my $client = $seat->client;
	my @cases  = $seat->flavour eq 'node'
		? map { [ verbatim($_->[0]), $_->[1] ] } [ '90500ms', 90.5 ], [ '90s', 90 ], [ '1.5m', 90 ], [ '2h', 7200 ], [ '1d', 86_400 ]
		: ([ 90, 90 ], [ 90.5, 90.5 ], [ timedelta(90.5), 90.5 ], [ timedelta(172_800), 172_800 ]);

	for my $case (@cases) {
		my ($ttl, $seconds) = @{$case};
		my $lock = $client->hold('a', ttl => $ttl)->block;
		cmp_ok(abs($seat->granted('a', 'extract(epoch FROM expires_at - acquired_at)') - $seconds), '<', 0.01, "of $seconds s");
		$lock->leave->outcome;
	}
	$client->start(hold => (names => 'b'))->block;
	is($seat->granted('b', q{expires_in BETWEEN '5 s' AND '10 s'}), 't', 'are 10 s unless given');
};

scenario 'bad values', sub {
	my ($seat)    = @_;
	my $client    = $seat->client;
	my @durations = $seat->flavour eq 'node'
		? map { verbatim($_) } 10, '10', 'soon', '-1s', q{}
		: (-1, verbatim('10s'), $TRUE, { float => 'nan' });
	my %bad = (
		'no name'              => [ [] ],
		'an empty name'        => [q{}],
		'a long name'          => [ 'x' x 513 ],
		'a name with a NUL'    => ["a\0b"],
		'a number for a name'  => [7],
		'a ttl of 0'           => [ 'a',       ttl         => 0 ],
		'a ttl of a year'      => [ 'a',       ttl         => 365 * 86_400 ],
		'a day of grace'       => [ 'a',       grace       => 86_400 ],
		'a semaphore for none' => [ 'a',       max_holders => 0 ],
		'a shared set'         => [ [qw(a b)], shared      => $TRUE ],
	);

	is($client->visit(@{ $bad{$_} })->outcome, 'BadValue', $_) for sort keys %bad;
	for my $option (qw(ttl wait grace progress_timeout)) {
		is(join(q{ }, map { $client->visit('a', $option => $_)->outcome } @durations),
			join(q{ }, ('BadValue') x @durations), "what is no duration, as $option");
	}
	is($client->once('a', q{}, script => [])->outcome, 'BadValue', 'an empty run');
	is($seat->leftovers,                               q{},        'leave nothing behind');
};

scenario 'one bad request', sub {
	my ($seat) = @_;
	my $client = $seat->client;
	my @names  = ('a', "b\0", 'c', 'x' x 513, 'short/a', 'd');

	$seat->sql(q{SELECT lockfence.set_policy('short/', max_ttl => '1 minute')});
	my @calls = $client->start_all(map { command(hold => (names => $_, ttl => 3600, script => [])) } @names);
	is(join(q{ }, map { $_->outcome } @calls), 'ok BadValue ok BadValue BadValue ok', 'fails no other');
};

scenario 'a database in SQL_ASCII', sub {
	my ($seat) = @_;
	is($seat->client(address => { dbname => 'bytes' })->visit("caf\N{U+e9}")->outcome, 'ok', 'takes any text');
};

scenario 'one refused renewal', sub {
	my ($seat) = @_;

	$seat->sql('GRANT USAGE ON SCHEMA lockfence TO limited');
	my $client = $seat->client(address => { user => 'limited' });
	my ($barred, $other) = map { $_->block } $client->start_all(map { command(hold => (names => $_, ttl => 4)) } qw(barred other));

	$seat->sql(q{SELECT lockfence.set_policy('barred', roles => '{guarded}')});
	is($client->visit('barred/a')->failure, 'Error 42501', 'comes from a policy that also bars new requests');
	cmp_ok($barred->await_told, '<', $seat->await_expiry($barred), 'loses its lock');
	is($other->leave->outcome, 'ok', 'and no other');
	$seat->sql('REVOKE USAGE ON SCHEMA lockfence FROM limited');
};

scenario 'an error that is raised at once', sub {
	my ($seat) = @_;
	my %cases = (
		'a bad password'   => [ { user   => 'guarded', password => 'wrong' }, qr/authentication failed/ ],
		'no such database' => [ { dbname => 'missing' },                      qr/"missing" does not exist/ ],
		'no extension'     => [ { dbname => 'bare' },                         qr/CREATE EXTENSION lockfence/ ],
		'an older version' => [ { dbname => 'old' },                          qr/1[.]1[.]0.*ALTER EXTENSION lockfence UPDATE/ ],
		'no rights'        => [ { user   => 'limited' },                      qr/permission denied/ ],
	);

	for my $case (sort keys %cases) {
		my ($address, $reason) = @{ $cases{$case} };
		my $client = $seat->client(address => $address);
		my @calls  = ($client->visit('a'), $client->start(lead => (name => 'b')));

		like($_->outcome . ': ' . $_->text, qr/\AError: .*$reason/s, $case) for @calls;
	}
	is($seat->client(address => { user => 'guarded', password => 'secret' })->visit('a')->outcome,
		'ok', 'is none with the right password');
};

scenario 'a URL with two hosts', sub {
	my ($seat) = @_;
	my @relays = ($seat->relay, $seat->relay);
	my $hosts  = join q{,}, map { '127.0.0.1:' . $_->port } @relays;

	$relays[0]->silence;
	my $client = $seat->client(url => 'postgresql://' . $seat->user . "\@$hosts/" . $seat->database);
	is($client->visit('a')->outcome, 'ok', 'gets past one that is silent');
};

scenario 'a later version', sub {
	my ($seat)  = @_;
	my $pretend = q{UPDATE pg_extension SET extversion = $1 WHERE extname = 'lockfence'};
	my $version = $seat->sql(q{SELECT extversion FROM pg_extension WHERE extname = 'lockfence'});
	my ($major) = $version =~ /(\d+)/;

	for my $other ($major + 1 . '.0.0', "${major}0.0.0") {
		$seat->sql($pretend, $other);
		like($seat->client->visit('a')->text, qr/needs version $major .* has \Q$other\E/, "is refused if it is $other");
	}
	$seat->sql($pretend, $version);
};

done_testing();
