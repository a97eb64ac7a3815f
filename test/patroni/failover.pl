# Patroni's leader is killed twice while workers take turns at two locks.  No token may repeat
# or fall, no two holders may overlap, and no holder may lose its lease.

use strict;
use warnings;

use IPC::Run;
use JSON::PP         qw(decode_json);
use List::Util       qw(max uniq);
use Lockfence::Calls qw(acquire);
use Lockfence::Session;
use Lockfence::Test qw(wait_until);
use Lockfence::Cluster;
use PatroniCluster;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Time::HiRes qw(time);

my $WORKERS         = 6;
my $FAILOVERS       = 2;
my $TURNS_PER_PHASE = 300;

my $cluster = PatroniCluster->new(ttl => 10, loop_wait => 1, retry_timeout => 4);
my $journal = PostgreSQL::Test::Utils::tempdir . '/turns';

sub connect_to_leader {
	return wait_until(
		'a primary answers',
		sub {
			eval {
				Lockfence::Session->new(
					$cluster,
					target_session_attrs => 'primary',
					options              => '-c lockfence.timeout=60s'
				);
			};
		}
	);
}

sub start_worker {
	my ($holder) = @_;
	return IPC::Run::start([ $^X, 'test/patroni/worker.pl', $cluster->conninfo, $holder ], '>>', $journal);
}

sub count_turns {
	return slurp_file($journal) =~ tr/\n//;
}

sub await_more_turns {
	my $goal = count_turns() + $TURNS_PER_PHASE;
	wait_until("the workers have had $goal turns", sub { count_turns() >= $goal });
	return;
}

sub is_healthy {
	my ($session, $description) = @_;
	is($session->outcome('SELECT item, detail FROM lockfence.health WHERE NOT ok'),
		q{}, $description);
	return;
}

# The turns whose token is no higher than one returned before they asked.
sub fallen_tokens {
	my (@turns) = @_;
	my @granted = sort { $a->{granted} <=> $b->{granted} } @turns;
	my ($highest, @fallen) = (0);

	for my $turn (sort { $a->{asked} <=> $b->{asked} } @turns) {
		$highest = max($highest, (shift @granted)->{token})
			while $granted[0]{granted} < $turn->{asked};
		push @fallen, $turn if $turn->{token} <= $highest;
	}
	return @fallen;
}

# The turns at one lock that began before the previous was done, or missed its write.
sub overlaps {
	my (@turns) = @_;
	my @ordered = sort { $a->{token} <=> $b->{token} } @turns;

	return map { [ @ordered[ $_ - 1, $_ ] ] }
		grep   { $ordered[$_]{granted} < $ordered[ $_ - 1 ]{done} || $ordered[$_]{count} != $_ + 1 }
		1 .. $#ordered;
}

my $leader = $cluster->await_whole;
my $admin  = connect_to_leader();
$admin->run($_)
	for Lockfence::Cluster::documented('Settings', 'sql') =~ s/\bapp\b/postgres/gr =~ /([^;]+);/g;
$admin->run($_)
	for 'CREATE TABLE counters (name text PRIMARY KEY, count int, fence_token bigint)',
	q{INSERT INTO counters VALUES ('lock 0', 0), ('lock 1', 0)},
	q{SELECT lockfence.protect('counters', per => 'name', lock => '{key}')};
is_healthy($admin, 'the documented settings are healthy');
is($admin->outcome(q{SELECT source FROM pg_settings WHERE name = 'lockfence.min_standbys'}),
	'default', 'and they leave lockfence.min_standbys alone');

my $lease   = acquire($admin, 'throughout');
my @workers = map { start_worker("worker $_") } 1 .. $WORKERS;

for my $round (1 .. $FAILOVERS) {
	await_more_turns();
	my ($killed, $killed_at) = ($leader, time);
	$cluster->kill9($killed);

	$admin = connect_to_leader();
	is($admin->outcome(q{SELECT lockfence.renew('throughout', $1)}, $lease),
		't', "failover $round: the holder renews on the new leader");
	note sprintf '%.1f seconds after kill -9', time - $killed_at;
	is($admin->outcome(q{SELECT lockfence.try_acquire('throughout', 'rival')}),
		'NULL', '... and a rival is refused');

	$cluster->start($killed);
	$leader = $cluster->await_whole;
	isnt($leader, $killed, '... and the old leader is back as a standby');
}
await_more_turns();
$_->signal('TERM') for @workers;
ok($_->finish, 'a worker met no error but a lost primary or quorum') for @workers;

my @turns = map { decode_json($_) } split /\n/, slurp_file($journal);
note scalar(@turns) . ' turns';
is(
	scalar(uniq map { int($_->{token} / 10**10) } @turns),
	$FAILOVERS + 1,
	'every leader granted locks'
);
is(scalar(uniq map { $_->{token} } @turns), scalar @turns, 'no token was given twice');
is_deeply([ fallen_tokens(@turns) ],          [], 'tokens only rose');
is_deeply([ grep { !$_->{renewed} } @turns ], [], 'no holder lost its lease');

for my $name ('lock 0', 'lock 1') {
	is_deeply([ overlaps(grep { $_->{name} eq $name } @turns) ],
		[], "$name had one holder at a time");
}
is($admin->outcome('SELECT sum(count) FROM counters'),  scalar @turns, 'no update was lost');
is($admin->outcome('SELECT name FROM lockfence.locks'), 'throughout',  'no grant was left behind');
is_healthy($admin, 'the cluster ends healthy');

$cluster->stop;
done_testing();
