# Places, unclaimed grants and refusals end by themselves.

use strict;
use warnings FATAL => 'all';

use Lockfence::Processes qw(stop_process);
use Lockfence::Requests qw(request ask_for start_asking withdraw);
use Lockfence::Server;
use Lockfence::Test qw(wait_until);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $server = Lockfence::Server->new;
my $client = $server->session;
my $TOKEN  = qr/\A\d+\z/;
my $CLOCK  = 'SELECT extract(epoch FROM lockfence.lease_clock())';

my ($postmaster) = slurp_file($server->node->data_dir . '/postmaster.pid') =~ /(\d+)/;
END { kill 'CONT', $postmaster if $postmaster; }

my $withdrawn_at = $server->run($CLOCK);
withdraw($client, request('late', 'free'));

my $other = $server->new_database('other');
$other->run(q{SELECT lockfence.acquire('a', 'holder', '1 hour')});
ask_for($other, request('dead', 'a'));
$server->terminate($server->keeper('other'));

subtest 'fifty waiters die' => sub {
	my $token  = $server->hold('job');
	my $living = request('living', 'job');

	$server->run(q{SELECT lockfence.set_policy('job', delay => '1 hour')});
	my $before = $server->run($CLOCK);
	ask_for($client, map { request("dead $_", 'job', grace => 3600) } 1 .. 50);
	my $after = $server->run($CLOCK);
	is(ask_for($client, $living), 'place 51', 'a living one is behind them');
	$server->release('job', $token);

	wait_until('it has the lock', sub { start_asking($client, '5s', $living)->finish =~ $TOKEN });
	my ($ends, $reasons, $last_end) = split /[|]/, $server->run(q{
		SELECT count(*), string_agg(DISTINCT reason, ' '), extract(epoch FROM max(ended_at))
		FROM lockfence.history WHERE name = 'job'});
	is($reasons, 'withdrawn', 'their grants end as withdrawn');
	cmp_ok($last_end, '>=', $before + 10, 'no sooner than 10 s after their last call');
	cmp_ok($last_end, '<',  $after + 20,  'and together, with no wait for each in turn');
};

subtest 'a place lapses' => sub {
	$other->await('SELECT count(*) = 0 FROM lockfence.waiters');
	is($server->keeper('other'), q{}, 'from the view, even with no keeper');

	# No keeper starts meanwhile, so the call waits through a stall.
	stop_process($postmaster);
	$server->await_sleep(start_asking($other, '0', request('new', 'a'), request('dead', 'a')), 'Extension');
	$server->await('SELECT extract(epoch FROM lockfence.lease_clock()) > $1::numeric + 1', $server->run($CLOCK));
	$server->thaw($postmaster);
	is($other->finish, 'place 1, place 2', 'and its request queues anew, even if the next keeper is slow to come');
};

subtest 'no keeper serves for longer than a place lasts' => sub {
	my %waiter = map { $_ => $server->new_database($_) } qw(stuck impatient late);

	for my $session (values %waiter) {
		$session->run(q{SELECT lockfence.acquire('a', 'holder', '1 hour')});
		ask_for($session, request('first', 'a'), request('second', 'a'));
	}
	my $stuck = $server->keeper('stuck');
	$server->freeze($stuck);
	$server->terminate($server->keeper($_)) for qw(impatient late);
	my $until = $server->run($CLOCK) + 10;
	stop_process($postmaster);

	# This backend is stopped too, so that the next keeper finds its call, and finds it too late.
	$waiter{late}->run(q{SET lockfence.timeout = '3s'});
	$server->await_sleep(start_asking($waiter{late}, '0', request('second', 'a')), 'Extension');
	$server->freeze($waiter{late}->pid);

	$waiter{impatient}->run(q{SET lockfence.timeout = '500ms'});
	wait_until('that time is over',
		sub { ask_for($waiter{impatient}, request('second', 'a')); $server->run($CLOCK) > $until });

	$server->thaw($_) for $stuck, $postmaster;
	$server->session(dbname => $_)->run('SELECT lockfence.ping()') for keys %waiter;
	$server->thaw($waiter{late}->pid);
	is($waiter{late}->finish, 'ERROR LF004', 'a call fails');

	$_->run('RESET lockfence.timeout') for values %waiter;
	is(ask_for($waiter{stuck},     request('second', 'a')), 'place 2', 'the places stay if the keeper was stuck');
	is(ask_for($waiter{impatient}, request('second', 'a')), 'place 2', 'or was gone while calls gave up');
	is(ask_for($waiter{late},      request('second', 'a')), 'place 2', 'or while one went on waiting');
};

subtest 'a withdrawn request is forgotten' => sub {
	wait_until('it is granted', sub { ask_for($client, request('late', 'free')) =~ $TOKEN });
	cmp_ok($server->run($CLOCK), '>=', $withdrawn_at + 30, 'after 30 s');
};

done_testing();
