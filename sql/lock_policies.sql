-- Policies and the history, from one session.
\pset format unaligned
\pset tuples_only on
\pset null NULL
\set VERBOSITY terse
SET lockfence.timeout = '60s';
SET intervalstyle = postgres;
CREATE ROLE regress_team;
CREATE ROLE regress_member IN ROLE regress_team;
CREATE ROLE regress_outsider;
GRANT USAGE ON SCHEMA lockfence TO regress_team, regress_outsider;

CREATE FUNCTION pg_temp.outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE 'SELECT FROM lockfence.' || call;
	RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;

SET ROLE regress_outsider;
SELECT lockfence.acquire('p/early', 'before', '1 hour', request_id => 'r') AS early \gset
SELECT pg_temp.outcome($$set_policy('')$$), pg_temp.outcome($$drop_policy('')$$);
RESET ROLE;

-- A change applies once committed
BEGIN;
SELECT lockfence.set_policy('p/', roles => '{regress_team}', max_ttl => '1 minute');
SELECT lockfence.set_policy('p/open/');
SELECT lockfence.set_policy('p/open/a/short', max_ttl => '1 second');
SELECT lockfence.acquire('p/uncommitted', 'a', '1 hour') > 0;
COMMIT;
SELECT * FROM lockfence.policies ORDER BY prefix;

-- Roles bind every way of acquiring and renewing; the longest prefix applies, byte for byte
SET ROLE regress_outsider;
SELECT call, pg_temp.outcome(call) FROM unnest(ARRAY[
	$$acquire('p/a', 'x')$$, $$try_acquire('p/a', 'x', durable => false)$$, $$acquire_shared('p/a', 'x')$$,
	$$acquire_all('{p/open/set,p/a}', 'x')$$, $$acquire_any('{p/open/set,p/a}', 'x')$$,
	$$acquire_once('p/a', 'run', 'x')$$, $$acquire('p/early', 'before', request_id => 'r')$$,
	$$acquire('p/opens', 'x')$$, $$acquire('p/open/z', 'x', '1 hour')$$, $$acquire('P/a', 'x', '1 hour')$$,
	$$acquire('p', 'x', '1 hour')$$, $$acquire('p/open/a/shorter', 'x', '2 seconds')$$
]) AS call;
SELECT pg_temp.outcome(format($$renew('p/early', %s, '1 second')$$, :early));
SELECT lockfence.release('p/early', :early);
SELECT count(*) FROM lockfence.locks WHERE name IN ('p/a', 'p/open/set');

-- So does max_ttl, for a min_hold too
SET ROLE regress_member;
SELECT lockfence.acquire('p/a', 'x', '1 minute', request_id => 'r') AS token \gset
SELECT regexp_replace(call, '\d+(?=\]?,)', 'T'), pg_temp.outcome(call) FROM unnest(ARRAY[
	$$acquire('p/b', 'x', '61 seconds')$$, $$acquire('p/a', 'x', '61 seconds', request_id => 'r')$$,
	format($$renew('p/a', %s, '61 seconds')$$, :token), format($$renew_all('{p/a}', ARRAY[%s], '61 seconds')$$, :token),
	format($$release('p/a', %s, '61 seconds')$$, :token), format($$renew('p/a', %s, '60 seconds')$$, :token)
]) AS call;
RESET ROLE;
SELECT lockfence.renew(name, token) FROM lockfence.locks WHERE name = 'p/uncommitted';

-- A delay follows any end but a release, and force_release does not lift it
SELECT lockfence.set_policy('p/slow', delay => '1 hour', full_history => true);
SELECT lockfence.release('p/slow', lockfence.acquire('p/slow', 'first'));
SELECT lockfence.acquire('p/slow', 'second', '1 hour') AS token \gset
SELECT lockfence.force_release('p/slow'), lockfence.force_release('p/slow');
SELECT lockfence.is_held('p/slow', :token), lockfence.try_acquire('p/slow', 'third'),
       lockfence.try_acquire_shared('p/slow', 'third');
SELECT token, expires_in > '59 minutes' FROM lockfence.locks WHERE name = 'p/slow';
SELECT lockfence.drop_policy('p/slow'), lockfence.drop_policy('p/slow');
SELECT lockfence.force_release('p/slow');

-- The history has releases only where a policy asks
SELECT lockfence.release('p/slow', lockfence.acquire('p/slow', 'third'));
SELECT lockfence.acquire_shared('p/slow', 'fourth', '1 minute') AS token \gset
SELECT lockfence.force_release('p/slow');
SELECT mode, holder, owner = current_user, reason, ended_by = current_user,
       acquired_at = renewed_at AND renewed_at <= ended_at
FROM lockfence.history WHERE name = 'p/slow' ORDER BY token;

-- A guard tells what the history knows
CREATE FUNCTION pg_temp.why(name text, token bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	detail text;
BEGIN
	PERFORM lockfence.guard(name, token);
	RETURN 'live';
EXCEPTION WHEN SQLSTATE 'LF001' THEN
	GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
	RETURN replace(regexp_replace(detail, 'at \d[-+\d :.]*\d', 'at TIME', 'g'), current_user::text, 'ADMIN');
END
$$;
SELECT pg_temp.why('p/slow', :token);

SELECT call, pg_temp.outcome(call) FROM unnest(ARRAY[
	$$set_policy(NULL)$$, $$set_policy(repeat('x', 513))$$, $$set_policy('x', '{regress_nobody}')$$,
	$$set_policy('x', '{NULL}')$$, $$set_policy('x', max_ttl => '1 ms')$$, $$set_policy('x', delay => '1 month')$$,
	$$set_policy('x', delay => '-1 s')$$, $$set_policy('x', full_history => NULL)$$, $$drop_policy(NULL)$$
]) AS call;

SELECT count(lockfence.drop_policy(prefix)) FROM lockfence.policies;
SELECT bool_and(lockfence.force_release(name)) FROM lockfence.locks WHERE name ILIKE 'p%';
REVOKE USAGE ON SCHEMA lockfence FROM regress_team, regress_outsider;
DROP ROLE regress_member, regress_team, regress_outsider;
