\echo Use "CREATE EXTENSION lockfence" to load this file. \quit

-- Whoever owns the schema, or can create objects in it, could put theirs in the place of ours.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_roles
               WHERE NOT rolsuper
                 AND pg_catalog.has_schema_privilege(oid, 'lockfence', 'CREATE'))
       OR NOT (SELECT r.rolsuper
               FROM pg_catalog.pg_namespace n
               JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
               WHERE n.nspname OPERATOR(pg_catalog.=) 'lockfence') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "lockfence" is open to a role that is not a superuser',
            DETAIL = 'Such a role owns the schema, or may create objects in it.',
            HINT = 'Create the schema anew as a superuser, and revoke CREATE on it from any other role.';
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
