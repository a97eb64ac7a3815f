
-- Views of locks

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
