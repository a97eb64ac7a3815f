# A lock call succeeds only once the required standbys have flushed it.

use strict;
use warnings;

use Lockfence::Calls qw(acquire all_fail_with await_locked await_unlocked start_call $IMPATIENT);
use Lockfence::Session;
use Lockfence::Cluster;
use Test::More;
use Time::HiRes qw(time);

my $cluster     = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'\nmax_connections = 100");
my $primary  = $cluster->primary;
my @standbys = $cluster->standbys;

# The quorum of "postgres" comes from lockfence.min_standbys as well; that of
# "names_only" from synchronous_standby_names alone.
my @databases = qw(postgres names_only);
$primary->safe_psql('postgres',   'CREATE DATABASE names_only');
$primary->safe_psql('postgres',   'ALTER DATABASE names_only SET lockfence.min_standbys = 0');
$primary->safe_psql('names_only', 'CREATE EXTENSION lockfence');
$primary->safe_psql('postgres',   'ALTER DATABASE names_only SET synchronous_commit = off');
my %admin = map { $_ => Lockfence::Session->new($primary, dbname => $_) } @databases;
my $admin = $admin{postgres};

# Starts an acquire and waits for its grant, which may be gone before the view is read.
sub start_granted {
	my ($database, $sql, @keywords) = @_;
	my $grants = $admin{$database}->run('SELECT grants FROM lockfence.stats');
	my $call   = start_call($primary, $sql, dbname => $database, @keywords);
	$admin{$database}->await('SELECT grants > $1 FROM lockfence.stats', $grants);
	return $call;
}

subtest 'one standby of two is enough' => sub {
	for my $down (@standbys) {
		$cluster->freeze($down);
		my $token = acquire($admin, 'one down');
		is($admin->outcome("SELECT lockfence.$_('one down', $token)"),
			't', "$_ without " . $down->name)
			for qw(renew is_held release);
		$cluster->thaw;
	}
};

subtest 'without a quorum, every call fails in time' => sub {
	my (%statements, %calls);
	for my $database (@databases) {
		my %token = map { $_ => acquire($admin{$database}, $_) } qw(renew release is_held force);
		$statements{$database} = [
			q{SELECT lockfence.acquire('failed 1', 'x', '1 hour')},
			q{SELECT lockfence.try_acquire('failed 2', 'x', '1 hour')},
			q{CALL lockfence.wait_for('failed 3', 'x', '1 hour')},
			"SELECT lockfence.renew('renew', $token{renew})",
			"SELECT lockfence.release('release', $token{release})",
			"SELECT lockfence.is_held('is_held', $token{is_held})",
			q{SELECT lockfence.force_release('force')},
			'SELECT lockfence.advance_tokens(1000000)',
		];
	}
	$cluster->freeze(@standbys);
	for my $database (@databases) {
		my @keywords = (dbname => $database, options => $IMPATIENT);
		$calls{"$database: $_"} = start_call($primary, $_, @keywords)
			for @{ $statements{$database} };
		for my $level (qw(off local)) {
			$calls{"$database: synchronous_commit = $level"} = start_call(
				$primary, "SELECT lockfence.acquire('failed $level', 'x', '1 hour')",
				dbname  => $database,
				options => "$IMPATIENT -c synchronous_commit=$level"
			);
		}
	}
	my $sent = time;
	all_fail_with('LF003', %calls);
	cmp_ok(time - $sent, '<', 60, "by the caller's lockfence.timeout, not the server's");

	await_unlocked($_, 'failed %') for values %admin;
	$cluster->thaw;
	like($admin->outcome(q{SELECT lockfence.try_acquire('failed 1', 'y')}),
		qr/^\d+$/, 'no grant is left behind');
};

