# lockfence run when the database is away, or will not have it.
use strict;
use warnings;

use IPC::Run          ();
use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;
use Time::HiRes qw(time);

my $node = new_node('main');
my ($host, $port) = ($node->host, $node->port);
use_node($node);

sql($node, <<~'SQL');
	CREATE ROLE guarded LOGIN PASSWORD 'right';
	CREATE ROLE rejected LOGIN;
	CREATE ROLE idle NOLOGIN;
	CREATE ROLE crowded LOGIN CONNECTION LIMIT 0;
	CREATE ROLE blind LOGIN;
	GRANT USAGE ON SCHEMA lockfence TO PUBLIC;
	REVOKE SELECT ON lockfence.grants FROM PUBLIC;
	CREATE DATABASE private;
	REVOKE CONNECT ON DATABASE private FROM PUBLIC;
	SQL
unlink $node->data_dir . '/pg_hba.conf';
$node->append_conf('pg_hba.conf', "local all guarded scram-sha-256\nlocal all rejected reject\nlocal all all trust");
$node->restart;

my $pooler_directory = PostgreSQL::Test::Utils::tempdir_short();
append_to_file("$pooler_directory/users", qq{"guarded" "right"\n});
append_to_file("$pooler_directory/pgbouncer.ini", <<~"INI");
	[databases]
	postgres = host=$host port=$port
	[pgbouncer]
	listen_port = $port
	unix_socket_dir = $pooler_directory
	auth_type = scram-sha-256
	auth_file = $pooler_directory/users
	INI
my $pooler = IPC::Run::start([ 'pgbouncer', "$pooler_directory/pgbouncer.ini" ], '>&', "$pooler_directory/log");
END { local $? = $?; $pooler->kill_kill if $pooler; }
wait_until('PgBouncer listens', sub { -S "$pooler_directory/.s.PGSQL.$port" });
my $pooled = "host=$pooler_directory user=guarded password=right";

sub said {
	my ($job) = @_;
	return $job->code . $job->out . $job->err;
}

subtest 'an error that waiting cannot cure' => sub {
	for my $case (
		[ 'user=guarded password=wrong',                       'password authentication failed' ],
		[ 'user=guarded',                                      'no password' ],
		[ 'user=nobody_at_all',                                'does not exist' ],
		[ 'user=idle',                                         'not permitted' ],
		[ 'user=rejected',                                     'pg_hba.conf rejects' ],
		[ 'dbname=none',                                       'does not exist' ],
		[ 'dbname=private user=blind',                         'permission denied' ],
		[ 'options=-cwork_mem=much',                           'invalid value' ],
		[ "host=$host/down,$host user=guarded password=wrong", 'password authentication failed' ],
		[ "$pooled password=wrong",                            'authentication failed' ],
		[ "$pooled dbname=none",                               'no such database' ],
		[ 'channel_binding=require',                           'channel binding' ],
		[ 'connect_timeout=soon',                              'invalid integer' ],
		[ 'port=70000',                                        'invalid port' ],
		[ 'hostaddr=nowhere',                                  'could not parse' ],
	  )
	{
		my ($conninfo, $reason) = @{$case};
		like(said(lockfence(qw(run -w 6h -d), $conninfo, qw(a -- echo ran))), qr/\A69\N*$reason\N*\n\z/, "ends the wait: $reason");
	}

	my $holder = start_job('a', qw(--ttl 1h));
	my $waiter = start_lockfence(qw(run -d user=blind a -- echo ran));
	await_waiters($node, 'a', 1);
	sql($node, q{ALTER ROLE blind NOLOGIN; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'blind'});
	like(said($waiter), qr/\A69.*not permitted/, 'also one that comes later');
	sql($node, 'ALTER ROLE blind LOGIN');
	$holder->finish_command->code;
};

