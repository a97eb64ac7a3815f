# What lock calls wait for when nobody has set lockfence.min_standbys.

use strict;
use warnings;

use IO::Socket::UNIX;
use IPC::Run         ();
use Lockfence::Calls qw(start_call $IMPATIENT);
use Lockfence::Cluster;
use Lockfence::Processes qw(stop_process);
use Lockfence::Test      qw(attempt new_node session sql);
use PostgreSQL::Test::Utils qw(run_command);
use Test::More;

my $cluster = Lockfence::Cluster->new(
	conf => "lockfence.timeout = '180s'\nsynchronous_standby_names = ''\nsynchronous_commit = local\nwal_level = logical");
my $admin = session($cluster->primary);
my $ANY   = q{SELECT lockfence.acquire(gen_random_uuid()::text, 'x', '1 hour')};

sub set_names {
	my ($names) = @_;

	$_->append_conf('postgresql.conf', "synchronous_standby_names = '$names'") for $cluster->nodes;
	$cluster->primary->reload;
	$admin->await(q{SELECT current_setting('synchronous_standby_names') = $1}, $names);
	return;
}

sub impatient_call {
	return attempt($cluster->primary, $ANY, options => $IMPATIENT);
}

sub health {
	my ($item) = @_;
	return $admin->run('SELECT ok, detail FROM lockfence.health WHERE item = $1', $item);
}

sub lose_standbys {
	$cluster->stop($cluster->standbys);
	return $admin->await('SELECT count(*) = 0 FROM pg_stat_replication');
}

sub warning_of_update {
	my ($database) = @_;

	$admin->run("CREATE DATABASE $database");
	return attempt($cluster->primary, q{CREATE EXTENSION lockfence VERSION '1.1.0'; ALTER EXTENSION lockfence UPDATE},
		db => $database)->{err};
}

# Starts a client of the replication protocol, and returns it once it has reported a position.
sub start_receiver {
	my (@command) = @_;
	my $server   = $cluster->primary->connstr . " application_name=$command[0]";
	my $receiver = IPC::Run::start([ @command, '--status-interval=1', '-d', $server ], '>&', \my $output);

	$admin->await(q{SELECT count(*) = 1 FROM pg_stat_replication WHERE application_name = $1 AND state = 'streaming' AND write_lsn IS NOT NULL},
		$command[0]);
	return $receiver;
}

sub connect_as_standby {
	my ($from) = @_;
	my $primary = $cluster->primary;
	my $socket  = IO::Socket::UNIX->new(Peer => $primary->host . '/.s.PGSQL.' . $primary->port);
	my $startup = pack 'N(Z*)*', 3 << 16, user => $admin->run('SELECT current_user'), replication => 'true', q{};
	my %body    = (Q => "START_REPLICATION $from\0", d => pack 'a(Q>)4C', 'r', (1) x 4, 0);

	syswrite $socket, pack('N', 4 + length $startup) . $startup;
	syswrite $socket, pack('aN', $_, 4 + length $body{$_}) . $body{$_} for qw(Q d);
	return $socket;
}

sub start_archiver {
	return start_receiver(qw(pg_receivewal --synchronous --no-loop --directory), PostgreSQL::Test::Utils::tempdir());
}

subtest 'asynchronous standbys' => sub {
	like($admin->outcome($ANY), qr/^\d+$/, 'confirm a grant');
	like(health('min_standbys'),         qr/^t.*automatic.*A standby streams/, 'health says which case holds');
	like(health('synchronous_standbys'), qr/^f.*asynchronous/,                 'and objects');
	like(warning_of_update('asynchronous'), qr/WARNING.*now wait for a standby.*asynchronous/s, 'the update warns');

	$cluster->freeze($cluster->standbys);
	like("@{ impatient_call() }{qw(state hint)}", qr/^LF003 .*one is connected.*min_standbys = 0/, 'frozen, they confirm none');

	my $waiting = start_call($cluster->primary, q{SELECT lockfence.acquire('waiting', 'x', '1 hour')});
	$admin->await(q{SELECT count(*) = 1 FROM lockfence.locks WHERE name = 'waiting'});
	ok($waiting->busy, 'a call waits');
	lose_standbys();
	like($waiting->finish, qr/^\d+$/, 'until they have stopped');
	like(health('min_standbys'), qr/No standby streams/, 'and health says so');
	is(warning_of_update('alone'), q{}, 'the update of a single server says nothing');
};

subtest 'a standby that is catching up' => sub {
	# The sender fills the socket and stays behind, since this client reports a position and reads nothing.
	my $from = $admin->run('SELECT pg_current_wal_flush_lsn()');
	$admin->run(q{SELECT pg_logical_emit_message(false, 'filler', repeat('x', 1000000)) FROM generate_series(1, 20)});
	$admin->run($ANY);
	my $socket = connect_as_standby($from);
	$admin->await(q{SELECT count(replay_lsn) = 1 FROM pg_stat_replication WHERE state = 'catchup'});
	like($admin->outcome($ANY), qr/^\d+$/, 'holds up no call');
	like(health('synchronous_standbys'), qr/^f.*catching up/, 'but health objects');
	close $socket;
	$admin->await('SELECT count(*) = 0 FROM pg_stat_replication');
};

