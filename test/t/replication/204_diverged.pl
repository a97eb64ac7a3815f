# An old primary that comes back as a standby without pg_rewind reports WAL of
# its own as flushed at each of its tries. That confirms nothing.

use strict;
use warnings;

use Lockfence::Calls qw(acquire all_fail_with start_call $IMPATIENT);
use Lockfence::Cluster;
use Lockfence::Test qw(session sql);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $cluster = Lockfence::Cluster->new(
	conf => "wal_retrieve_retry_interval = 10ms\nlockfence.timeout = '180s'");
my $old = $cluster->primary;
my ($new, $other) = $cluster->standbys;
my $before = session($old);
my $token  = acquire($before, 'held');

$before->run(q{SELECT lockfence.complete('held', 'run', $1)}, $token);

$new->backup('for_spare');

# The fork must lie within one segment, and the old primary be well ahead.
sql($old, 'SELECT pg_switch_wal(); CREATE TABLE before_fork ()');
$cluster->catch_up;
$cluster->stop($other);
$cluster->promote_node($new);
sql($old, 'SET synchronous_commit = local; CREATE TABLE lost AS SELECT generate_series(1, 30000)');
$cluster->stop($old);
$old->append_conf('postgresql.conf',
	q{primary_conninfo = '} . $new->connstr . q{ application_name=a'});
$old->set_standby_mode;
$old->start;

my $admin = session($new);
$admin->run(q{SELECT lockfence.try_acquire('held', 'starts the keeper')});

all_fail_with(
	'LF003',
	map { $_ => start_call($new, "SELECT * FROM lockfence.$_", options => $IMPATIENT) } (
		(map { "acquire('lock $_', 'x', '1 hour')" } 1 .. 10),
		q{acquire_all('{a,b}', 'x', '1 hour')},
		q{acquire_shared('shared', 'x', '1 hour')},
		q{acquire_once('held', 'run', 'x')},
		"renew('held', $token)",
		"is_held('held', $token)",
		"release('held', 0)",
		q{watch('held', NULL, '0')},
		'ping()'
	)
);
cmp_ok(scalar(() = slurp_file($old->logfile) =~ /started (?:streaming WAL|WAL streaming)/g), '>', 1, 'though it kept trying');

subtest 'under FIRST, a standby of lower priority does not stand in' => sub {
	my $take  = q{SELECT lockfence.acquire('first', 'x', '1 hour')};
	my $spare = PostgreSQL::Test::Cluster->new('spare');

	$cluster->stop($old);
	$spare->init_from_backup($new, 'for_spare', has_streaming => 1);
	$spare->start;
	$cluster->demote($other);
	$cluster->start($other);
	$admin->run(sprintf q{ALTER SYSTEM SET synchronous_standby_names = 'FIRST 1 (a, %s, spare)'}, $other->name);
	$new->reload;
	$admin->await(q{SELECT array_agg(sync_state ORDER BY sync_priority) = '{sync,potential}' FROM pg_stat_replication});

	$cluster->freeze($other);
	is(session($new, options => $IMPATIENT)->sqlstate($take), 'LF003', 'for one that hangs');
	$cluster->stop($other);
	is($admin->sqlstate(q{SELECT lockfence.acquire('second', 'x')}), '00000', 'until it is the synchronous one');
	$spare->stop('immediate');
};

$cluster->rejoin($old);
like(acquire($admin, 'after'), qr/^\d+$/, 'made anew, it confirms');

done_testing();
