-- Lock calls stand outside the caller's transaction, but for a release in one
-- that has written.
\pset format unaligned
\pset tuples_only on
\pset null NULL

CREATE TEMP TABLE work (note text);

-- ROLLBACK undoes no grant, renewal or release, and they assign no XID.
BEGIN;
SELECT lockfence.acquire('job', 'worker', '1 hour') AS token \gset
SELECT lockfence.renew('job', :token, '5 hours'), pg_current_xact_id_if_assigned();
ROLLBACK;
SELECT token = :token, expires_in > '4 hours' FROM lockfence.locks WHERE name = 'job';
BEGIN;
SELECT lockfence.release('job', :token), pg_current_xact_id_if_assigned();
SELECT lockfence.is_held('job', :token);
ROLLBACK;
SELECT lockfence.is_held('job', :token);

-- They commit nothing of the caller's.
BEGIN;
INSERT INTO work VALUES ('rolled back');
SELECT lockfence.acquire('job', 'worker', '1 hour') AS token \gset
CALL lockfence.wait_for('other job', 'worker', '1 hour') \gset other_
ROLLBACK;
SELECT count(*) FROM work;
SELECT lockfence.release('job', :token), lockfence.release('other job', :other_token);

-- Neither does wait_for in a DO block or a procedure, where a commit is allowed.
\set VERBOSITY sqlstate
DO $$
DECLARE
	token bigint;
BEGIN
	INSERT INTO work VALUES ('from a DO block');
	CALL lockfence.wait_for('job', 'worker', '1 hour', token => token);
	RAISE division_by_zero;
END $$;
SELECT lockfence.force_release('job');

CREATE PROCEDURE pg_temp.write_then_wait() LANGUAGE plpgsql AS $$
DECLARE
	token bigint;
BEGIN
	INSERT INTO work VALUES ('from a procedure');
	CALL lockfence.wait_for('job', 'worker', '1 hour', token => token);
	ROLLBACK;
END $$;
CALL pg_temp.write_then_wait();
SELECT lockfence.force_release('job');

-- Nor when its own argument writes, or an earlier statement of the same message.
CREATE FUNCTION pg_temp.logged(name text) RETURNS text
LANGUAGE sql AS 'INSERT INTO work VALUES (name) RETURNING note';
SELECT lockfence.acquire('job', 'worker', '1 hour') AS token \gset
CALL lockfence.wait_for(pg_temp.logged('job'), 'worker', wait => '20 ms');
INSERT INTO work VALUES ('from one message') \; CALL lockfence.wait_for('job', 'worker', wait => '20 ms');
SELECT * FROM work;

-- It leaves alone a transaction that has not written, too.
DO $$
DECLARE
	token bigint;
BEGIN
	PERFORM set_config('application_name', 'kept', true), pg_advisory_xact_lock(7301);
	CALL lockfence.wait_for('other job', 'worker', '1 hour', token => token);
	ASSERT current_setting('application_name') = 'kept';
	ASSERT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7301);
END $$;
SELECT lockfence.release('job', :token), lockfence.force_release('other job');
\set VERBOSITY default

-- Every isolation level, read-only too.
CREATE FUNCTION pg_temp.cycle() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
	token bigint := lockfence.acquire('job', 'worker', '1 hour');
BEGIN
	RETURN lockfence.is_held('job', token) AND lockfence.renew('job', token)
		AND lockfence.release('job', token) AND NOT lockfence.is_held('job', token);
END $$;
BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
SELECT pg_temp.cycle(), pg_temp.cycle();
COMMIT;
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SELECT pg_temp.cycle(), pg_temp.cycle();
COMMIT;
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT pg_temp.cycle(), pg_temp.cycle();
COMMIT;

-- A grant outlives the exception block that made it.
DO $$
BEGIN
	PERFORM lockfence.acquire('job', 'worker', '1 hour');
	RAISE division_by_zero;
EXCEPTION WHEN division_by_zero THEN
	NULL;
END $$;
SELECT lockfence.force_release('job');

-- After a write, release waits for the end of the transaction, of either kind.
SELECT lockfence.acquire('job', 'worker', '1 hour') AS token \gset
BEGIN;
INSERT INTO work VALUES ('committed');
SELECT lockfence.release('job', :token + 1), lockfence.release('job', :token);
SELECT lockfence.is_held('job', :token), lockfence.try_acquire('job', 'next');
COMMIT;
SELECT lockfence.acquire('job', 'worker', '1 hour') AS token \gset
BEGIN;
INSERT INTO work VALUES ('rolled back');
SELECT lockfence.release('job', :token, min_hold => '2 hours');
ROLLBACK;
SELECT lockfence.is_held('job', :token);
SELECT token, expires_at - acquired_at FROM lockfence.locks WHERE name = 'job';
SELECT lockfence.force_release('job');

-- A savepoint's end neither hastens nor undoes it.
SELECT lockfence.acquire('job', 'worker', '1 hour') AS token \gset
BEGIN;
INSERT INTO work VALUES ('committed');
SAVEPOINT attempt;
SELECT lockfence.release('job', :token);
ROLLBACK TO attempt;
RELEASE attempt;
SELECT lockfence.is_held('job', :token);
COMMIT;
SELECT lockfence.is_held('job', :token);

-- A write counts from inside a savepoint that has been released.
SELECT lockfence.acquire('job', 'worker', '1 hour') AS token \gset
BEGIN;
SAVEPOINT attempt;
INSERT INTO work VALUES ('committed');
RELEASE attempt;
SAVEPOINT attempt;
SELECT lockfence.release('job', :token);
SELECT lockfence.is_held('job', :token);
COMMIT;
SELECT lockfence.is_held('job', :token);

-- One transaction may release more locks than there are connections.
SELECT count(lockfence.acquire('many ' || n, 'worker', '1 hour', durable => false))
FROM generate_series(1, 500) AS n;
BEGIN;
INSERT INTO work VALUES ('committed');
SELECT count(*) FILTER (WHERE lockfence.release(name, token)) FROM lockfence.locks WHERE name LIKE 'many %';
SELECT count(*) FROM lockfence.locks WHERE name LIKE 'many %';
COMMIT;
SELECT count((lockfence.watch('many ' || n, NULL, '0')).token) FROM generate_series(1, 500) AS n;
SELECT note, count(*) FROM work GROUP BY note;

-- Objects of the caller's that share a name with the extension's, or with an
-- operator it might use, change nothing.
CREATE TEMP TABLE leases (LIKE lockfence.leases);
CREATE TEMP SEQUENCE tokens;
CREATE SCHEMA lock_lookalikes;
CREATE FUNCTION lock_lookalikes.never(text, text) RETURNS boolean RETURN false;
CREATE OPERATOR lock_lookalikes.= (LEFTARG = text, RIGHTARG = text, FUNCTION = lock_lookalikes.never);
SET search_path = pg_temp, lock_lookalikes, pg_catalog;
SELECT lockfence.acquire('job', 'worker', '1 hour') AS later \gset
SELECT :later > :token, lockfence.try_acquire('job', 'second'), (SELECT count(*) FROM leases);
SELECT holder FROM lockfence.locks WHERE token = :later;
SELECT lockfence.release('job', :later);
RESET search_path;
SET client_min_messages = warning;
DROP SCHEMA lock_lookalikes CASCADE;
