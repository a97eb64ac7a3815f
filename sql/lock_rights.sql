-- Who may make which lock call, and what no ordinary role may touch.
\pset format unaligned
\pset tuples_only on
\pset null NULL
\set VERBOSITY sqlstate

CREATE ROLE regress_lock_owner;
CREATE ROLE regress_lock_member IN ROLE regress_lock_owner;
CREATE ROLE regress_lock_noinherit NOINHERIT IN ROLE regress_lock_owner;
CREATE ROLE regress_lock_other;
CREATE ROLE regress_lock_outsider;
GRANT USAGE ON SCHEMA lockfence TO regress_lock_owner, regress_lock_noinherit, regress_lock_other;

-- Without USAGE on the schema, nothing.
SET ROLE regress_lock_outsider;
SELECT lockfence.acquire('owned', 'outsider');
SELECT count(*) FROM lockfence.locks;

-- USAGE is all that locks and views need.
SET ROLE regress_lock_owner;
SELECT lockfence.acquire('owned', 'worker', '1 hour', request_id => 'r') AS token \gset
SELECT lockfence.renew('owned', :token);
SELECT owner, expires_at AS lease_end FROM lockfence.locks WHERE name = 'owned' \gset
\echo :owner
SELECT count(*) FROM lockfence.waiters;
SELECT grants > 0 FROM lockfence.stats;

-- Another role can look, but can neither renew, release nor retry.
SET ROLE regress_lock_other;
SELECT lockfence.is_held('owned', :token), holder FROM lockfence.watch('owned', NULL, '0');
SELECT lockfence.renew('owned', :token, '2 hours');
SELECT lockfence.release('owned', :token);
SELECT lockfence.release('owned', :token, '1 hour');
SELECT lockfence.try_acquire('owned', 'worker', request_id => 'r');
BEGIN;
SELECT pg_current_xact_id() IS NOT NULL;
SELECT lockfence.release('owned', :token);
COMMIT;

-- A token that is not live is nobody's.
SELECT lockfence.renew('owned', :token + 1), lockfence.release('owned', :token + 1);

-- Membership counts only with the owner's rights, and never as a retry.
SET ROLE regress_lock_noinherit;
SELECT lockfence.renew('owned', :token);
SELECT lockfence.release('owned', :token);
SELECT token = :token, expires_at = :'lease_end' FROM lockfence.locks WHERE name = 'owned';
SET ROLE regress_lock_member;
SELECT lockfence.try_acquire('owned', 'worker', request_id => 'r');
SELECT lockfence.renew('owned', :token);

-- Rights that were taken away are gone at once.
RESET ROLE;
REVOKE regress_lock_owner FROM regress_lock_member;
GRANT USAGE ON SCHEMA lockfence TO regress_lock_member;
SET ROLE regress_lock_member;
SELECT lockfence.renew('owned', :token);
RESET ROLE;
GRANT regress_lock_owner TO regress_lock_member;
SET ROLE regress_lock_member;
SELECT lockfence.release('owned', :token);

-- The owner has no rights over a member's grant; a superuser has.
SELECT lockfence.acquire('owned', 'worker', '1 hour') AS token \gset
SET ROLE regress_lock_owner;
SELECT lockfence.release('owned', :token);
RESET ROLE;
SELECT lockfence.renew('owned', :token), lockfence.release('owned', :token);

-- A grant made in a SECURITY DEFINER function belongs to the function's owner.
CREATE FUNCTION pg_temp.take() RETURNS bigint SECURITY DEFINER
RETURN lockfence.acquire('owned', 'worker', '1 hour');
ALTER FUNCTION pg_temp.take() OWNER TO regress_lock_owner;
SELECT pg_temp.take() AS token \gset
SELECT owner FROM lockfence.locks WHERE name = 'owned';
DROP FUNCTION pg_temp.take();

-- A grant follows its owner through a rename.
ALTER ROLE regress_lock_owner RENAME TO regress_lock_renamed;
SET ROLE regress_lock_renamed;
SELECT lockfence.renew('owned', :token), owner FROM lockfence.locks WHERE name = 'owned';
RESET ROLE;
ALTER ROLE regress_lock_renamed RENAME TO regress_lock_owner;

-- Administrators' calls need a GRANT of their own.
SET ROLE regress_lock_other;
SELECT lockfence.force_release('owned');
SELECT lockfence.advance_tokens(0);
RESET ROLE;
GRANT EXECUTE ON FUNCTION lockfence.force_release, lockfence.advance_tokens TO regress_lock_other;
SET ROLE regress_lock_other;
SELECT lockfence.force_release('owned'), lockfence.advance_tokens(0) >= :token;

-- No ordinary role writes or locks the tables, or moves the sequence.
DELETE FROM lockfence.leases;
TRUNCATE lockfence.leases;
SELECT FROM lockfence.leases FOR UPDATE;
DELETE FROM lockfence.origin;
SELECT nextval('lockfence.tokens');
SELECT setval('lockfence.tokens', 1);
SELECT FROM lockfence.locks FOR UPDATE;
BEGIN;
LOCK lockfence.leases IN SHARE MODE;
ROLLBACK;
BEGIN;
LOCK lockfence.locks IN SHARE MODE;
ROLLBACK;
CREATE TABLE lockfence.intruder ();

-- Users set their own timeout, and not the superuser's settings.
SET lockfence.timeout = '1min';
SET lockfence.min_standbys = 0;
SET lockfence.evict_after = -1;

-- A grant outlives its owner, and can still be seen and ended.
SELECT lockfence.acquire('orphan', 'worker', '1 hour') AS token \gset
RESET ROLE;
DROP OWNED BY regress_lock_other;
DROP ROLE regress_lock_other;
SELECT token = :token FROM lockfence.locks WHERE name = 'orphan';
SET ROLE regress_lock_owner;
SELECT lockfence.release('orphan', :token);
RESET ROLE;
SELECT lockfence.force_release('orphan');

DROP OWNED BY regress_lock_owner, regress_lock_member, regress_lock_noinherit;
DROP ROLE regress_lock_owner, regress_lock_member, regress_lock_noinherit, regress_lock_outsider;