subtest 'TLS that does not fit' => sub {
	my $secure  = new_node('secure');
	my $data    = $secure->data_dir;
	my $address = 'host=127.0.0.1 port=' . $secure->port;
	my $refusal = sub { said(lockfence(qw(run -w 6h -d), "$address $_[0]", qw(a -- echo ran))) };

	$secure->append_conf('postgresql.conf', q{listen_addresses = '127.0.0.1'});
	unlink "$data/pg_hba.conf";
	$secure->append_conf('pg_hba.conf', "local all all trust\nhost all all 127.0.0.1/32 reject");
	$secure->restart;
	like($refusal->('sslmode=require'), qr/\A69.*does not support SSL/, 'a server without it ends the wait');

	for my $name (qw(server stranger)) {
		my @files = ('-keyout', "$data/$name.key", '-out', "$data/$name.crt");
		IPC::Run::run([ qw(openssl req -x509 -nodes -newkey rsa:2048 -subj), "/CN=$name", @files ], '>&', \my $output)
		  or BAIL_OUT('openssl failed');
	}
	$secure->append_conf('postgresql.conf', 'ssl = on');
	$secure->restart;
	like($refusal->("sslmode=verify-ca sslrootcert=$data/stranger.crt"), qr/\A69.*verify failed/,       'so does an unknown signer');
	like($refusal->("sslmode=verify-full sslrootcert=$data/server.crt"), qr/\A69.*does not match host/, 'and the wrong name');
	like($refusal->("sslmode=verify-ca sslrootcert=$data/PG_VERSION"),   qr/\A69.*could not read root/, 'and a file that is no certificate');
	$secure->stop;
};

subtest 'other errors' => sub {
	my $run = lockfence(qw(run -w 4s -d user=crowded a -- echo ran));
	like(said($run), qr/\A69\N*too many connections\N*\n\z/, 'are reported once, at the end of the wait');

	# Six tries at most, of two logins each.
	my $logins = () = slurp_file($node->logfile) =~ /too many connections for role/g;
	ok($logins > 2 && $logins <= 12, 'and are tried again, at growing intervals') or diag "$logins logins";
};

subtest 'no database at the start' => sub {
	$node->stop;
	my @quiet   = map { start_lockfence('run', @{$_}, qw(a -- echo ran)) } [], [qw(-w 10min)];
	my $leaving = start_lockfence(qw(run -v a -- echo ran));
	my $started = time;

	like(said(lockfence('run', @{$_}, qw(a -- echo ran))), qr/\A69lockfence: \N+\n\z/, "@{$_} gives up") for ['-n'], [qw(-w 1500ms)];
	cmp_ok(time - $started, '>=', 1.5, '-w tries for as long as it was told to');
	ok(wait_until('it has tried', sub { $leaving->err =~ /still trying/ }), '--verbose tells of it');
	is($leaving->signal('TERM')->code, 143, 'a signal ends the trying');

	# Its clock runs twenty times as fast.
	my $since   = time;
	my $hurried = Lockfence::Client::shell(q{faketime -f '+0 x20' lockfence run a -- echo ran});
	like(said($hurried), qr/\A69lockfence: \N+\n\z/, 'with no option it gives up too');
	cmp_ok((time - $since) * 20, '>=', 60, 'after a minute');

	$node->start;
	is(said($_), "0ran\n", 'if the database comes, the command runs and nothing is said') for @quiet;
};

subtest 'grace' => sub {
	sql($node, q{ALTER DATABASE postgres SET lockfence.grace = '5min'});
	my %job = (
		'of the database'          => start_job('database', qw(--ttl 3s)),
		'of a set'                 => start_job('set',      qw(--ttl 3s --also other)),
		'of a role without views'  => start_job('blind',    qw(--ttl 3s -d user=blind)),
		'at a terminal'            => start_line(1, 'exec lockfence run --ttl 3s terminal -- JOB')->await_start,
		'through PgBouncer'        => start_job('pooled', qw(--ttl 3s --grace 5m -d), $pooled),
	);
	my $none = start_job('none', qw(--ttl 3s --grace 0));
	is(sql($node, q{SELECT grace FROM lockfence.grants WHERE name = 'none'}), '00:00:00', '--grace 0 gets a grant without');

	$node->stop;
	my $lease_end = time + 3;
	is($none->code, 76, 'whose command is stopped');
	wait_until('PgBouncer has found the server gone', sub { slurp_file("$pooler_directory/log") =~ /connect failed/ });
	wait_until('the leases are over', sub { time > $lease_end });
	my $outage_end = time;
	$node->start;

	for my $what (sort keys %job) {
		my $job = $job{$what};
		wait_until('the command runs again', sub { $job->last_beat > $outage_end || !$job->is_running });
		is($job->finish_command->code . $job->signals, 0, "grace $what: the job goes on with its token");
	}
};

done_testing();
