# The queries and tables of docs/monitoring.md are true of a running server.

use strict;
use warnings;

use Lockfence::Calls qw(acquire new_timeline start_call);
use Lockfence::Session;
use Lockfence::Test         qw(doc_block doc_blocks new_node sql sqlstate wait_until);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $PAGE = 'docs/monitoring.md';

# The names in the first column of the table with that heading.
sub first_column {
	my ($heading) = @_;
	my ($table)   = slurp_file($PAGE) =~ /^\| \Q$heading\E \|\N*\n((?:\|\N*\n)+)/m;
	return $table =~ /^\| `([^`]+)`/gm;
}

my $node = new_node('server');
new_timeline($node);
sql($node, 'CREATE ROLE monitor LOGIN; GRANT USAGE ON SCHEMA lockfence TO monitor');
my $admin   = Lockfence::Session->new($node);
my $monitor = Lockfence::Session->new($node, user => 'monitor');

my $token  = acquire($admin, 'job');
my $waiter = start_call($node, q{CALL lockfence.wait_for('job', 'next')});
my $watch  = start_call($node, "SELECT lockfence.watch('job', $token, '1 hour')");
$admin->await(q{SELECT count(*) = 3 FROM pg_stat_activity WHERE wait_event_type = 'Extension'});
$admin->await('SELECT count(*) = 1 FROM lockfence.waiters');
my $pid = $waiter->pid;

my ($health, $waiters, $activity) = map { doc_blocks($PAGE, 'sql', $_) } 'Health',
	'Locks and waiters', 'Processes and wait events';
like($monitor->outcome($health),  qr/^fsync\|/,                     'the failing items');
like($monitor->outcome($waiters), qr/^job\|1\|next\|$pid\|holder$/, 'who waits for whom');

my ($expect, $jobs) = split /\n/, doc_block($PAGE, 'sql', qr/expect_run/);
$monitor->run($expect);
is($monitor->outcome($jobs), 'nightly-billing|NULL|NULL|0|f', 'a job that is expected');

my $named = $admin->run(q{SELECT current_setting('server_version_num')::int >= 170000}) eq 't';
my %event = (
	'lockfence keeper'                       => 'LockfenceKeeperMain',
	"$pid|postgres|client backend"           => 'LockfenceQueue',
	$watch->pid . '|postgres|client backend' => 'LockfenceWatch',
);
for my $process (sort keys %event) {
	my $name = $named ? $event{$process} : 'Extension';
	ok(wait_until("$process waits", sub { $admin->run($activity) =~ /\Q$process|$name\E$/m }),
		"$event{$process} is waited for");
	ok((grep { $_ eq $event{$process} } first_column('`wait_event`')), '... and listed');
}

is(
	join("\n", first_column('Item')),
	$monitor->outcome('SELECT item FROM lockfence.health'),
	'every health item is listed'
);
is(
	join("\n", first_column('Column')),
	$monitor->outcome('SELECT json_object_keys(to_json(stats)) FROM lockfence.stats'),
	'every counter is listed'
);

ok($node->log_contains(qr/LOG: +lockfence advanced its tokens by 10000000000$/m), 'a promotion is logged');

$admin->run('SELECT pg_cancel_backend($1)', $pid);
is($waiter->finish, 'ERROR 57014', 'a waiter can be cancelled');
$admin->run(q{SELECT lockfence.force_release('job')});
is($watch->finish, '(,)', 'and a lock taken away');

subtest 'shrinking the lock table' => sub {
	my ($shrink) = doc_blocks('docs/deployment.md', 'sql', q{The lock table's size});

	$monitor->run('BEGIN; TABLE lockfence.locks');
	ok(acquire($admin, 'beside a reader'), 'a reader alone holds up nothing');
	like(sqlstate($node, $shrink), qr/^(?:40P01|55P03)$/, 'it fails behind a reader');
	$monitor->run('COMMIT');
	is(sqlstate($node, $shrink), '00000', 'and works without one');
	is($admin->outcome(q{SELECT lockfence.acquire('beside a reader', 'b')}), 'ERROR 55P03', 'with the locks kept');
};

done_testing();
