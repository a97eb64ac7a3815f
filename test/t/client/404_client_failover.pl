# The client on three nodes: a holder, a waiter and a watcher ride out each kind of failover.
use strict;
use warnings;

use Lockfence::Client qw(:all);
use Lockfence::Test   qw(:all);
use Lockfence::Cluster;
use Test::More;

my $cluster = Lockfence::Cluster->new(conf => "lockfence.timeout = '60s'");

# The primary comes last, and nothing asks for it.
my @nodes    = reverse $cluster->nodes;
my @database = (
	'-d', sprintf 'host=%s port=%s dbname=postgres',
	join(q{,}, map { $_->host } @nodes),
	join(q{,}, map { $_->port } @nodes)
);

sub rides_out {
	my ($name, $fail_over) = @_;
	my $job     = start_job($name, @database, qw(--ttl 18s --holder first));
	my $waiter  = queue_job($name, @database, qw(--holder second));
	my $quitter = queue_job($name, @database, qw(--holder third));
	my $watcher = start_lockfence('watch', @database, $name);
	await_waiters($cluster->primary, $name, 2);
	wait_until('the watcher has begun', sub { $watcher->out });
	my $end = lease_end($cluster->primary, $name);

	$fail_over->();
	wait_until('the new primary renews', sub { lease_end($cluster->primary, $name) > $end + 1 });
	ok(await_waiters($cluster->primary, $name, 2), 'the waiters queue anew there');
	is($quitter->signal('TERM')->code . $quitter->err . sql($cluster->primary, 'SELECT holder FROM lockfence.waiters'),
		'143second', 'and one that gives up leaves that queue');
	is($job->finish_command->code . $job->signals . $job->err, 0, 'the command is not disturbed');
	cmp_ok($waiter->await_start->{token}, '>', $job->{token}, 'the waiter follows, with a higher token');

	wait_until('the watcher has followed', sub { $watcher->out =~ /second/ });
	is($watcher->out =~ s/^\S+ (?:free\n)?//gmr, "$job->{token} first\n$waiter->{token} second\n",
		'the watcher sees each holder once');
	$watcher->signal('TERM')->code;
	is($waiter->finish_command->code, 0, 'all ends well');
	return;
}

my $standby = lockfence(qw(run -n -d), $nodes[0]->connstr('postgres'), qw(a -- true));
is($standby->code, 69, 'a standby alone is no database');
like($standby->err, qr/standby/, 'and is called one');

sql($cluster->primary, 'ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf()');
wait_for_sql($cluster->primary, 'SELECT bool_and(ok) FROM lockfence.health');
is(lockfence('status', @database)->code, 0, 'status finds the primary, and is content with it');
sql($cluster->primary, 'ALTER SYSTEM RESET fsync; SELECT pg_reload_conf()');

my $old = $cluster->primary;
subtest 'the primary crashes' => sub {
	rides_out('crash', sub { $cluster->failover });
};

$cluster->rejoin($old);
subtest 'the primary freezes, and is deposed' => sub {
	rides_out('freeze', sub { freeze_node($cluster->primary); $cluster->promote });
	thaw_nodes();
};

done_testing();
