# Bulk work is done in slices, with other calls between them.

use strict;
use warnings FATAL => 'all';

use Lockfence::Server;
use Test::More;

my $LOCKS  = 30_000;
my $server = Lockfence::Server->new('lockfence.history_rows = 5000');
my $token  = $server->hold('bystander');

$server->run(q{CREATE FUNCTION names(part int) RETURNS text[] RETURN ARRAY(SELECT part || '-' || generate_series(1, 10000))});

sub take_many {
	my ($session, $more) = @_;
	return $session->run(
		"SELECT lockfence.acquire_all(names(part), 'bulk', $more) FROM generate_series(1, $LOCKS / 10000) AS part");
}

# The keeper wakes up to the work, and to a renewal that came after it. A row's xmin tells the
# order of the commits.
sub bystander_goes_first {
	my ($post_work) = @_;
	my $keeper      = $server->keeper;
	my $bystander   = $server->session;

	$server->freeze($keeper);
	$post_work->();
	$bystander->start(q{SELECT lockfence.renew('bystander', $1)}, $token);
	$server->await_sleep($bystander, 'Extension');
	$server->thaw($keeper);
	is($bystander->finish, 't', 'the bystander renews');
	$server->await(q{SELECT count(*) = 0 FROM lockfence.locks WHERE holder = 'bulk'});

	my $commits = q{
		SELECT count(DISTINCT xmin::text) FROM lockfence.ended_grants
		WHERE age(xmin) < (SELECT age(xmin) FROM lockfence.leases WHERE name = 'bystander')};
	cmp_ok($server->run($commits), '>=', 4, 'before the last slices');
	is($server->run('SELECT count(*) FROM lockfence.history'), 5000, 'the history keeps its bound');
	return;
}

sub shared_memory {
	my $directory = $server->node->data_dir . '/pg_dynshmem';
	my $bytes     = 0;

	$bytes += -s for glob "$directory/*";
	return $bytes;
}

$server->run('ALTER SYSTEM SET dynamic_shared_memory_type = mmap');
$server->restart;
my @sizes;
for my $round (1, 2) {
	subtest "a session with many ephemeral locks ends, round $round" => sub {
		my $session = $server->session;

		take_many($session, q{'1 hour', ephemeral => true});
		bystander_goes_first(sub { $session->quit; $server->await_exit($session->pid) });
		is($server->run('SELECT DISTINCT reason FROM lockfence.history'), 'disconnected', 'and says why');
		push @sizes, shared_memory();
	};
}
cmp_ok($sizes[0], '>',  0,         'that took shared memory');
cmp_ok($sizes[1], '<=', $sizes[0], 'which is used again');

subtest 'a transaction with many deferred releases commits' => sub {
	my $session = $server->session;

	$server->run(q{SELECT lockfence.set_policy('', full_history => true)});
	take_many($session, q{'1 hour'});
	$session->run('BEGIN; SELECT txid_current()');
	$session->run(<<~'SQL');
		SELECT count(*) FROM (SELECT array_agg(name) AS names, token FROM lockfence.grants
		                      WHERE holder = 'bulk' GROUP BY token) AS sets,
		     lockfence.release_all(names, ARRAY[token])
		SQL
	bystander_goes_first(sub { $session->run('COMMIT') });
};

subtest 'many leases end together' => sub {
	take_many($server->session, q{'8 seconds'});
	$server->await(q{SELECT count(*) = 0 FROM lockfence.leases WHERE holder = 'bulk'});
	is($server->run('SELECT count(*), min(reason), max(reason) FROM lockfence.history'),
		'5000|expired|expired', 'the history has the latest');
	cmp_ok($server->run('SELECT count(DISTINCT xmin::text) FROM lockfence.ended_grants'),
		'>=', 4, 'which were written in slices');
};

done_testing();
