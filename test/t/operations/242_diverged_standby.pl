# An old primary that comes back as a standby without pg_rewind streams for a
# moment at each of its tries. Neither side's health takes it for a standby.

use strict;
use warnings;

use Lockfence::Cluster;
use Lockfence::Test qw(session sql wait_for_sql);
use Test::More;

my $cluster = Lockfence::Cluster->new(conf => 'wal_retrieve_retry_interval = 10ms');
my $old     = $cluster->primary;
my ($new, $other) = $cluster->standbys;

# The fork must lie within one segment.
sql($old, 'SELECT pg_switch_wal(); CREATE TABLE before_fork ()');
$cluster->catch_up;
$cluster->stop($other);
$cluster->promote_node($new);
sql($old, 'SET synchronous_commit = local; CREATE TABLE lost AS SELECT generate_series(1, 1000)');
$cluster->stop($old);
$old->append_conf('postgresql.conf', q{primary_conninfo = '} . $new->connstr . q{ application_name=a'});
$old->set_standby_mode;
$old->start;

# Reads the facts between two sightings of that moment, 20 times.
sub seen_while {
	my ($node, $moment, $facts) = @_;
	my $session = session($node);

	$session->run(<<~"SQL");
		DO \$\$
		DECLARE
		    seen integer := 0;
		    counted integer := 0;
		    sightings integer := 0;
		BEGIN
		    WHILE sightings < 20 LOOP
		        PERFORM pg_sleep(0.001) WHERE NOT ($moment);
		        CONTINUE WHEN FOUND;
		        SELECT $facts INTO seen FROM lockfence.health_facts();
		        counted := greatest(counted, seen);
		        sightings := sightings + ($moment)::integer;
		    END LOOP;
		    PERFORM set_config('test.counted', counted::text, false);
		END
		\$\$
		SQL
	return $session->run('SHOW test.counted');
}

is(
	seen_while(
		$new, q{EXISTS (SELECT FROM pg_stat_get_wal_senders() WHERE state = 'streaming' AND flush_lsn > sent_lsn)},
		'standbys + synchronous'
	),
	0,
	'the primary does not count it'
);
is(
	seen_while(
		$old, q{EXISTS (SELECT FROM pg_stat_get_wal_receiver() WHERE status = 'streaming' AND latest_end_lsn IS NOT NULL)},
		'receiving::integer'
	),
	0,
	'nor does it claim to follow the primary'
);

my $connected = q{SELECT ok FROM lockfence.health WHERE item = 'standbys_connected'};
is(sql($_, $connected), 'f', 'so health is not ok on ' . $_->name) for $new, $old;
$cluster->rejoin($old);
ok(wait_for_sql($_, $connected), 'until it is made anew') for $new, $old;

done_testing();
