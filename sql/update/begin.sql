\echo Use "ALTER EXTENSION lockfence UPDATE" to load this file. \quit

-- Others may have been allowed to create objects in our schema since. This lasts for the script.
SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- Fails with LF004 while the server still runs the previous library.
SELECT FROM lockfence.read_stats();

-- Readers of the views take these locks in other orders. So take them all here, and give way
-- rather than deadlock. LOCK would reach through the view.
DO $$
DECLARE
    callers_timeout CONSTANT text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', '100ms', true);
    LOOP
        BEGIN
            ALTER VIEW lockfence.health RESET (check_option);
            LOCK TABLE lockfence.fence_marks, lockfence.completed_runs, lockfence.lock_policies
                IN SHARE ROW EXCLUSIVE MODE;
            LOCK TABLE lockfence.origin, lockfence.leases;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', callers_timeout, true);
END
$$;
