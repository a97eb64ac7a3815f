-- guard, and fences that are tied to a lock.
\set VERBOSITY sqlstate
SET lockfence.timeout = '60s';
CREATE TABLE unfenced (note text);
CREATE TABLE billing (tenant int, fence_token bigint);
SELECT lockfence.protect('billing');
SELECT lockfence.acquire('fence-a', 'me', '1 hour') AS a \gset
SELECT lockfence.acquire('fence-b', 'me', '1 hour') AS b \gset

SELECT lockfence.guard('fence-a', :b);
SELECT lockfence.guard('fence-free', :a);

-- Alone under autocommit, neither call has any effect.
SELECT lockfence.guard('fence-a', :a);
SELECT lockfence.use_token(:a);
BEGIN; SELECT lockfence.guard('fence-a', :a); COMMIT;
SELECT lockfence.use_token(:a) \; DELETE FROM billing;
DO $$BEGIN PERFORM lockfence.use_token(1); DELETE FROM billing; END$$;
WITH guarded AS (SELECT lockfence.guard('fence-a', :a)) DELETE FROM billing USING guarded;
CREATE FUNCTION pg_temp.write() RETURNS void LANGUAGE sql
AS $$INSERT INTO unfenced VALUES (''); DELETE FROM unfenced$$;
SELECT lockfence.guard('fence-a', :a), pg_temp.write();

-- The last guard sets the token.
BEGIN;
SELECT lockfence.guard('fence-b', :b), lockfence.guard('fence-a', :a);
INSERT INTO billing VALUES (1) RETURNING fence_token = :a AS stamped;
COMMIT;

-- Each guard is checked at commit, needs no trigger, and cannot be checked early instead.
BEGIN;
SELECT lockfence.guard('fence-a', :a), lockfence.guard('fence-b', :b);
INSERT INTO unfenced VALUES ('lost');
SET CONSTRAINTS ALL IMMEDIATE;
SELECT lockfence.force_release('fence-a');
COMMIT;

-- A guard goes with its savepoint.
SELECT lockfence.acquire('fence-a', 'me', '1 hour') AS a \gset
BEGIN;
SAVEPOINT s;
SELECT lockfence.guard('fence-a', :a);
ROLLBACK TO s;
SELECT lockfence.force_release('fence-a');
INSERT INTO unfenced VALUES ('kept');
COMMIT;
SELECT * FROM unfenced;

-- Tied to a lock, the fence refuses a made-up token and another lock's, though they are higher.
SELECT lockfence.acquire('fence-a', 'me', '1 hour') AS a \gset
SELECT lockfence.acquire('fence-c', 'me', '1 hour') AS c \gset
SELECT lockfence.protect('billing', lock => 'fence-a');
SELECT * FROM lockfence.fences;
INSERT INTO billing VALUES (1, 9223372036854775807);
INSERT INTO billing VALUES (1, :c);
SELECT lockfence.raise_fence('billing', :c);
BEGIN; SELECT lockfence.use_token(:c); TRUNCATE billing; ROLLBACK;
INSERT INTO billing VALUES (1, :a);

-- The write is guarded again after its first attempt was rolled back.
BEGIN;
SAVEPOINT s;
INSERT INTO billing VALUES (2, :a);
ROLLBACK TO s;
INSERT INTO billing VALUES (2, :a);
SELECT lockfence.force_release('fence-a');
COMMIT;
INSERT INTO billing VALUES (2, :a);
SELECT count(*) FROM billing;

-- One lock for each key.
SELECT lockfence.protect('billing', per => 'tenant', lock => 'fence-{key}/{key}');
SELECT lockfence.acquire('fence-1/1', 'me', '1 hour') AS one \gset
SELECT lockfence.acquire('fence-2/2', 'me', '1 hour') AS two \gset
INSERT INTO billing VALUES (2, :two), (1, :one);
INSERT INTO billing VALUES (1, :two);
UPDATE billing SET tenant = 2, fence_token = :two WHERE tenant = 1;
SELECT lockfence.raise_fence('billing', :two, '1');
SELECT lockfence.raise_fence('billing', :two, '02');

-- A row takes the token of the guard on its own lock, but none from an earlier row.
BEGIN;
SELECT lockfence.guard('fence-1/1', :one), lockfence.guard('fence-2/2', :two);
UPDATE billing SET fence_token = NULL;
SELECT DISTINCT tenant, fence_token = :one AS one, fence_token = :two AS two FROM billing ORDER BY 1;
UPDATE billing SET tenant = 3 - tenant;
SELECT DISTINCT tenant, fence_token = :one AS one, fence_token = :two AS two FROM billing ORDER BY 1;
DELETE FROM billing;
INSERT INTO billing VALUES (3);
ROLLBACK;
BEGIN;
INSERT INTO billing VALUES (1, :one);
DELETE FROM billing WHERE tenant = 1;
ROLLBACK;

-- A shared grant sets no token, and a table that is tied to its lock refuses it.
SELECT lockfence.acquire_shared('fence-3/3', 'reader', '1 hour') AS shared \gset
BEGIN;
SELECT lockfence.guard('fence-3/3', :shared);
INSERT INTO billing VALUES (3);
ROLLBACK;
BEGIN;
SELECT lockfence.guard('fence-1/1', :one), lockfence.guard('fence-3/3', :shared);
SELECT current_setting('lockfence.token')::bigint = :one AS unchanged;
INSERT INTO billing VALUES (3);
ROLLBACK;
INSERT INTO billing VALUES (3, :shared);
SELECT :'LAST_ERROR_MESSAGE' LIKE '%gives no right to write%' AS says_why;
BEGIN; SELECT lockfence.use_token(:shared); INSERT INTO billing VALUES (3); ROLLBACK;
SELECT lockfence.raise_fence('billing', :shared, '3');
SELECT lockfence.release('fence-3/3', :shared);

SELECT lockfence.protect('billing', per => 'tenant', lock => repeat('x', 507) || '{key}');
INSERT INTO billing VALUES (100000, :two);

SELECT bool_and(lockfence.force_release(name))
FROM unnest('{fence-b,fence-c,fence-1/1,fence-2/2}'::text[]) name;
DROP TABLE unfenced, billing;
