\echo Use "ALTER EXTENSION lockfence UPDATE" to load this file. \quit

-- Others may have been allowed to create objects in our schema since. This lasts for the script.
SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- Fails with LF004 while the server still runs the previous library.
SELECT FROM lockfence.read_stats();

-- Readers of the views take these locks in other orders. So take them all here, and give way
-- rather than deadlock. Each round waits longer, to outlast busy writers and to have autovacuum
-- cancelled. LOCK would reach through the view.
DO $$
DECLARE
    callers_timeout CONSTANT text := current_setting('lock_timeout');
    milliseconds integer := 100;
    deadlocks integer := 0;
BEGIN
    LOOP
        PERFORM set_config('lock_timeout', milliseconds::text, true);
        BEGIN
            ALTER VIEW lockfence.health RESET (check_option);
            LOCK TABLE lockfence.fence_marks, lockfence.completed_runs, lockfence.lock_policies
                IN SHARE ROW EXCLUSIVE MODE;
            LOCK TABLE lockfence.origin, lockfence.leases;
            EXIT;
        EXCEPTION
            WHEN lock_not_available THEN
                milliseconds := least(2 * milliseconds, 60000);
            WHEN deadlock_detected THEN
                -- Giving way is no use if the other waits for a lock that we took before this script.
                deadlocks := deadlocks + 1;
                IF deadlocks = 3 THEN
                    RAISE;
                END IF;
        END;
        PERFORM pg_sleep(0.2);
    END LOOP;
    PERFORM set_config('lock_timeout', callers_timeout, true);
END
$$;
