-- Every argument of every lock call: NULL, empty, at and past its limits,
-- multi-byte and full of quotes.
\pset format unaligned
\pset tuples_only on
\pset null NULL

-- Runs a call with sound arguments, but for one, which it sets to an SQL
-- expression. Returns "ok" or the error.
CREATE TEMP TABLE calls (routine text, arguments jsonb);
INSERT INTO calls
SELECT routine, '{"name": "subject", "holder": "h", "ttl": "1 hour", "wait": "0",
                  "request_id": "r", "ephemeral": "f"}'::jsonb || more::jsonb
FROM (VALUES ('acquire', '{"durable": "t"}'), ('try_acquire', '{"durable": "t"}'),
             ('wait_for', '{"token": "0"}')) AS acquiring (routine, more);
INSERT INTO calls VALUES
	('renew', '{"name": "subject", "token": "1", "ttl": "1 hour"}'),
	('release', '{"name": "subject", "token": "1", "min_hold": "0"}'),
	('is_held', '{"name": "subject", "token": "1"}'),
	('watch', '{"name": "subject", "known_token": "1", "wait": "0"}'),
	('force_release', '{"name": "subject", "token": "1"}'),
	('advance_tokens', '{"above": "0"}');

CREATE FUNCTION pg_temp.attempt(call calls, argument text, expression text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('%s lockfence.%s(%s)',
		CASE call.routine WHEN 'wait_for' THEN 'CALL' ELSE 'SELECT' END, call.routine,
		(SELECT string_agg(format('%I => %s', key,
			CASE key WHEN argument THEN expression ELSE quote_literal(value) END), ', ')
		 FROM jsonb_each_text(call.arguments)));
	PERFORM lockfence.force_release(name) FROM lockfence.locks WHERE name <> 'bystander';
	RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLSTATE || ' ' || SQLERRM;
END $$;

-- Tries the expression in every call that has the argument, and groups the
-- calls by what came of it.
CREATE FUNCTION pg_temp.try(argument text, expression text) RETURNS SETOF text
LANGUAGE sql AS $$
	WITH attempts AS MATERIALIZED (
		SELECT routine, pg_temp.attempt(calls, argument, expression) AS outcome
		FROM calls WHERE arguments ? argument)
	SELECT format('%s: %s', outcome, string_agg(routine, ', ' ORDER BY routine COLLATE "C"))
	FROM attempts GROUP BY outcome ORDER BY outcome COLLATE "C"
$$;

SELECT lockfence.acquire('bystander', 'h', '1 hour') AS bystander \gset
CREATE TEMP VIEW state AS
SELECT (SELECT array_agg((name, holder, token, expires_at)) FROM lockfence.locks
        WHERE name IN ('bystander', 'subject'))::text AS locks,
       grants, renewals, releases
FROM lockfence.stats;
SELECT state::text AS before FROM state \gset

-- NULL
SELECT pg_temp.try('name', 'NULL');
SELECT pg_temp.try('holder', 'NULL');
SELECT pg_temp.try('ephemeral', 'NULL');
SELECT pg_temp.try('durable', 'NULL');
SELECT pg_temp.try('above', 'NULL');

-- Empty, and one byte too long. The last character straddles the limit.
SELECT pg_temp.try('name', $$''$$);
SELECT pg_temp.try('name', $$repeat('n', 513)$$);
SELECT pg_temp.try('name', $$repeat('n', 511) || 'é'$$);
SELECT pg_temp.try('name', $$repeat('n', 1000000)$$);
SELECT pg_temp.try('holder', $$''$$);
SELECT pg_temp.try('holder', $$repeat('h', 257)$$);
SELECT pg_temp.try('holder', $$repeat('h', 255) || 'é'$$);
SELECT pg_temp.try('request_id', $$''$$);
SELECT pg_temp.try('request_id', $$repeat('r', 129)$$);
SELECT pg_temp.try('request_id', $$repeat('r', 127) || 'é'$$);

-- Durations past their limits
SELECT pg_temp.try('ttl', $$'0'$$);
SELECT pg_temp.try('ttl', $$'9999 us'$$);
SELECT argument, pg_temp.try(argument, quote_literal(duration)), duration
FROM unnest(ARRAY['ttl', 'wait', 'min_hold']) AS argument,
     unnest(ARRAY['-1 us', '31 days 1 us', '744 hours 1 us', '1 day -25 hours',
                  '1 month', '1 month -29 days', '-1 month 31 days',
                  '213503983 days',  -- 16 hours, if microseconds wrap at 64 bits
                  '-2147483648 days', '31 days 9223372036854775807 us']) AS duration;

-- Before PostgreSQL 17 an infinite interval cannot even be written.
SELECT bool_and(left(outcome, 5) =
                CASE WHEN current_setting('server_version_num')::int < 170000
                     THEN '22007' ELSE '22023' END)
FROM unnest(ARRAY['ttl', 'wait', 'min_hold']) AS argument,
     unnest(ARRAY['infinity', '-infinity']) AS duration,
     pg_temp.try(argument, quote_literal(duration)) AS outcome;

SELECT pg_temp.try('above', '-1');
SELECT pg_temp.try('above', '4503599627370497');

-- Ten seconds sent as nanoseconds get a hint about units.
SELECT lockfence.acquire('subject', 'h', '10000000000');

-- A bad argument is refused before a sound token takes effect.
\set VERBOSITY sqlstate
SELECT lockfence.renew('bystander', :bystander, '32 days');
SELECT lockfence.release('bystander', :bystander, '32 days');
\set VERBOSITY default

-- None of that changed anything.
SELECT state::text = :'before' FROM state;

-- NULL where some calls take it as their default
SELECT pg_temp.try('ttl', 'NULL');
SELECT pg_temp.try('wait', 'NULL');
SELECT pg_temp.try('token', 'NULL');
SELECT pg_temp.try('request_id', 'NULL');
SELECT pg_temp.try('min_hold', 'NULL');
SELECT pg_temp.try('known_token', 'NULL');

-- At the limits
SELECT pg_temp.try('name', $$'n'$$);
SELECT pg_temp.try('name', $$repeat('é', 256)$$);
SELECT pg_temp.try('holder', $$repeat('é', 128)$$);
SELECT pg_temp.try('request_id', $$repeat('é', 64)$$);
SELECT pg_temp.try('ttl', $$'31 days'$$);
SELECT pg_temp.try('wait', $$'31 days'$$);
SELECT pg_temp.try('min_hold', $$'31 days'$$);
SELECT pg_temp.try('token', '-9223372036854775807');
SELECT pg_temp.try('known_token', '9223372036854775807');
SELECT lockfence.renew('bystander', :bystander, '10 ms');

-- A day is 86,400 seconds, even in a time zone where summer starts next week.
SELECT format('STD0DST,%s,%s', (today + 7) % 365, (today + 100) % 365) AS zone
FROM CAST(extract(doy FROM now()) AS int) AS today \gset
SET timezone = :'zone';
SELECT now() + '31 days' = now() + '743 hours';
SELECT count(lockfence.acquire('ttl ' || ttl, 'h', ttl::interval))
FROM unnest(ARRAY['1 day', '31 days', '2 days -47 hours']) AS ttl;
SELECT name, extract(epoch FROM expires_at) - extract(epoch FROM acquired_at),
       lockfence.release(name, token)
FROM lockfence.locks WHERE name LIKE 'ttl %' ORDER BY 2;
RESET timezone;

-- Text is kept and compared byte for byte: each of these is a lock of its
-- own, and serves as holder and request id too.
CREATE TEMP TABLE texts (body text COLLATE "C", token bigint);
INSERT INTO texts VALUES
	('case'), ('CASE'), ('case '), (' '), ('é'), (E'e\xcc\x81'), ('鍵'), ('🔒'), ('NULL'),
	($$it's$$), ('"quoted"'), ('back\slash'), (E'two\nlines'), (E'\x1b[31m'), ('%s%n%m'),
	($$'); DROP TABLE texts; --$$), ('$1'), ('{key}'),
	(repeat('x', 127) || 'a'), (repeat('x', 127) || 'b');
UPDATE texts SET token = lockfence.acquire(body, body, '1 hour', request_id => body);
SELECT count(*), count(DISTINCT token) FROM texts;
SELECT count(*) FROM texts JOIN lockfence.locks USING (token)
WHERE name COLLATE "C" = body AND holder COLLATE "C" = body;
SELECT bool_and(lockfence.try_acquire(body, body, '1 hour', request_id => body) = token),
       bool_and(lockfence.try_acquire(body, body) IS NULL),
       bool_and((lockfence.watch(body, NULL, '0')).holder = body),
       bool_and(lockfence.is_held(body, token)), bool_and(lockfence.renew(body, token))
FROM texts;
\set VERBOSITY terse
SELECT lockfence.acquire('%s%n%m', 'h');
\set VERBOSITY default
SELECT bool_and(lockfence.release(body, token)) FROM texts;

-- Nothing is cut: the last byte counts.
SELECT lockfence.acquire(repeat('n', 511) || 'a', repeat('h', 255) || 'a', '1 hour') AS long_a,
       lockfence.acquire(repeat('n', 511) || 'b', repeat('h', 255) || 'b', '1 hour',
                         request_id => repeat('r', 127) || 'b') AS long_b \gset
SELECT lockfence.try_acquire(repeat('n', 511) || 'b', repeat('h', 255) || holder,
                             request_id => repeat('r', 127) || id) = :long_b
FROM (VALUES ('b', 'b'), ('a', 'b'), ('b', 'a')) AS retries (holder, id);
SELECT octet_length(name), right(name, 2), octet_length(holder), right(holder, 2),
       lockfence.release(name, token)
FROM lockfence.locks WHERE token IN (:long_a, :long_b) ORDER BY token;

-- An argument that is stored compressed is measured by its real length.
CREATE TEMP TABLE stored AS SELECT repeat('n', 5000) AS body;
SELECT pg_column_size(body) < 512 FROM stored;
\set VERBOSITY sqlstate
SELECT lockfence.acquire(body, 'h') FROM stored;

SELECT lockfence.release('bystander', :bystander);
