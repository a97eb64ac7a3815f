\echo Use "CREATE EXTENSION lockfence" to load this file. \quit

-- Whoever owns the schema, or can create objects in it, could put theirs in the place of ours.
DO $$
BEGIN
    IF NOT (SELECT r.rolsuper
            FROM pg_catalog.pg_namespace n
            JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
            WHERE n.nspname OPERATOR(pg_catalog.=) 'lockfence') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "lockfence" is not owned by a superuser',
            HINT = 'Drop or rename that schema, and create the extension again.';
    END IF;
END
$$;

COMMENT ON SCHEMA lockfence IS 'lease locks with fencing tokens';

CREATE FUNCTION lockfence.read_stats(
    OUT grants bigint, OUT refusals bigint, OUT renewals bigint, OUT releases bigint,
    OUT expirations bigint, OUT commits bigint, OUT quorum_failures bigint,
    OUT stale_writes bigint, OUT evictions bigint)
LANGUAGE c VOLATILE PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_read_stats';
COMMENT ON FUNCTION lockfence.read_stats IS 'internal: the row of the stats view';

CREATE VIEW lockfence.stats AS SELECT * FROM lockfence.read_stats();
COMMENT ON VIEW lockfence.stats IS 'counters for this database since the server started';
GRANT SELECT ON lockfence.stats TO PUBLIC;
