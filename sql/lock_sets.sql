-- Many locks in one call, from one session.
\pset format unaligned
\pset tuples_only on
\pset null NULL
\set VERBOSITY terse
SET lockfence.timeout = '60s';

-- A set is ordinary grants under one token, and a repeated name counts once
SELECT lockfence.acquire_all('{s-a,s-b,s-a,s-c}', 'w', '1 hour') AS token \gset
SELECT name, mode, token = :token FROM lockfence.grants WHERE name LIKE 's-%' ORDER BY name;
SELECT lockfence.is_held('s-b', :token), lockfence.renew('s-b', :token), lockfence.release('s-b', :token);

-- All or none, and the error names one that is held
SELECT lockfence.acquire_all('{s-b,s-d,s-c}', 'rival');
\echo :SQLSTATE
SELECT lockfence.try_acquire_all('{s-b,s-d,s-c}', 'rival');
CALL lockfence.wait_for_all('{s-b,s-d,s-c}', 'rival', wait => '10ms');
SELECT count(*) FROM lockfence.grants WHERE holder = 'rival';

-- One lost lock does not stop the rest, and a single token stands for every name
SELECT * FROM lockfence.renew_all('{s-c,s-b,s-a,s-c}', ARRAY[:token], '2 hours');
SELECT name FROM lockfence.grants WHERE expires_in > '1 hour' AND name LIKE 's-%' ORDER BY name;
SELECT * FROM lockfence.renew_all('{s-a,s-c}', ARRAY[:token + 1, :token]);

-- acquire_any takes what is available, in the order given
SELECT name, token > :token FROM lockfence.acquire_any('{s-a,s-e,s-c,s-b,s-d}', 'any', 2, '1 hour');
SELECT name FROM lockfence.acquire_any('{s-a,s-e,s-c,s-b,s-d}', 'any', 5, '1 hour');
SELECT count(*) FROM lockfence.acquire_any('{s-a,s-e}', 'any', wait => '10ms');
SELECT r.* FROM (SELECT array_agg(name ORDER BY name) AS names, array_agg(token ORDER BY name) AS tokens
                 FROM lockfence.grants WHERE holder = 'any') AS mine,
     lockfence.release_all(names, tokens) AS r;

-- In a transaction that has written, the release waits for its end
BEGIN;
SELECT txid_current() > 0;
SELECT * FROM lockfence.release_all('{s-a,s-b,s-c}', ARRAY[:token]);
SELECT lockfence.is_held('s-a', :token), lockfence.is_held('s-c', :token);
SAVEPOINT again;
SELECT lockfence.acquire_all('{s-d,s-c}', 'w', wait => '1 day');
\echo :SQLSTATE
ROLLBACK TO again;
SELECT lockfence.acquire('s-a', 'w', wait => '1 day');
ROLLBACK TO again;
SELECT lockfence.try_acquire('s-a', 'w', wait => '1 day');
SELECT count(*) FROM lockfence.acquire_any('{s-a,s-c}', 'w', wait => '1 day');
COMMIT;
CALL lockfence.wait_for_all('{s-a,s-c}', 'w', '1 hour', request_id => 'r1') \gset

-- A retry gets the same token, but not for a set that it held only in part
SELECT lockfence.acquire_all('{s-c,s-a}', 'w', '1 hour', request_id => 'r1') = :token;
SELECT lockfence.try_acquire_all('{s-a,s-b,s-c}', 'w', request_id => 'r1');
SELECT name, token = :token FROM lockfence.acquire_any('{s-b,s-c}', 'w', 2, request_id => 'r1');

-- Each lock of a set has a guard of its own
BEGIN;
SELECT lockfence.guard('s-a', :token), lockfence.guard('s-c', :token);
SELECT lockfence.force_release('s-c');
\set VERBOSITY sqlstate
COMMIT;
\set VERBOSITY terse

-- Another role's lock fails the whole call, and nothing changes
CREATE ROLE regress_sets;
GRANT USAGE ON SCHEMA lockfence TO regress_sets;
SET ROLE regress_sets;
SELECT lockfence.acquire('s-mine', 'other', '1 hour') AS mine \gset
SELECT * FROM lockfence.release_all('{s-mine,s-a}', ARRAY[:mine, :token]);
\echo :SQLSTATE
SELECT lockfence.release('s-mine', :mine);
RESET ROLE;
REVOKE USAGE ON SCHEMA lockfence FROM regress_sets;
DROP ROLE regress_sets;

-- Bad input changes nothing
CREATE FUNCTION pg_temp.names(n integer) RETURNS text[]
RETURN (SELECT array_agg('s-' || i) FROM generate_series(1, n) AS i);
CREATE FUNCTION pg_temp.outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	row_count bigint;
BEGIN
	EXECUTE 'SELECT count(*) FROM lockfence.' || call INTO row_count;
	RETURN row_count || ' rows';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;
SELECT call, pg_temp.outcome(call) FROM unnest(ARRAY[
	$$acquire_all('{}', 'bad')$$, $$try_acquire_all('{}', 'bad')$$, $$acquire_any('{}', 'bad')$$,
	$$renew_all('{}', '{}')$$, $$release_all('{}', '{1}')$$,
	$$acquire_all(NULL, 'bad')$$, $$acquire_all('{s-1,NULL}', 'bad')$$, $$acquire_all('{s-1,""}', 'bad')$$,
	$$acquire_all(ARRAY['s-1', repeat('x', 513)], 'bad')$$, $$acquire_all('{{s-1},{s-2}}', 'bad')$$,
	$$acquire_all(pg_temp.names(10001), 'bad')$$, $$acquire_any(pg_temp.names(10001), 'bad')$$,
	$$acquire_any('{s-1}', 'bad', 0)$$, $$acquire_any('{s-1}', 'bad', NULL)$$,
	$$renew_all(pg_temp.names(10001), '{1}')$$, $$renew_all('{s-1,s-2,s-3}', '{1,2}')$$,
	$$renew_all('{s-1}', '{}')$$, $$release_all('{s-1,s-2}', '{1,NULL}')$$, $$release_all('{s-1}', NULL)$$
]) AS call;
SELECT count(*) FROM lockfence.grants WHERE holder = 'bad';
SELECT lockfence.release('s-a', :token);

-- The largest call is one commit
SELECT commits FROM lockfence.stats \gset
SELECT lockfence.acquire_all(pg_temp.names(10000), 'big', '1 hour') AS token \gset
SELECT count(*) FILTER (WHERE renewed) FROM lockfence.renew_all(pg_temp.names(10000), ARRAY[:token]);
SELECT count(*) FILTER (WHERE released) FROM lockfence.release_all(pg_temp.names(10000), ARRAY[:token]);
SELECT commits - :commits FROM lockfence.stats;
SELECT count(*) FROM lockfence.locks WHERE name LIKE 's-%';
