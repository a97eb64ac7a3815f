# How each side takes, renews and releases locks, as options for the load driver.
package Bench::Calls;

use strict;
use warnings;

use Exporter qw(import);

our @EXPORT_OK = qw(cycling renewing $TTL);

our $TTL = q{'10 minutes'};

# Redis has no token of its own, so the key's value comes from a counter.
my %REDIS = (
	acquire => <<~'LUA',
		for _, key in ipairs(KEYS) do if redis.call('EXISTS', key) == 1 then return 0 end end
		local token = redis.call('INCR', 'token')
		local value = string.format('%d', token)
		for _, key in ipairs(KEYS) do redis.call('SET', key, value, 'PX', '600000') end
		return token
		LUA
	renew   => redis_if_held(q{redis.call('PEXPIRE', key, '600000')}),
	release => redis_if_held(q{redis.call('DEL', key)}),
);

my %ETCD = (acquire => 'create', renew => 'keep-alive', release => 'delete');

my %LOCKFENCE = (
	acquire => "SELECT lockfence.acquire(\$1, \$2, $TTL)",
	renew   => 'SELECT lockfence.renew($1, $2)',
	release => 'SELECT lockfence.release($1, $2)',
);

my %ONCE = (%LOCKFENCE, acquire => "SELECT (lockfence.acquire_once(\$1, 'today', \$2, $TTL)).token");

my %SQL = (
	acquire => "SELECT lease_acquire(\$1, \$2, $TTL)",
	renew   => "SELECT lease_renew(\$1, \$2, $TTL)",
	release => 'SELECT lease_release($1, $2)',
);

my $RENEWED   = "greatest(expires_at, now() + $TTL)";
my %SQL_BATCH = (
	acquire => "SELECT lease_acquire_all(\$1, \$2, $TTL)",
	renew   => sql_if_held($RENEWED,       'ANY ($1::text[])'),
	release => sql_if_held(q{'-infinity'}, 'ANY ($1::text[])'),
);

my $ENQUEUE = 'SELECT id, state, token, retry_in FROM lockfence.enqueue';
my $RELEASE_ALL =
  'SELECT count(*) = cardinality($1::text[]) FROM lockfence.release_all($1, $2) WHERE released';

my %CALLS = (
	lockfence => \%LOCKFENCE,
	lockfence_waiting =>
	  { %LOCKFENCE, acquire => "SELECT lockfence.acquire(\$1, \$2, $TTL, wait => $TTL)" },
	lockfence_nondurable =>
	  { %LOCKFENCE, acquire => "SELECT lockfence.acquire(\$1, \$2, $TTL, durable => false)" },
	lockfence_shared =>
	  { %LOCKFENCE, acquire => "SELECT lockfence.acquire_shared(\$1, \$2, $TTL)" },
	lockfence_once  => \%ONCE,
	lockfence_run   => { %ONCE, work => q{SELECT lockfence.complete($1, 'today', $2)} },
	lockfence_batch => {
		acquire => "SELECT lockfence.acquire_all(\$1, \$2, $TTL)",
		renew   => 'SELECT bool_and(renewed) FROM lockfence.renew_all($1, ARRAY[$2::bigint])',
		release => 'SELECT bool_and(released) FROM lockfence.release_all($1, ARRAY[$2::bigint])',
	},
	lockfence_gathered        => { enqueue => "$ENQUEUE(\$1)",        release => $RELEASE_ALL },
	lockfence_gathered_queued => { enqueue => "$ENQUEUE(\$1, '5 s')", release => $RELEASE_ALL },
	lockfence_queued          => { enqueue => "$ENQUEUE(\$1, '5 s')", release => $LOCKFENCE{release} },
	sql                       => \%SQL,

	# Without the yield, a client would often retake its own lock, which is no handoff.
	sql_waiting => { %SQL, acquire => "SELECT lease_poll(\$1, \$2, $TTL)", yield => undef },
	sql_batch   => \%SQL_BATCH,

	# A join can be faster, but is quadratic if it is planned as if one row had the token.
	sql_batch_join =>
	  { %SQL_BATCH, renew => sql_if_held("$RENEWED FROM unnest(\$1::text[]) AS wanted", 'wanted') },
	sql_gathered => {
		enqueue => <<~'SQL',
			WITH wanted AS (
				SELECT id, names ->> 0 AS name, holder, ttl * interval '1 second' AS ttl, position
				FROM ROWS FROM (jsonb_to_recordset($1) AS (id text, names jsonb, holder text, ttl float8))
					WITH ORDINALITY AS request (id, names, holder, ttl, position)),
			taken AS (
				UPDATE lease
				SET holder = wanted.holder, token = nextval('lease_token'), expires_at = now() + ttl
				FROM wanted WHERE lease.name = wanted.name AND expires_at <= now()
				RETURNING position, token)
			SELECT id, 'granted', coalesce(token, lease_create(name, holder, ttl)), NULL
			FROM wanted LEFT JOIN taken USING (position) ORDER BY position
			SQL
		release => <<~'SQL',
			WITH changed AS (
				UPDATE lease SET expires_at = '-infinity'
				FROM unnest($1::text[], $2::bigint[]) AS held (name, token)
				WHERE lease.name = held.name AND lease.token = held.token AND expires_at > now() RETURNING 1)
			SELECT count(*) = cardinality($1::text[]) FROM changed
			SQL
	},
	advisory => {
		acquire => 'SELECT pg_try_advisory_lock(hashtextextended($1, 0))',
		release => 'SELECT pg_advisory_unlock(hashtextextended($1, 0))',
	},
	redis         => \%REDIS,
	redis_batch   => \%REDIS,
	redis_waiting => {
		%REDIS,
		release => redis_if_held(
			q{redis.call('DEL', key, 'released') redis.call('LPUSH', 'released', '1')})
	},
	etcd              => \%ETCD,
	etcd_batch        => \%ETCD,
	etcd_waiting      => { %ETCD, acquire => 'queue' },
	etcd_service      => { %ETCD, acquire => 'lock' },
	zookeeper         => { acquire => 'create', release => 'delete' },
	zookeeper_waiting => { acquire => 'queue',  release => 'delete' },
);

sub redis_if_held {
	my ($action) = @_;
	return <<~"LUA";
		local all = 1
		for _, key in ipairs(KEYS) do
			if redis.call('GET', key) == ARGV[1] then $action else all = 0 end
		end
		return all
		LUA
}

sub sql_if_held {
	my ($end, $names) = @_;
	return <<~"SQL";
		WITH changed AS (
			UPDATE lease SET expires_at = $end
			WHERE name = $names AND token = \$2 AND expires_at > now() RETURNING 1)
		SELECT count(*) = cardinality(\$1::text[]) FROM changed
		SQL
}

sub cycling {
	my ($kind) = @_;
	my %calls = %{ $CALLS{$kind} };
	delete $calls{renew};
	return %calls;
}

sub renewing {
	my ($kind) = @_;
	return (cycling($kind), repeat => $CALLS{$kind}{renew});
}

1;
