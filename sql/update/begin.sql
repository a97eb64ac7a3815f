\echo Use "ALTER EXTENSION lockfence UPDATE" to load this file. \quit

-- Others may have been allowed to create objects in our schema since. This lasts for the script.
SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- Fails with LF004 while the server still runs the previous library.
SELECT FROM lockfence.read_stats();

-- Take every lock that the script needs here. Readers of the views take them in other orders, so
-- give way to those rather than deadlock. LOCK would reach through the view.
DO $$
DECLARE
    callers_timeout CONSTANT text := current_setting('lock_timeout');
    give_up_at CONSTANT timestamptz := clock_timestamp() + nullif(callers_timeout::interval, '0');
    -- Long enough to have autovacuum cancelled, and too short for a reader to become a deadlock's victim.
    longest CONSTANT integer := (SELECT setting::integer * 1.5 FROM pg_settings WHERE name = 'deadlock_timeout');
    milliseconds integer := 100;
    deadlocks integer := 0;
BEGIN
    LOOP
        BEGIN
            -- Writers' transactions may always overlap, so stay in their queue. We hold nothing yet.
            LOCK TABLE lockfence.fence_marks IN SHARE ROW EXCLUSIVE MODE;
            PERFORM set_config('lock_timeout', milliseconds::text, true);
            LOCK TABLE lockfence.completed_runs, lockfence.lock_policies IN SHARE ROW EXCLUSIVE MODE;
            ALTER VIEW lockfence.metrics RESET (check_option);
            ALTER VIEW lockfence.health RESET (check_option);
            ALTER VIEW lockfence.history RESET (check_option);
            ALTER VIEW lockfence.standing_leases RESET (check_option);
            LOCK TABLE lockfence.origin, lockfence.leases;
            LOCK TABLE lockfence.ended_grants IN SHARE ROW EXCLUSIVE MODE;
            EXIT;
        EXCEPTION
            WHEN lock_not_available THEN
                IF clock_timestamp() >= give_up_at THEN
                    RAISE;
                END IF;
                milliseconds := least(2 * milliseconds, longest);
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
