-- A fault in each of these features, which the checker must find. Each function is put behind one
-- that misbehaves, for some names only where its violation could pass for another's.
ALTER FUNCTION lockfence.try_acquire RENAME TO sound_try_acquire;
ALTER FUNCTION lockfence.try_acquire_all RENAME TO sound_try_acquire_all;
ALTER FUNCTION lockfence.try_acquire_shared RENAME TO sound_try_acquire_shared;
ALTER FUNCTION lockfence.acquire_any RENAME TO sound_acquire_any;
ALTER FUNCTION lockfence.renew_all RENAME TO sound_renew_all;
ALTER FUNCTION lockfence.release_all RENAME TO sound_release_all;
ALTER FUNCTION lockfence.complete RENAME TO sound_complete;
ALTER FUNCTION lockfence.forget RENAME TO sound_forget;
ALTER FUNCTION lockfence.enqueue RENAME TO sound_enqueue;
ALTER FUNCTION lockfence.withdraw RENAME TO sound_withdraw;
ALTER FUNCTION lockfence.fail RENAME TO sound_fail;
ALTER FUNCTION lockfence.prune_marks RENAME TO sound_prune_marks;
ALTER VIEW lockfence.jobs RENAME TO sound_jobs;
ALTER VIEW lockfence.attempts RENAME TO sound_attempts;
ALTER VIEW lockfence.history RENAME TO sound_history;

-- Grace is dropped, here and in the next two, and a writer shares a semaphore.
CREATE FUNCTION lockfence.try_acquire(text, text, interval, interval, text, boolean, boolean)
    RETURNS bigint SET lockfence.grace = 0
    RETURN CASE WHEN $1 LIKE 'full-%' THEN lockfence.sound_try_acquire_shared($1, $2, $3, $4, $5, $6)
                ELSE lockfence.sound_try_acquire($1, $2, $3, $4, $5, $6, $7) END;

-- Only the first lock of a set is taken.
CREATE FUNCTION lockfence.try_acquire_all(text[], text, interval, interval, text, boolean)
    RETURNS bigint SET lockfence.grace = 0
    RETURN lockfence.sound_try_acquire_all(CASE WHEN $1[1] LIKE 'set-%' THEN $1[:1] ELSE $1 END, $2, $3, $4, $5, $6);

-- A semaphore has no limit.
CREATE FUNCTION lockfence.try_acquire_shared(text, text, interval, interval, text, boolean, integer)
    RETURNS bigint SET lockfence.grace = 0
    RETURN lockfence.sound_try_acquire_shared($1, $2, $3, $4, $5, $6);

-- One lock too many is chosen.
CREATE FUNCTION lockfence.acquire_any(text[], text, integer, interval, interval, text, boolean)
    RETURNS TABLE (name text, token bigint)
    BEGIN ATOMIC SELECT * FROM lockfence.sound_acquire_any($1, $2, $3 + 1, $4, $5, $6, $7); END;

-- Renewals are too short.
CREATE FUNCTION lockfence.renew_all(text[], bigint[], interval)
    RETURNS TABLE (name text, renewed boolean)
    BEGIN ATOMIC
        SELECT * FROM lockfence.sound_renew_all($1, $2, CASE WHEN $1[1] LIKE 'partial-%' THEN '10 ms' ELSE $3 END);
    END;

-- Releases are only said to have happened.
CREATE FUNCTION lockfence.release_all(text[], bigint[])
    RETURNS TABLE (name text, released boolean)
    BEGIN ATOMIC
        SELECT * FROM lockfence.sound_renew_all($1, $2, '10 ms') WHERE $1[1] LIKE 'partial-%'
        UNION ALL
        SELECT * FROM lockfence.sound_release_all($1, $2) WHERE $1[1] NOT LIKE 'partial-%';
    END;

-- Every other run is neither recorded nor noted for finish, and none is forgotten.
CREATE FUNCTION lockfence.complete(text, text, bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF $2::bigint % 2 = 0 THEN
        PERFORM lockfence.guard($1, $3);
    ELSE
        PERFORM lockfence.sound_complete($1, $2, $3);
    END IF;
END $$;

CREATE FUNCTION lockfence.forget(text, text) RETURNS boolean RETURN true;

-- A failure loses its detail and its delay.
CREATE FUNCTION lockfence.fail(text, text, bigint, text, interval) RETURNS boolean
    RETURN lockfence.sound_fail($1, $2, $3, NULL);

-- Some attempts are missing.
CREATE VIEW lockfence.attempts AS SELECT * FROM lockfence.sound_attempts WHERE token % 5 <> 0;

-- No job has ever run.
CREATE VIEW lockfence.jobs AS SELECT name, NULL AS last_run FROM lockfence.sound_jobs;

-- Pruning takes no heed of live grants, or leaves no floor.
CREATE FUNCTION lockfence.prune_marks(regclass, bigint) RETURNS bigint
    RETURN CASE WHEN $2 IS NULL THEN lockfence.sound_prune_marks($1, (2 ^ 53)::bigint)
                ELSE (SELECT count(*) FROM lockfence.reset_fence($1, 1)) END;

-- A repeat goes to the back of the queue.
CREATE FUNCTION lockfence.enqueue(jsonb, interval)
    RETURNS TABLE (state text, token bigint, names text[], sqlstate text)
    BEGIN ATOMIC
        SELECT count(*) FROM lockfence.sound_enqueue(jsonb_set($1, '{0,queue}', 'false'))
        WHERE $1 #>> '{0,names,0}' LIKE 'line-%';
        SELECT state, token, names, sqlstate FROM lockfence.sound_enqueue($1, $2);
    END;

-- Withdrawals are only said to have happened.
CREATE FUNCTION lockfence.withdraw(jsonb)
    RETURNS TABLE (withdrawn boolean, token bigint)
    BEGIN ATOMIC
        SELECT true, NULL::bigint WHERE $1 #>> '{0,names,0}' LIKE 'raced-%'
        UNION ALL
        SELECT withdrawn, token FROM lockfence.sound_withdraw($1) WHERE $1 #>> '{0,names,0}' NOT LIKE 'raced-%';
    END;

-- A forced end passes for an expiry.
CREATE VIEW lockfence.history AS
    SELECT name, token, replace(reason, 'forced', 'expired') AS reason FROM lockfence.sound_history;

SELECT lockfence.drop_policy('delayed-');
