
-- The update shares these views' definitions, and must leave their rights as they are.
GRANT SELECT ON lockfence.health, lockfence.history, lockfence.metrics TO PUBLIC;

-- ALTER DEFAULT PRIVILEGES is meant for the application's objects, but has just applied to ours.
-- Take back all that it gave on the tables, views, sequence and administrators' functions, except
-- the right to read, with which a backup role can dump them.
DO $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT format('REVOKE %s ON %s FROM %s', acl.privilege_type, object.name,
                      CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END)
        FROM (SELECT 'TABLE ' || oid::regclass::text, relacl, relowner
              FROM pg_class
              WHERE relnamespace = 'lockfence'::regnamespace
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure::text, proacl, proowner
              FROM pg_proc
              WHERE pronamespace = 'lockfence'::regnamespace
                AND proname IN ('force_release', 'advance_tokens', 'set_policy', 'drop_policy')
             ) AS object (name, acl, owner),
             aclexplode(object.acl) AS acl
        WHERE acl.grantee <> object.owner
          -- PUBLIC reads the counter, so no single role needs a right of its own.
          AND (acl.privilege_type <> 'SELECT' OR object.name = 'TABLE ' || 'lockfence.tokens'::regclass::text AND acl.grantee <> 0)
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;
