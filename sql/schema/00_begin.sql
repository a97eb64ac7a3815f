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
