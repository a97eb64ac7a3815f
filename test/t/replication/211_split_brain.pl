# A deposed primary that still runs, and a promoted standby that lagged.

use strict;
use warnings;

use List::Util       qw(max);
use Lockfence::Calls qw(acquire all_fail_with start_call terminate_keeper $IMPATIENT);
use Lockfence::Session;
use Lockfence::Cluster;
use Test::More;

my $cluster  = Lockfence::Cluster->new(conf => "lockfence.timeout = '180s'");
my $admin = Lockfence::Session->new($cluster->primary);

$admin->run($_)
	for 'CREATE TABLE report (body text, fence_token bigint)',
	q{SELECT lockfence.protect('report')};

subtest 'a deposed primary' => sub {
	my $deposed = $cluster->primary;
	my $stale   = $admin;
	my $token   = acquire($stale, 'leader');
	$stale->run(q{SELECT lockfence.is_held('leader', $1)}, $token);

	# As behind a network partition, it goes on believing that its standbys stream.
	$cluster->catch_up;
	$stale->await(
		q{SELECT bool_and(wait_event = 'WalSenderMain') FROM pg_stat_activity WHERE backend_type = 'walsender'}
	);
	my @senders = split /\n/, $stale->run('SELECT pid FROM pg_stat_replication');
	is(kill('STOP', @senders), 2, 'is cut off');

	$admin = Lockfence::Session->new($cluster->promote);
	$admin->run(q{SELECT lockfence.force_release('leader')});
	acquire($admin, 'leader');

	# Alone, so that no other call's commit is what it waits for.
	my $is_held = "SELECT lockfence.is_held('leader', $token)";
	is(start_call($deposed, $is_held, options => $IMPATIENT)->finish,
		'ERROR LF003', 'does not say that a lock is held');

	kill 'CONT', @senders;
	$deposed->append_conf('postgresql.conf', q{synchronous_standby_names = ''});
	$deposed->restart;
	$stale = Lockfence::Session->new($deposed);
	is($stale->outcome(q{SELECT lockfence.try_acquire('leader', 'x')}),
		'NULL', 'is restarted without synchronous standbys');
	all_fail_with(
		'LF003',
		map { $_ => start_call($deposed, $_, options => $IMPATIENT) } $is_held,
		"SELECT lockfence.renew('leader', $token)",
		q{SELECT lockfence.acquire('other', 'x')}
	);
	$cluster->rejoin($deposed);
};

subtest 'a lagging standby is promoted' => sub {
	my ($current, $lagging) = $cluster->standbys;
	my $old = $cluster->primary;
	$cluster->catch_up;
	$cluster->cut_off($lagging);

	# Far beyond any values that the standby has seen reserved.
	$admin->run('SELECT lockfence.advance_tokens(lockfence.advance_tokens(0) + 100000000)');
	my $forgotten = acquire($admin, 'job');
	$cluster->stop($old, $current);
	$cluster->promote_node($lagging);
	$cluster->rejoin($old, $current);

	$admin = Lockfence::Session->new($lagging);
	my $successor = acquire($admin, 'job');
	cmp_ok($successor, '>', $forgotten, 'it has forgotten the grant, but its token is higher');
	$admin->run(q{INSERT INTO report VALUES ('successor', $1)}, $successor);
	is($admin->outcome(q{INSERT INTO report VALUES ('forgotten', $1)}, $forgotten),
		'ERROR LF001', 'so the fence refuses the first holder');
};

subtest 'durable => false' => sub {
	my $stale  = $admin;
	my $sloppy = q{SELECT lockfence.acquire($1, 'x', '1 hour', durable => false)};
	$stale->run($sloppy, 'first');
	$cluster->cut_off($cluster->standbys);

	my $token = $stale->outcome($sloppy, 'sloppy');
	like($token, qr/^\d+$/, 'a grant needs no standby');
	is($stale->outcome("SELECT lockfence.$_('sloppy', $token)"), 't', "nor does its $_")
		for qw(renew release);

	# A new keeper reserves new tokens, which the standbys never hear of.
	terminate_keeper($stale);
	my @tokens = map { $stale->run($sloppy, "unreplicated $_") } 1 .. 100;

	$admin = Lockfence::Session->new($cluster->promote);
	push @tokens, $stale->run($sloppy, 'on the deposed primary');
	is($admin->outcome(q{SELECT count(*) FROM lockfence.locks WHERE name LIKE 'unreplicated %'}),
		'0', 'a failover forgets such grants');
	cmp_ok($admin->run($sloppy, 'unreplicated 1'), '>', max(@tokens), 'but tokens rise above them');
};

done_testing();
