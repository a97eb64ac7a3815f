# lockfence run --grace through outages that are longer than its lease, with a rival at the door.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Cluster;
use Lockfence::Test qw(:all);
use Test::More;
use Time::HiRes qw(time);

my $TTL     = 4;
my $cluster = Lockfence::Cluster->new;
local $ENV{PGHOST}     = join q{,}, map { $_->host } $cluster->nodes;
local $ENV{PGPORT}     = join q{,}, map { $_->port } $cluster->nodes;
local $ENV{PGDATABASE} = 'postgres';

# $begin starts the outage, and $end ends it.
sub outlives {
	my ($name, $begin, $end) = @_;
	my $job    = start_job($name, '--ttl', $TTL, qw(--grace 5m --progress-timeout 1h));
	my $bare   = start_job("$name without grace", '--ttl', $TTL);
	my $once   = start_job("$name once", '--ttl', $TTL, qw(--grace 5m --once key));
	my $waiter = queue_job($name);
	my $poller = Lockfence::Client::shell("until lockfence run -n $name -- printenv LOCKFENCE_TOKEN; do sleep 0.1; done");
	await_waiters($cluster->primary, $name, 1);

	$begin->();
	$once->finish_command;

	# No renewal that was confirmed by now can last longer.
	my $lease_end = time + $TTL;
	ok($job->await_suspension, 'the command is suspended');
	is($bare->code, 76, 'one without grace is stopped');
	wait_until('the lease is well over', sub { time > $lease_end + 1 });
	my $outage_end = time;
	$end->();

	wait_until('the command runs again', sub { $job->last_beat > $outage_end || !$job->is_running });
	is($job->beats_between($lease_end, $outage_end), 0, 'it executed nothing while in doubt');
	is(sql($cluster->primary, "SELECT lockfence.is_held('$name', $job->{token})"), 't', 'it keeps its token');
	ok(!$waiter->has_started && !$poller->out, 'no rival got in');
	is($job->finish_command->code . $job->signals, 0, 'it ends well, and saw no signal');
	like($job->err, qr/\A\N*is suspended\N*\n\N*is resumed\n/, 'both steps are logged');
	is($once->code . sql($cluster->primary, "SELECT token FROM lockfence.runs WHERE name = '$name once'"),
		"0$once->{token}", 'a run that ended in the outage is recorded after it');

	is($waiter->await_start->finish_command->code, 0, 'then the waiter gets its turn');
	$poller->code;
	cmp_ok($poller->out, '>', $job->{token}, 'and so does the poller');
	return;
}

subtest 'a restart' => \&outlives, 'restart',
  sub { $cluster->primary->stop('fast') }, sub { $cluster->start($cluster->primary) };

subtest 'a crash' => \&outlives, 'crash',
  sub { $cluster->stop($cluster->primary) }, sub { $cluster->start($cluster->primary) };

subtest 'a lost quorum' => \&outlives, 'quorum', sub { $cluster->freeze($cluster->standbys) }, sub { $cluster->thaw };

subtest 'a promotion' => \&outlives, 'promotion', sub { $cluster->stop($cluster->primary) }, sub { $cluster->promote };

done_testing();
