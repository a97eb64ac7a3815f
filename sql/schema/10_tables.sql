
-- The keeper's tables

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

-- Only the keeper writes what follows, and no ordinary role has any right to: even a row lock
-- would stall every call.

CREATE TABLE lockfence.leases (
    epoch timestamptz NOT NULL,       -- the start of the clock that expires_at was set by
    ttl_us bigint NOT NULL,           -- the grant's
    last_ttl_us bigint NOT NULL,      -- of the call that last set expires_at
    session bigint,                   -- of an ephemeral grant
    -- What changes most stands together: an update logs the row from its first change to its last.
    token bigint NOT NULL,
    acquired_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,  -- '-infinity' once the end is on record
    owner lockfence.role_ref NOT NULL,
    released boolean NOT NULL,        -- true during a min_hold or a delay
    durable boolean NOT NULL,
    name text COLLATE "C" NOT NULL,
    holder text NOT NULL,
    request_id text,
    shared boolean,
    max_holders integer,
    grace_us bigint,
    delayed boolean,                  -- held back by a policy, and not by a min_hold
    shared_token bigint,              -- a shared grant's token; NULL in the dump of an earlier version
    unclaimed boolean,                -- granted between two calls of enqueue, and not yet reported
    run text COLLATE "C",             -- that a live grant is an attempt at
    complete_was_called boolean       -- so finish records nothing under this token
) USING heap WITH (vacuum_truncate = off);  -- truncation would lock the keeper out
-- The size of a hash index depends neither on the names nor on their order.
CREATE INDEX leases_name ON lockfence.leases USING hash (name);
-- An index on token itself would cost each exclusive grant its HOT update.
CREATE INDEX leases_shared_token ON lockfence.leases (shared_token) WHERE shared;
ALTER TABLE lockfence.leases REPLICA IDENTITY FULL;
COMMENT ON TABLE lockfence.leases IS 'internal: a row for each grant, and spare rows';

CREATE TRIGGER announce_change AFTER INSERT OR UPDATE OR DELETE ON lockfence.leases
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.leases IS 'the keeper remembers rows';
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.leases
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.leases IS 'locks belong to one database';
ALTER TABLE lockfence.leases
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;

CREATE SEQUENCE lockfence.tokens MINVALUE 0 MAXVALUE 9007199254740991 START 1;
COMMENT ON SEQUENCE lockfence.tokens IS 'internal: no token above this has been issued';
-- pg_dump reads the counter even for --schema-only. Reading cannot move it, or hold up the keeper.
GRANT SELECT ON SEQUENCE lockfence.tokens TO PUBLIC;

-- A restore adds the dump's row to this one, which is how the keeper learns of it.
CREATE TABLE lockfence.origin (
    system_identifier bigint NOT NULL,
    timeline bigint NOT NULL,
    counter bigint,           -- NULL in the dump of an earlier version
    recorded_at timestamptz
);
ALTER TABLE lockfence.origin REPLICA IDENTITY FULL;
COMMENT ON TABLE lockfence.origin IS 'internal: where and when the counter was last recorded';

CREATE TRIGGER announce_change AFTER INSERT ON lockfence.origin
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.origin IS 'a keeper that runs must learn of a restore';
ALTER TABLE lockfence.origin ENABLE ALWAYS TRIGGER announce_change;
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.origin
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.origin IS 'the counter belongs to one database';
ALTER TABLE lockfence.origin ENABLE REPLICA TRIGGER discard_replicated;

INSERT INTO lockfence.origin
SELECT system_identifier,
       pg_catalog.concat('x', pg_catalog.left(
           pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8))::bit(32)::bigint,
       0, pg_catalog.clock_timestamp()
FROM pg_catalog.pg_control_system();

SELECT pg_catalog.pg_extension_config_dump('lockfence.leases', '');
SELECT pg_catalog.pg_extension_config_dump('lockfence.tokens', '');
SELECT pg_catalog.pg_extension_config_dump('lockfence.origin', '');