subtest 'receivers that cannot be promoted' => sub {
	my $subscriber = new_node('subscriber', extension => 0);
	my $directory  = PostgreSQL::Test::Utils::tempdir();

	$admin->run('CREATE PUBLICATION nothing');
	sql($subscriber, sprintf q{CREATE SUBSCRIPTION nothing CONNECTION '%s dbname=postgres' PUBLICATION nothing}, $cluster->primary->connstr);
	$admin->await(q{SELECT count(replay_lsn) = 1 FROM pg_stat_replication WHERE state = 'streaming'});
	my @receivers = (start_archiver(), start_receiver(qw(pg_basebackup --max-rate=32k --checkpoint=fast --pgdata), $directory));

	my @senders = split /\n/, $admin->run(q{SELECT pid FROM pg_stat_replication WHERE state = 'streaming'});
	is(scalar @senders, 3, 'a subscriber, pg_receivewal and pg_basebackup stream');
	$admin->await(q{SELECT bool_and(wait_event_type IN ('Activity', 'Client')) FROM pg_stat_activity WHERE pid = ANY ($1)},
		'{' . join(q{,}, @senders) . '}');
	stop_process($_) for @senders;
	like($admin->outcome($ANY), qr/^\d+$/, 'no call waits for them');
	kill 'CONT', @senders;

	set_names('*');
	$admin->await(q{SELECT bool_and(sync_priority > 0) FROM pg_stat_replication WHERE state = 'streaming'});
	like($admin->outcome($ANY), qr/^\d+$/, 'they confirm where synchronous_standby_names asks');
	like(health('min_standbys'), qr/none has been synchronous/, 'but are not remembered');
	set_names(q{});
	sql($subscriber, 'DROP SUBSCRIPTION nothing');
	$subscriber->stop;
	$_->signal('TERM') for @receivers;
	$admin->run('SELECT pg_terminate_backend(pid) FROM pg_stat_replication');
	$_->kill_kill(grace => 1) for @receivers;
};

subtest 'synchronous standbys are lost, and the names emptied' => sub {
	$cluster->start($cluster->standbys);
	set_names('ANY 1 (a, b, c)');
	$admin->await(q{SELECT bool_and(sync_state = 'quorum') FROM pg_stat_replication});
	$admin->run($ANY);
	like(warning_of_update('unused'), qr/WARNING.*now wait for a standby.*emptied/s, 'the update warns');

	lose_standbys();
	set_names(q{});
	$cluster->primary->restart;
	$admin = session($cluster->primary);
	like("@{ impatient_call() }{qw(state hint)}",
		qr/^LF003 .*Bring a standby back.*ALTER DATABASE postgres SET lockfence.min_standbys = 0/, 'a call fails, and gives both ways out');
	like(attempt($cluster->primary, q{SELECT lockfence.acquire('short', 'x', '100 ms')})->{hint}, qr/Bring a standby back/, 'also with a short lease');
	is(attempt($cluster->primary, $ANY, options => $IMPATIENT, db => 'unused')->{state}, 'LF003', 'so does the first call of a database');
	like(health('standbys_connected'), qr/^f.*Bring a standby back/, 'health says the same');

	my $archiver = start_archiver();
	set_names('*');
	$admin->await(q{SELECT bool_and(sync_state = 'sync') FROM pg_stat_replication});
	is(impatient_call()->{state}, 'LF003', 'pg_receivewal does not stand in for a standby');
	set_names(q{});
	$archiver->kill_kill;

	$cluster->start($cluster->standbys);
	like($admin->outcome($ANY), qr/^\d+$/, 'a standby that is back confirms, though asynchronous');
};

subtest 'the memory' => sub {
	my @standbys = $cluster->standbys;

	$cluster->catch_up;
	$cluster->stop($cluster->primary, $standbys[1]);
	$admin = session($cluster->promote_node($standbys[0]));
	is(impatient_call()->{state}, 'LF003', 'outlasts a failover');

	my ($dump) = run_command([ qw(pg_dump --no-publications), $cluster->primary->connstr('postgres') ]);
	$admin->run('CREATE DATABASE restored');
	sql($cluster->primary, $dump, db => 'restored');
	is(attempt($cluster->primary, $ANY, db => 'restored')->{state}, '00000', 'is not in a dump');

	$admin->run('ALTER DATABASE postgres SET lockfence.min_standbys = 0');
	$admin->await('SELECT count(*) = 0 FROM lockfence.standby_memory');
	like($admin->outcome($ANY), qr/^\d+$/, 'a value of 0 lets calls through');
	$admin->run('ALTER DATABASE postgres RESET lockfence.min_standbys');
	$cluster->primary->restart;
	like(session($cluster->primary)->outcome($ANY), qr/^\d+$/, 'and clears it');
};

done_testing();
