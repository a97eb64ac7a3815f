
-- The lock table

CREATE TYPE lockfence.role_ref;
CREATE FUNCTION lockfence.role_ref_in(cstring) RETURNS lockfence.role_ref
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_role_ref_in';
COMMENT ON FUNCTION lockfence.role_ref_in IS 'internal: text input';
CREATE FUNCTION lockfence.role_ref_out(lockfence.role_ref) RETURNS cstring
LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regroleout';
COMMENT ON FUNCTION lockfence.role_ref_out IS 'internal: text output';
CREATE FUNCTION lockfence.role_ref_recv(internal) RETURNS lockfence.role_ref
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_role_ref_recv';
COMMENT ON FUNCTION lockfence.role_ref_recv IS 'internal: binary input';
CREATE FUNCTION lockfence.role_ref_send(lockfence.role_ref) RETURNS bytea
LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'regrolesend';
COMMENT ON FUNCTION lockfence.role_ref_send IS 'internal: binary output';
CREATE TYPE lockfence.role_ref (
    LIKE = pg_catalog.oid,
    INPUT = lockfence.role_ref_in, OUTPUT = lockfence.role_ref_out,
    RECEIVE = lockfence.role_ref_recv, SEND = lockfence.role_ref_send);
COMMENT ON TYPE lockfence.role_ref IS 'internal: a role''s OID, dumped by name, that restores where the role is absent';
CREATE CAST (lockfence.role_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (lockfence.role_ref AS pg_catalog.oid) IS 'internal: compare as an OID';
CREATE CAST (pg_catalog.regrole AS lockfence.role_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (pg_catalog.regrole AS lockfence.role_ref) IS 'internal: change a column''s type in place';

CREATE FUNCTION lockfence.announce_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_announce_change';
COMMENT ON FUNCTION lockfence.announce_change IS 'internal: makes the keeper read a table again';

CREATE FUNCTION lockfence.discard_replicated() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_discard_replicated';
COMMENT ON FUNCTION lockfence.discard_replicated IS 'internal: keeps a publisher''s rows out of a table';

-- A lock may now have several rows. The 1.0.0 library refuses a table with more columns.
ALTER TABLE lockfence.leases
    DROP CONSTRAINT leases_name,
    ADD shared boolean,
    ADD max_holders integer,
    ADD grace_us bigint,
    ADD delayed boolean;              -- held back by a policy, and not by a min_hold
CREATE INDEX leases_name ON lockfence.leases USING hash (name);
COMMENT ON TABLE lockfence.leases IS 'internal: a row for each grant, and spare rows';

-- For a moment, so that nothing of ours depends on the column whose type changes.
CREATE OR REPLACE VIEW lockfence.locks AS
SELECT name, holder, token, NULL::name AS owner, acquired_at, expires_at,
       NULL::interval AS expires_in, NULL::integer AS waiters
FROM lockfence.leases;

DO $$
BEGIN
    ALTER TABLE lockfence.leases ALTER owner TYPE lockfence.role_ref;
EXCEPTION WHEN feature_not_supported THEN
    NULL;  -- A user's view reads the column. The library takes either type.
END
$$;

CREATE TRIGGER announce_change AFTER INSERT OR UPDATE OR DELETE ON lockfence.leases
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.leases IS 'the keeper remembers rows';
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.leases
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.leases IS 'locks belong to one database';
ALTER TABLE lockfence.leases
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;

CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.origin
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.origin IS 'the counter belongs to one database';
ALTER TABLE lockfence.origin ENABLE REPLICA TRIGGER discard_replicated;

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
CREATE OR REPLACE VIEW lockfence.waiters AS
SELECT name, (row_number() OVER (PARTITION BY name ORDER BY place))::integer AS place,
       holder, pid, waiting_since
FROM (SELECT DISTINCT ON (name, place) * FROM lockfence.read_waiters()
      ORDER BY name, place, arrival DESC) AS call;

-- Only shared locks pay for the sort.
CREATE OR REPLACE VIEW lockfence.locks AS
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
