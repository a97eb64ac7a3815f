
-- Rights

-- ALTER DEFAULT PRIVILEGES is meant for the application's objects, but has just applied to the new
-- tables. Take back all that it gave, except the right to read. For the tables behind attempts and
-- jobs, leave that only to a role that reads those behind history and runs, as a backup role does.
DO $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT format('REVOKE %s ON %s FROM %s', privilege_type, oid::regclass,
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_class, aclexplode(relacl)
        WHERE relnamespace = 'lockfence'::regnamespace
          AND relname IN ('standby_memory', 'ended_attempts', 'attempts', 'expected_jobs', 'jobs')
          AND grantee <> relowner
          AND (privilege_type <> 'SELECT' OR relname IN ('ended_attempts', 'expected_jobs') AND NOT (
               SELECT bool_and(CASE grantee WHEN 0 THEN has_table_privilege('public', sibling, 'SELECT')
                                            ELSE has_table_privilege(grantee, sibling, 'SELECT') END)
               FROM unnest('{lockfence.ended_grants, lockfence.completed_runs}'::text[]) AS sibling))
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;

CREATE FUNCTION lockfence.run_outside_script(statement text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'lockfence_run_outside_script';

-- Each view and call of ours, with the roles that may use it. Role 0 is PUBLIC.
CREATE VIEW lockfence.update_access AS
SELECT name, privilege, target, owner, array_agg(acl.grantee) FILTER (WHERE acl.grantee <> owner) AS grantees
FROM (SELECT tableoid, oid, relname, 'SELECT', 'TABLE ' || oid::regclass::text, relowner,
             coalesce(relacl, acldefault('r', relowner))
      FROM pg_class WHERE relkind = 'v'
      UNION ALL
      SELECT tableoid, oid, proname, 'EXECUTE', 'ROUTINE ' || oid::regprocedure::text, proowner,
             coalesce(proacl, acldefault('f', proowner))
      FROM pg_proc
     ) AS object (catalog, id, name, privilege, target, owner, acl)
JOIN pg_depend ON (classid, objid, deptype) = (catalog, id, 'e')
JOIN pg_extension ON (pg_extension.oid, extname) = (refobjid, 'lockfence')
LEFT JOIN aclexplode(object.acl) AS acl ON acl.privilege_type = privilege
GROUP BY name, privilege, target, owner;

-- The update to 1.1.0 opened its views and calls to PUBLIC, even where their siblings from 1.0.0 were
-- closed. Leave each to the roles that may use all of its siblings. The same goes for those that this
-- update adds, which need no witnesses.
DO $$
DECLARE
    -- The script of 1.1.0 leaves this setting for the rest of its transaction.
    added_just_now CONSTANT boolean := current_setting('lockfence_update.earlier_relations', true) <> '';
    added_later CONSTANT boolean := (
        SELECT count(DISTINCT xmin::text) > 1 FROM pg_type
        WHERE oid IN ('lockfence.locks'::regtype, 'lockfence.grants'::regtype));
    added record;
    everyone CONSTANT oid := 0;
    admitted oid[];
    role oid;
    closed text[];
BEGIN
    FOR added IN
        SELECT update_access.*, siblings, witnesses, added_just_now OR witnesses IS NULL AS is_new
        FROM (VALUES ('{grants, history, runs, policies}', '{locks}', '{locks, waiters}'),
                     ('{metrics}', '{locks, stats, health}', '{locks, waiters}'),
                     ('{unfenced_writes}', '{fences}', '{fences, marks}'),
                     ('{read_histograms, read_unfenced_writes}', '{read_stats}', '{read_stats}'),
                     ('{require_token}', '{protect}', '{protect}'),
                     ('{renew_all}', '{try_acquire, renew}', '{try_acquire, acquire}'),
                     ('{release_all}', '{try_acquire, release}', '{try_acquire, acquire}'),
                     ('{acquire_all, try_acquire_all, wait_for_all, acquire_any, acquire_shared, try_acquire_shared,
                        wait_for_shared, acquire_once, complete, forget}', '{try_acquire}', '{try_acquire, acquire}'),
                     ('{enqueue, withdraw, expect_run}', '{try_acquire}', NULL),
                     ('{prune_marks}', '{reset_fence}', NULL),
                     ('{fail}', '{try_acquire, release}', NULL),
                     ('{finish}', '{try_acquire, complete}', NULL),
                     ('{attempts, jobs}', '{history, runs}', NULL)
             ) AS kin (names, siblings, witnesses)
        JOIN lockfence.update_access ON name = ANY (names::name[])
        WHERE everyone = ANY (grantees) OR witnesses IS NULL
        ORDER BY witnesses IS NULL, name
    LOOP
        -- Where 1.1.0 was installed or restored whole, the administrator chose with all of it in sight.
        -- That choice stands, unless the witnesses show that it was to close this kind of object.
        CONTINUE WHEN (added.is_new OR added_later) IS NOT TRUE AND EXISTS (
            SELECT FROM lockfence.update_access WHERE name = ANY (added.witnesses::name[]) AND everyone = ANY (grantees));

        admitted := ARRAY(
            SELECT DISTINCT candidate
            FROM lockfence.update_access AS sibling, unnest(sibling.grantees || added.grantees) AS candidate
            WHERE sibling.name = ANY (added.siblings::name[]) AND NOT EXISTS (
                SELECT FROM lockfence.update_access AS required
                WHERE required.name = ANY (added.siblings::name[]) AND NOT EXISTS (
                    SELECT FROM unnest(required.grantees || required.owner) AS grantee
                    WHERE CASE WHEN everyone IN (grantee, candidate) THEN grantee = everyone
                               ELSE pg_has_role(candidate, grantee, 'USAGE') END)));
        CONTINUE WHEN everyone = ANY (admitted) AND everyone = ANY (added.grantees);

        -- A single role's right is the administrator's own grant, unless default privileges have just made it.
        FOREACH role IN ARRAY coalesce(added.grantees, '{}') LOOP
            CONTINUE WHEN role <> everyone AND (added.is_new IS NOT TRUE OR role = ANY (admitted));
            PERFORM lockfence.run_outside_script(format('REVOKE %s ON %s FROM %s', added.privilege, added.target,
                CASE role WHEN everyone THEN 'PUBLIC' ELSE role::regrole::text END));
        END LOOP;
        FOREACH role IN ARRAY admitted LOOP
            PERFORM lockfence.run_outside_script(format('GRANT %s ON %s TO %s', added.privilege, added.target,
                CASE role WHEN everyone THEN 'PUBLIC' ELSE role::regrole::text END));
        END LOOP;
        IF everyone <> ALL (admitted) THEN
            closed := closed || added.name::text;
        END IF;
    END LOOP;

    IF closed IS NOT NULL THEN
        RAISE WARNING 'lockfence has closed views or calls to PUBLIC, because their siblings are closed'
        USING DETAIL = format('They are: %s.', array_to_string(closed, ', ')),
              HINT = 'Roles that may use the siblings keep them. Grant them to any other role that needs them.';
    END IF;
END
$$;

DROP VIEW lockfence.update_access;
DROP FUNCTION lockfence.run_outside_script;
