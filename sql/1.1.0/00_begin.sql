\echo Use "ALTER EXTENSION lockfence UPDATE" to load this file. \quit

-- Others may have been allowed to create objects in our schema since. This lasts for the script.
SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- Fails with LF004 while the server still runs the previous library, whose keeper could not read
-- what follows.
SELECT FROM lockfence.read_stats();

-- The rights on these are their users' business. The last part of this script sees to the others.
SELECT set_config('lockfence_update.earlier_relations', array_agg(oid)::text, true)
FROM pg_class WHERE relnamespace = 'lockfence'::regnamespace;

-- The keeper stops while anyone holds its table or queues for it. So take every lock that the
-- script needs here, that one last, and never queue for long. LOCK would reach through a view.
DO $$
DECLARE
    callers_timeout CONSTANT text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', '100ms', true);
    LOOP
        BEGIN
            ALTER VIEW lockfence.health RESET (check_option);
            ALTER VIEW lockfence.fences RESET (check_option);
            ALTER VIEW lockfence.locks RESET (check_option);
            ALTER VIEW lockfence.waiters RESET (check_option);
            LOCK TABLE lockfence.fence_marks IN ACCESS SHARE MODE;
            LOCK TABLE lockfence.origin IN SHARE ROW EXCLUSIVE MODE;
            LOCK TABLE lockfence.leases;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', callers_timeout, true);
END
$$;
