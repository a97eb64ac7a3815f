
-- ALTER DEFAULT PRIVILEGES is meant for the application's objects, but has just applied to ours.
-- Take back all that it gave on the new relations and administrators' functions, except the right
-- to read, with which a backup role can dump them.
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
                AND oid <> ALL (current_setting('lockfence_update.earlier_relations')::oid[])
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure::text, proacl, proowner
              FROM pg_proc
              WHERE pronamespace = 'lockfence'::regnamespace
                AND proname IN ('set_policy', 'drop_policy')
             ) AS object (name, acl, owner),
             aclexplode(object.acl) AS acl
        WHERE acl.grantee <> object.owner AND acl.privilege_type <> 'SELECT'
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;
