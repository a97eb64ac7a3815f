-- Run once, from one session.
\pset format unaligned
\pset tuples_only on
\pset null NULL
\set VERBOSITY terse
SET lockfence.timeout = '60s';
SET intervalstyle = postgres;
SET timezone = UTC;

SELECT * FROM lockfence.acquire_once('bill', 'monday', 'a', '1 hour', request_id => 'r') \gset
\echo :state
SELECT * FROM lockfence.acquire_once('bill', 'monday', 'b');
SELECT state, token = :token FROM lockfence.acquire_once('bill', 'monday', 'a', '1 hour', request_id => 'r');

-- A rollback takes the record back, also to a savepoint
BEGIN;
SELECT lockfence.complete('bill', 'monday', :token);
SELECT current_setting('lockfence.token')::bigint = :token;
ROLLBACK;
BEGIN;
SAVEPOINT work;
SELECT lockfence.complete('bill', 'monday', :token);
SELECT * FROM lockfence.acquire_once('bill', 'monday', 'b');
ROLLBACK TO work;
COMMIT;
SELECT count(*) FROM lockfence.runs;

-- A stale token cannot complete, nor one that goes stale before the commit
\set VERBOSITY sqlstate
SELECT lockfence.complete('bill', 'monday', :token + 1);
BEGIN;
SELECT lockfence.complete('bill', 'monday', :token);
SELECT lockfence.force_release('bill');
COMMIT;
SELECT lockfence.complete('bill', 'monday', :token);
\set VERBOSITY terse
SELECT * FROM lockfence.acquire_once('bill', 'monday', 'b', '1 hour') \gset
\echo :state

-- Done, whether or not the lock is held; a repeated commit fails, even with a dead token
SELECT lockfence.complete('bill', 'monday', :token);
SELECT name, run, holder, token = :token, keep_until - completed_at FROM lockfence.runs;
SELECT * FROM lockfence.acquire_once('bill', 'monday', 'c', wait => '1 day');
SELECT lockfence.complete('bill', 'monday', :token);
\echo :SQLSTATE
SELECT lockfence.release('bill', :token);
SELECT lockfence.complete('bill', 'monday', :token);
SELECT * FROM lockfence.acquire_once('bill', 'monday', 'c');
SELECT count(*) FROM lockfence.locks WHERE name = 'bill';

-- Another run is another matter
SELECT * FROM lockfence.acquire_once('bill', 'tuesday', 'c', '1 hour') \gset
\echo :state

-- Limits
CREATE FUNCTION pg_temp.kept(token bigint, keep interval) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	PERFORM lockfence.complete('bill', 'limit', token, keep);
	RAISE 'accepted';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;
SELECT keep, pg_temp.kept(:token, keep)
FROM unnest('{999 ms, 1 second, 1 month, 100 years, 100 years 1 day, -1 day, 178000000 years, NULL}'::interval[]) AS keep;
SELECT * FROM lockfence.acquire_once('bill', '', 'c');
SELECT * FROM lockfence.acquire_once('bill', repeat('x', 129), 'c');
SELECT * FROM lockfence.acquire_once('bill', NULL, 'c');
BEGIN READ ONLY;
SELECT lockfence.complete('bill', 'tuesday', :token);
ROLLBACK;
SELECT lockfence.acquire_shared('report', 'reader', '1 hour') AS reader \gset
SELECT lockfence.complete('report', 'monday', :reader);
\echo :SQLSTATE
SELECT lockfence.release('report', :reader);

-- Forgetting needs the rights of the role that completed; a policy keeps others from completing
CREATE ROLE regress_once;
GRANT USAGE ON SCHEMA lockfence TO regress_once;
SELECT lockfence.set_policy('bill', roles => '{}');
SET ROLE regress_once;
SELECT lockfence.forget('bill', 'monday');
\echo :SQLSTATE
SELECT lockfence.complete('bill', 'tuesday', :token);
\echo :SQLSTATE
RESET ROLE;
SELECT lockfence.drop_policy('bill');
REVOKE USAGE ON SCHEMA lockfence FROM regress_once;
DROP ROLE regress_once;

SELECT lockfence.release('bill', :token);
SELECT lockfence.forget('bill', 'monday'), lockfence.forget('bill', 'monday');
SELECT * FROM lockfence.acquire_once('bill', 'monday', 'd', '1 hour') \gset
\echo :state
SELECT lockfence.release('bill', :token);
