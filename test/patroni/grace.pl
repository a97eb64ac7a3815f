# Under Patroni's default timers, a job with a lease of 10 seconds and grace keeps its lock and its
# token through the loss of the leader, and through a frozen synchronous standby.

use strict;
use warnings;

use IPC::Run;
use Lockfence::Cluster;
use Lockfence::Session;
use Lockfence::Wait qw(wait_until);
use PatroniCluster;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(time);

my $TTL = 10;

# Patroni renews a key of 30 seconds every 10, so none runs out sooner after a fault.
my $SHORTEST_OUTAGE = 19;

my $cluster = PatroniCluster->new;
my $beats   = PostgreSQL::Test::Utils::tempdir . '/beats';
my $stolen  = PostgreSQL::Test::Utils::tempdir . '/stolen';

sub on_leader {
	my ($sql) = @_;
	return Lockfence::Session->new($cluster, target_session_attrs => 'primary', connect_timeout => 2)->run($sql);
}

sub beats {
	return -e $beats ? slurp_file($beats) =~ /^([\d.]+)\n/mg : ();
}

$cluster->await_whole;
on_leader(Lockfence::Cluster::documented('Settings', 'sql') =~ s/\bapp\b/postgres/gr);

my @run = (qw(lockfence run -d), $cluster->conninfo);
my $job = IPC::Run::start(
	[
		@run, '--ttl', "${TTL}s", qw(--grace 5m job -- sh -c),
		'until [ -e "$0.finish" ]; do date +%s.%N >>"$0"; sleep 0.2; done', $beats
	],
	\undef
);
wait_until('the job runs', sub { scalar beats() });
my $token = on_leader('SELECT token FROM lockfence.locks');
my $rival = IPC::Run::start(
	[ 'sh', '-c', 'while :; do "$@" 2>/dev/null; sleep 0.2; done', 'sh', @run, qw(-n job -- touch), $stolen ],
	\undef);

# Each returns a function that repairs the node.
my %faults = (
	leader => sub {
		my ($name) = @_;
		$cluster->kill9($name);
		return sub { $cluster->start($name) };
	},
	sync_standby => sub { $cluster->freeze(@_) },
);

for my $role (sort keys %faults) {
	my $repair   = $faults{$role}->($cluster->await_whole($role));
	my $fault_at = time;

	my $resumed_at = wait_until(
		'the job goes on',
		sub {
			(grep { $_ > $fault_at + $TTL } beats())[0];
		},
		240
	);
	note sprintf '%s: the job went on after %.1f seconds', $role, $resumed_at - $fault_at;
	cmp_ok($resumed_at - $fault_at, '>', $SHORTEST_OUTAGE, "$role: nothing ran between the lease and the renewal");
	$repair->();
	$cluster->await_whole;
	is(on_leader('SELECT token FROM lockfence.locks'), $token, '... and the job has its token');
}

$rival->kill_kill;
ok(!-e $stolen, 'the rival never got in');
PostgreSQL::Test::Utils::append_to_file("$beats.finish", q{});
ok($job->finish, 'the job ends well');

$cluster->stop;
done_testing();
