# The client's arguments, and how it finds the database.
use strict;
use warnings;

use File::Temp qw(tempdir);
use IO::Socket::UNIX;
use Lockfence::Client       qw(:all);
use Lockfence::Test         qw(:all);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $node = new_node('main');
use_node($node);
my ($host, $port, $dir) = ($node->host, $node->port, tempdir());

sub fails_with {
	my ($code, $message, @arguments) = @_;
	my $run = lockfence(@arguments);
	my $as  = substr "@arguments" =~ s/[^ -~]/?/gr, 0, 70;
	is($run->code . $run->out, $code, "exit code $code and no output: $as");
	like($run->err, $message, "message: $as");
	return $run;
}

subtest 'help and version' => sub {
	my $version = sql($node, q{SELECT extversion FROM pg_extension WHERE extname = 'lockfence'});
	is(lockfence('--version')->out, "lockfence $version\n", 'the version is that of the extension');
	for my $command ([], map { [$_] } qw(run list status history runs forget watch release)) {
		my $help = lockfence(@{$command}, '--help');
		is($help->code, 0, "@{$command} --help succeeds");
		like($help->out, qr/^Examples?:$/m, 'and has an example');
	}
	is(lockfence(qw(run -h))->out, lockfence(qw(run --help))->out, 'run takes -h too');
};

subtest 'bad usage' => sub {
	fails_with(64, qr/no command/);
	fails_with(64, qr/must be run, list/,       'frobnicate');
	fails_with(64, qr/name of a lock/,          qw(run -- true));
	fails_with(64, qr/name of a lock/,          'run', q{}, qw(-- true));
	fails_with(64, qr/command is missing/,      qw(run a --));
	fails_with(64, qr/put -- between/,          qw(run a ls -l));
	fails_with(64, qr/unknown option -h/,       qw(run -h db1 a -- true));
	fails_with(64, qr/--ttl needs a value/,     qw(run a --ttl));
	fails_with(64, qr/--json takes no value/,   qw(list --json=yes));
	fails_with(64, qr/"1h30": write numbers/,   qw(run --ttl 1h30 a -- true));
	fails_with(64, qr/at least 10ms/,           qw(run --ttl 9ms a -- true));
	fails_with(64, qr/limit is 31d/,            qw(run --wait 32d a -- true));
	fails_with(64, qr/0 to 255/,                qw(run -E 256 a -- true));
	fails_with(64, qr/512/,                     'run', 'n' x 513, qw(-- true));
	fails_with(64, qr/256/,                     'run', '--holder', 'h' x 257, qw(a -- true));
	fails_with(64, qr/UTF8/,                    'run', "\xff", qw(-- true));
	fails_with(64, qr/at most 1h/,              qw(run --grace 61m a -- true));
	fails_with(64, qr/at least 1s/,             qw(run --grace 300ms a -- true));
	fails_with(64, qr/at least 1ms/,            qw(run --max-time 0 a -- true));
	fails_with(64, qr/00:00 to 23:59/,          qw(run --once-per day --at), $_, qw(a -- true)) for qw(24:00 9 09:60 9:00pm);
	fails_with(64, qr/--at needs --once-per/,   qw(run --at 23:00), @{$_}, qw(a -- true)) for [], [qw(--once k)], [qw(--once-per hour)];
	fails_with(64, qr/unknown option --m$/m,    qw(run --m 1 a -- true));
	fails_with(64, qr/1 to 10000/,              qw(run --max-holders), $_, qw(a -- true)) for 0, 10_001;
	fails_with(64, qr/name of a lock/,          qw(run a --also), q{}, qw(-- true));
	fails_with(64, qr/0 to 10000/,              qw(run --retries), $_, qw(a -- true)) for -1, 10_001, '1.5', q{};
	fails_with(64, qr/invalid --retry-delay/,   qw(run --retry-delay), $_, qw(a -- true)) for qw(soon -1s 32d);
	fails_with(64, qr/--once is empty/,         qw(run a --once), q{}, qw(-- true));
	fails_with(64, qr/minute, hour, day/,       qw(run a --once-per year -- true));
	fails_with(64, qr/not two/,                 qw(run a --once k --once-per day -- true));
	fails_with(64, qr/\Q$_->[0]\E cannot be used with \Q$_->[1]\E: /, qw(run a), split(q{ }, $_->[2]), qw(-- true))
	  for [ '--max-holders', '--exclusive', '-x --max-holders 2' ], [ '--shared', '--also', '-s --also b' ],
	  [ '--shared', '--once', '-s --once k' ], [ '--shared', '--min-hold', '-s --min-hold 1' ],
	  [ '--shared', '--pgoptions', '-s --pgoptions' ], [ '--also', '--once-per', '--also b --once-per day' ],
	  [ '--also', '--min-hold', '--also b --min-hold 1' ];
	fails_with(64, qr/confirm it with --force/, qw(release a));
	fails_with(64, qr/whole number/,            qw(release --force --token x a));
	fails_with(64, qr/name of a lock/,          $_) for qw(watch forget);
	fails_with(64, qr/key of a run/,            qw(forget a));
	fails_with(64, qr/too many/,                @{$_}) for [qw(forget a b c)], [qw(runs a b)], [qw(list a b)];
	fails_with(64, qr/128/,                     qw(forget a), 'r' x 129);
	is(sql($node, 'SELECT grants FROM lockfence.stats'), 0, 'none of that took a lock');
	is(lockfence(qw(run -- -a -- printenv LOCKFENCE_NAME))->out, "-a\n", 'a name may start with a dash');
	is(lockfence(qw(run a -n --ttl 31d -- echo --ttl))->out, "--ttl\n", 'options may follow the name');
};

