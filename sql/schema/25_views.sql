
-- Views of locks

CREATE FUNCTION lockfence.lease_clock() RETURNS timestamptz
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_lease_clock';
COMMENT ON FUNCTION lockfence.lease_clock IS 'internal: the time on the clock that leases run on';

CREATE FUNCTION lockfence.lease_epoch() RETURNS timestamptz
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_lease_epoch';
COMMENT ON FUNCTION lockfence.lease_epoch IS 'internal: when the locks were first used since restart or promotion';

CREATE FUNCTION lockfence.read_waiters(
    OUT name text, OUT holder text, OUT pid integer, OUT waiting_since timestamptz,
    OUT place bigint, OUT arrival bigint)
RETURNS SETOF record LANGUAGE c PARALLEL SAFE ROWS 10 AS 'MODULE_PATHNAME', 'lockfence_read_waiters';
COMMENT ON FUNCTION lockfence.read_waiters IS 'internal: the calls that wait for a lock';

CREATE FUNCTION lockfence.lease_end(
    epoch timestamptz, expires_at timestamptz, last_ttl_us bigint, grace_us bigint)
RETURNS timestamptz LANGUAGE c STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_lease_end';
COMMENT ON FUNCTION lockfence.lease_end IS 'internal: when a lease ends, after any restart and with any grace';
GRANT EXECUTE ON FUNCTION lockfence.lease_end TO PUBLIC;

CREATE VIEW lockfence.standing_leases AS
WITH clock AS MATERIALIZED (SELECT lockfence.lease_clock() AS now)
SELECT lease.name, lease.shared, lease.released, lease.holder, lease.token,
       pg_get_userbyid(lease.owner::oid) AS owner,
       lease.acquired_at,
       ending.expires_at,
       ending.expires_at - clock.now AS expires_in,
       lease.max_holders, lease.grace_us
FROM lockfence.leases AS lease
CROSS JOIN clock
CROSS JOIN LATERAL (
    SELECT lockfence.lease_end(lease.epoch, lease.expires_at, lease.last_ttl_us,
                               CASE WHEN lease.released THEN 0 ELSE coalesce(lease.grace_us, 0) END)
) AS ending (expires_at)
WHERE ending.expires_at > clock.now;
COMMENT ON VIEW lockfence.standing_leases IS 'internal: the grants that are live or held back';

CREATE VIEW lockfence.grants AS
SELECT name, CASE WHEN shared THEN 'shared' ELSE 'exclusive' END AS mode, holder, token, owner,
       acquired_at, expires_at, expires_in, max_holders,
       coalesce(grace_us, 0)::float8 * interval '1 microsecond' AS grace
FROM lockfence.standing_leases
WHERE NOT released;
COMMENT ON VIEW lockfence.grants IS 'the live grants; a shared lock has one for each holder';
GRANT SELECT ON lockfence.grants TO PUBLIC;

-- A retry shares the place of the call that it repeats, and stands for both.
CREATE VIEW lockfence.waiters AS
SELECT name, (row_number() OVER (PARTITION BY name ORDER BY place))::integer AS place,
       holder, pid, waiting_since
FROM (SELECT DISTINCT ON (name, place) * FROM lockfence.read_waiters()
      ORDER BY name, place, arrival DESC) AS call;
COMMENT ON VIEW lockfence.waiters IS 'the queue of each lock; place 1 is next';

-- Only shared locks pay for the sort.
CREATE VIEW lockfence.locks AS
WITH queue AS MATERIALIZED (
    SELECT name, count(*)::integer AS length FROM lockfence.waiters GROUP BY name
)
SELECT lease.name,
       lease.holder,
       CASE WHEN NOT lease.released THEN lease.token END AS token,
       lease.owner,
       lease.acquired_at,
       lease.expires_at,
       lease.expires_in,
       coalesce(queue.length, 0) AS waiters
FROM (SELECT * FROM lockfence.standing_leases WHERE shared IS NULL
      UNION ALL
      (SELECT DISTINCT ON (name) * FROM lockfence.standing_leases WHERE shared
       ORDER BY name, released, token DESC)) AS lease
LEFT JOIN queue ON queue.name = lease.name;
COMMENT ON VIEW lockfence.locks IS 'the locks that are not available; token is NULL during a min_hold or a delay';

GRANT SELECT ON lockfence.locks, lockfence.waiters TO PUBLIC;
