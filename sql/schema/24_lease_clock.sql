
-- What the views of locks need to know beyond the table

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