subtest 'ways to name the database' => sub {
	append_to_file("$dir/services", "[app]\nhost=$dir,$host\nport=1,$port\ndbname=postgres\n");
	local @ENV{qw(PGHOST PGPORT PGDATABASE PGSERVICEFILE)} = ($dir, '1,2,3', 'none', "$dir/services");

	is(lockfence('list', '-d', $_)->code, 0, $_)
	  for $node->connstr('postgres'), "postgresql:///postgres?host=$host&port=$port", 'service=app',
	  "host=$dir,$host port=,$port dbname=postgres target_session_attrs=standby",
	  $node->connstr('postgres') . q{ application_name='it\'s a \\\\'};
	fails_with(64, qr/3 port numbers to 1 hosts/, 'list');
	fails_with(64, qr/"none" not found/,          qw(list -d service=none));
	fails_with(69, qr/PGSQL[.]1.*PGSQL[.]2/,      qw(run -n -d), "host=$dir,$dir port=1,2", qw(a -- echo ran));

	local $ENV{PGSERVICE} = 'app';
	is(lockfence('list')->code, 0, 'PGSERVICE');
};

subtest 'hosts that never answer' => sub {
	my $silent = IO::Socket::UNIX->new(Local => "$dir/.s.PGSQL.$port", Listen => 10) or die "listen: $!\n";
	is(lockfence('list', '-d', "host=$dir,$host connect_timeout=1000")->code,
		0, 'a silent host does not hold up the next');

	append_to_file("$dir/slow.c", "int pause(void); int getaddrinfo(void) { for (;;) pause(); }\n");
	system(qw(cc -shared -fPIC -o), "$dir/slow.so", "$dir/slow.c") == 0 or die "cc failed\n";
	local $ENV{LD_PRELOAD}   = join q{ }, $ENV{LD_PRELOAD} // (), "$dir/slow.so";
	local $ENV{ASAN_OPTIONS} = ($ENV{ASAN_OPTIONS} // q{}) . ':verify_asan_link_order=0';
	is(lockfence('list', '-d', "host=localhost,$host connect_timeout=1000")->code,
		0, 'nor does a name lookup that never ends');

	my @alone = map { start_lockfence('list', '-d', "host=$_ connect_timeout=1") } $dir, 'localhost';
	is($_->code, 69, 'alone, either ends at the deadline') for @alone;
};

subtest 'passwords' => sub {
	my $uri = "postgresql:///postgres?host=$host&port=$port";
	sql($node, q{CREATE ROLE guarded LOGIN PASSWORD 'right'; GRANT USAGE ON SCHEMA lockfence TO guarded});
	unlink $node->data_dir . '/pg_hba.conf';
	$node->append_conf('pg_hba.conf', "local all guarded scram-sha-256\nlocal all all trust");
	$node->restart;

	append_to_file("$dir/passwords", "*:$port:*:guarded:right\n");
	chmod 0600, "$dir/passwords";
	is(lockfence('list', '-d', "$uri&user=guarded&$_")->code, 0, "logs in with $_")
	  for 'password=right', "passfile=$dir/passwords";

	# Each names a socket directory last, so nothing is looked up whatever is made of the rest.
	for my $arguments (
		(
			map { [ 'list', '-d', $_ ] } "$uri&user=guarded&password=sesame",
			'password=open sesame',
			'user= password=sesame',
			'sslmode= password=sesame',
			q{password='sesame},
			"$uri&password=sesame%zz",
			"postgresql://u:open\@sesame\@/postgres?host=$host",
			"postgresql://u:sesame/x\@/postgres?host=$host",
			"postgresql://u:1/sesame\@/postgres?host=$host&port=$port",
			"postgresql://u:sesame\@[/postgres?host=$host",
			"postgresql://u:sesame?host=$host",
			'postgresql+psycopg://u:sesame@/postgres',
			'jdbc:postgresql:///postgres?password=sesame'
		),
		[qw(list --db-url=password=sesame)],
		[qw(status password=sesame)],
		[qw(--dbname=password=sesame list)],
		[qw(serve --timeout --dbname=password=sesame)],
		[qw(run --ttl --dbname=password=sesame a -- true)]
	  )
	{
		my $run = lockfence(@{$arguments});
		like($run->code . $run->err, qr/\A6[49]lockfence:(?!.*sesame)/s, "no password from @{$arguments}");
	}

	local $ENV{PGDATABASE} = 'postgresql://u:sesame@/postgres';
	like(lockfence('list')->err, qr/\Alockfence: invalid dbname(?!.*sesame)/s, 'nor from a URI in PGDATABASE');
};

subtest 'the statement that is missing' => sub {
	sql($node, 'CREATE DATABASE bare; CREATE ROLE "New User" LOGIN');
	fails_with(69, qr/"bare" with: CREATE EXTENSION lockfence;$/, $_->[0], qw(-d bare), @{$_}[ 1 .. $#{$_} ])
	  for ['list'], ['status'], [qw(watch a)], [qw(release --force a)], [qw(run a -- true)];

	for my $case ([ 0, qw(run a -- true) ], [ 1, qw(release --force a) ]) {
		my ($code, $command, @rest) = @{$case};
		my @arguments = ($command, '-d', q{user='New User'}, @rest);
		my ($grant) = fails_with(69, qr/permission denied/, @arguments)->err =~ /(GRANT .*;)$/;
		sql($node, $grant);
		is(lockfence(@arguments)->code, $code, "$grant is the cure");
	}

	for my $case ([ 'EXECUTE ON FUNCTION lockfence.enqueue', qw(run a -- true) ], [ 'SELECT ON lockfence.health', 'status' ]) {
		my ($right, $command, @rest) = @{$case};
		sql($node, "REVOKE $right FROM PUBLIC");
		fails_with(69, qr/GRANT \Q$right\E TO "New User";$/, $command, '-d', q{user='New User'}, @rest);
	}
};

subtest 'a SQL_ASCII database' => sub {
	sql($node, q{CREATE DATABASE bytes ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0});
	sql($node, q{CREATE EXTENSION lockfence; SELECT lockfence.acquire('a', E'Ren\xe9', '1 hour')}, db => 'bytes');
	local $ENV{PGDATABASE} = 'bytes';

	fails_with(75, qr/"Ren\\xe9" holds it/, qw(run -n a -- true));
	like(lockfence('list')->out, qr/Ren\\xe9/, 'list escapes the holder');
	my $watcher = start_lockfence(qw(watch a));
	like(wait_until('watch has spoken', sub { $watcher->out . $watcher->err }), qr/ Ren\\xe9$/, 'and so does watch');
	$watcher->signal('TERM')->code;
};

done_testing();