subtest 'a call that is interrupted while it waits gives no token and keeps no lock' => sub {
	my %interruption = (
		cancel    => sub { $admin->run('SELECT pg_cancel_backend($1)',    $_[0]->pid) },
		terminate => sub { $admin->run('SELECT pg_terminate_backend($1)', $_[0]->pid) },
	);
	for my $database (@databases) {
		$cluster->freeze(@standbys);
		for my $way (sort keys %interruption) {
			my $call = start_call(
				$primary,
				"SELECT lockfence.acquire('by $way', 'x', '1 hour')",
				dbname => $database
			);
			await_locked($admin{$database}, "by $way");
			$interruption{$way}->($call);
			like(
				$call->finish,
				$way eq 'cancel' ? qr/^ERROR 57014$/ : qr/^ERROR/,
				"$database: $way"
			);
		}
		my $call = start_call(
			$primary, q{SELECT lockfence.acquire('by timeout', 'x', '1 hour')},
			dbname  => $database,
			options => '-c statement_timeout=300ms'
		);
		is($call->finish, 'ERROR 57014', "$database: statement_timeout");

		await_unlocked($admin{$database}, 'by %');
		$cluster->thaw;
		like($admin{$database}->outcome("SELECT lockfence.try_acquire('by $_', 'y')"),
			qr/^\d+$/, "free after $_")
			for qw(cancel terminate timeout);
	}
};

subtest 'the keeper goes on serving while it waits' => sub {
	acquire($admin, 'taken');
	$cluster->freeze(@standbys);
	my (@calls, @committed);
	for my $name (map { "pipelined $_" } 1 .. 5) {
		push @calls,     start_call($primary, "SELECT lockfence.acquire('$name', 'x', '1 hour')");
		push @committed, await_locked($admin, $name);
	}
	is($admin->outcome(q{SELECT lockfence.acquire('taken', 'x')}),
		'ERROR 55P03', 'a refusal is answered');
	is(scalar(grep { $_->busy } @calls), 5, 'five grants, committed one after another, all wait');

	$cluster->thaw($standbys[0]);
	is_deeply([ map { $_->finish } @calls ], \@committed, 'one standby confirms them all');
	$cluster->thaw;
};

subtest 'a grant whose lease ends before it is confirmed fails' => sub {
	$cluster->freeze(@standbys);
	my $call = start_granted('postgres', q{SELECT lockfence.acquire('short', 'x', '200 ms')});
	await_unlocked($admin, 'short');
	$cluster->thaw;
	is($call->finish, 'ERROR LF003', 'no token for an ended lease');
};

subtest 'a waiter is not handed an unconfirmed lock' => sub {
	acquire($admin, 'queued');
	my $waiter = start_call(
		$primary,
		q{SELECT lockfence.acquire('queued', 'w', '1 hour', '1 hour')},
		options => $IMPATIENT
	);
	$admin->await('SELECT count(*) = 1 FROM lockfence.waiters');
	$cluster->freeze(@standbys);
	my $release = start_call($primary, q{SELECT lockfence.force_release('queued')});
	is($waiter->finish, 'ERROR LF003', 'it fails after lockfence.timeout, not after its wait');
	await_unlocked($admin, 'queued');
	$cluster->thaw;
	is($release->finish, 't', 'the release is confirmed later');
};

subtest 'service resumes by itself when a standby returns' => sub {
	$cluster->stop(@standbys);
	my %calls = map {
		$_ => start_call($primary, q{SELECT lockfence.acquire('back', 'x', '1 hour')}, dbname => $_)
	} @databases;
	my %token = map { $_ => await_locked($admin{$_}, 'back') } @databases;
	ok($calls{$_}->busy, "$_: the call waits") for @databases;
	$cluster->start($standbys[1]);
	is($calls{$_}->finish, $token{$_}, "$_: and then succeeds") for @databases;
};

subtest 'emptying synchronous_standby_names does not confirm a waiting grant' => sub {
	$cluster->freeze($standbys[1]);
	my $sql = q{SELECT lockfence.acquire('emptied', 'x', '1 hour')};
	my %calls =
		map { $_ => start_granted($_, $sql, options => $IMPATIENT) } @databases;
	$primary->append_conf('postgresql.conf', q{synchronous_standby_names = ''});
	$primary->reload;
	all_fail_with('LF003', %calls);

	like($admin{names_only}->outcome(q{SELECT lockfence.acquire('alone', 'x')}),
		qr/^\d+$/, 'with min_standbys at 0, later calls need no standby');
};

done_testing();
