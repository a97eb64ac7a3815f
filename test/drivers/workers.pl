# The workers in docs/drivers.md wait, work and stop as the page says, and its pitfalls are real.
use strict;
use warnings;

use File::Temp;
use Lockfence::Test qw(doc_block);
use Test::More;

use lib 'test/drivers';
use Drivers qw(:all);

my $PAGE = 'docs/drivers.md';
my $JAR  = '/usr/share/java/postgresql.jar';
my $root = File::Temp->newdir;

# JDBC speaks only TCP.
my $server = start_server(q{listen_addresses = '127.0.0.1'});
local @ENV{qw(GO111MODULE GOPATH CGO_ENABLED)} = ('off', '/usr/share/gocode', 0);
local $ENV{JDBC_URL} = "jdbc:postgresql://127.0.0.1:$ENV{PGPORT}/postgres?user=$ENV{PGUSER}";
$server->node->safe_psql('postgres', doc_block($PAGE, 'sql'));

my %LANGUAGE = (
	python => { file => 'worker.py',  run => [qw(/usr/bin/python3 worker.py)] },
	js     => { file => 'worker.mjs', run => [qw(node worker.mjs)] },
	go     => { file => 'worker.go',  run => ['./worker'], build => [qw(go build worker.go)] },
	java   => {
		file  => 'Worker.java',
		build => [qw(javac -Xlint:all -Werror Worker.java)],
		run   => [ 'java', '-cp', "$JAR:.", 'Worker' ]
	});

# Builds the page's worker, or that worker with one piece of text replaced.  Returns its command.
sub worker {
	my ($language, @change) = @_;
	my $directory = File::Temp::tempdir(DIR => $root);

	write_file("$directory/$LANGUAGE{$language}{file}", replaced(doc_block($PAGE, $language), @change));
	must_run($directory, @{ $LANGUAGE{$language}{build} // ['true'] });
	return ($directory, @{ $LANGUAGE{$language}{run} });
}

# Debian's node-pg needs Debian's own Node.js, which many machines have replaced.
npm_install($root, 'pg@8.23.1');

for my $language (sort keys %LANGUAGE) {
	subtest $language => sub { check_worker($server, qr/stale fencing token/, worker($language)) };
}

subtest 'the pitfalls' => sub {
	like(outcome(worker(python => 'timedelta(seconds=30)', '30')),
		qr/smallint\) does not exist/, 'psycopg: an integer');
	like(outcome(worker(java => '?::interval)", name, HOLDER, TTL.toString()', '?)", name, HOLDER, 30')),
		qr/integer\) does not exist/, 'JDBC: an integer');
	like(outcome(worker(java => '?::interval', '?')), qr/varying\) does not exist/, 'JDBC: no cast');
	like(outcome(worker(go => 'fmt.Sprintf("%d ms", ttl.Milliseconds())', 'ttl; fmt.Print()')),
		qr/^failed.*ttl/s, 'lib/pq: a Duration');
	is(outcome(worker(js => 'BigInt(rows[0].token)', 'rows[0].token; console.log(typeof token)')),
		"okstring\n", 'node-postgres: a token is a string');

	my ($worker, $gate) = start_to_gate($server, worker(js => '"30 seconds"', '30000'));
	is($server->run('SELECT extract(hour FROM expires_in) FROM lockfence.locks'),
		8, 'node-postgres: milliseconds');
	$gate->quit;
	finish($worker);

	my (undef, $snapshot) = run_after_wait($server, worker(python => 'autocommit=True', q{}));
	is($snapshot, 't', 'psycopg: no autocommit');
};

done_testing();
