
-- Lock calls

CREATE FUNCTION lockfence.acquire(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, durable boolean = true)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire';
COMMENT ON FUNCTION lockfence.acquire IS 'takes a lock and returns its token; fails if it stays held';

CREATE FUNCTION lockfence.try_acquire(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, durable boolean = true)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_try_acquire';
COMMENT ON FUNCTION lockfence.try_acquire IS 'takes a lock and returns its token, or NULL if it stays held';

CREATE PROCEDURE lockfence.wait_for(
    name text, holder text, ttl interval = '10 seconds', wait interval = NULL,
    request_id text = NULL, ephemeral boolean = false, INOUT token bigint = NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_wait_for';
COMMENT ON PROCEDURE lockfence.wait_for IS 'waits for a lock without holding a snapshot';

CREATE FUNCTION lockfence.renew(name text, token bigint, ttl interval = NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_renew';
COMMENT ON FUNCTION lockfence.renew IS 'extends a lease; false if the token is not the live grant';

CREATE FUNCTION lockfence.release(name text, token bigint, min_hold interval = NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_release';
COMMENT ON FUNCTION lockfence.release IS 'ends a grant; false if the token is not the live grant';

CREATE FUNCTION lockfence.is_held(name text, token bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_is_held';
COMMENT ON FUNCTION lockfence.is_held IS 'whether the token is the live grant, confirmed by the quorum';

CREATE FUNCTION lockfence.watch(
    name text, known_token bigint, wait interval, OUT token bigint, OUT holder text)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_watch';
COMMENT ON FUNCTION lockfence.watch IS 'the state of a lock, as soon as its token differs from the known one';

CREATE FUNCTION lockfence.ping()
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_ping';
COMMENT ON FUNCTION lockfence.ping IS 'fails as a grant would if the keeper or the quorum is missing; changes nothing';

CREATE FUNCTION lockfence.force_release(name text, token bigint = NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_force_release';
COMMENT ON FUNCTION lockfence.force_release IS 'for administrators: ends anyone''s grant or min_hold';

CREATE FUNCTION lockfence.advance_tokens(above bigint)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_advance_tokens';
COMMENT ON FUNCTION lockfence.advance_tokens IS 'for administrators: makes every later token exceed a value';

REVOKE ALL ON FUNCTION lockfence.force_release, lockfence.advance_tokens FROM PUBLIC;

-- Sets and shared locks

CREATE FUNCTION lockfence.acquire_all(
    names text[], holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire_all';
COMMENT ON FUNCTION lockfence.acquire_all IS 'takes all of the locks under one token, or none; fails if one stays held';

CREATE FUNCTION lockfence.try_acquire_all(
    names text[], holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_try_acquire_all';
COMMENT ON FUNCTION lockfence.try_acquire_all IS 'takes all of the locks under one token, or none; NULL if one stays held';

CREATE PROCEDURE lockfence.wait_for_all(
    names text[], holder text, ttl interval = '10 seconds', wait interval = NULL,
    request_id text = NULL, ephemeral boolean = false, INOUT token bigint = NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_wait_for_all';
COMMENT ON PROCEDURE lockfence.wait_for_all IS 'waits for all of the locks without holding a snapshot';

CREATE FUNCTION lockfence.acquire_any(
    names text[], holder text, count integer = 1, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false)
RETURNS TABLE (name text, token bigint) ROWS 10
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire_any';
COMMENT ON FUNCTION lockfence.acquire_any IS 'takes up to so many of the locks that are available';

CREATE FUNCTION lockfence.renew_all(
    names text[], tokens bigint[], ttl interval = NULL)
RETURNS TABLE (name text, renewed boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_renew_all';
COMMENT ON FUNCTION lockfence.renew_all IS 'extends many leases in one commit';

CREATE FUNCTION lockfence.release_all(
    names text[], tokens bigint[])
RETURNS TABLE (name text, released boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_release_all';
COMMENT ON FUNCTION lockfence.release_all IS 'ends many grants in one commit';

CREATE FUNCTION lockfence.acquire_shared(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, max_holders integer = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire_shared';
COMMENT ON FUNCTION lockfence.acquire_shared IS 'takes a lock beside its other shared holders; fails if there stays no room';

CREATE FUNCTION lockfence.try_acquire_shared(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, max_holders integer = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_try_acquire_shared';
COMMENT ON FUNCTION lockfence.try_acquire_shared IS 'takes a lock beside its other shared holders; NULL if there stays no room';

CREATE PROCEDURE lockfence.wait_for_shared(
    name text, holder text, ttl interval = '10 seconds', wait interval = NULL,
    request_id text = NULL, ephemeral boolean = false, max_holders integer = NULL,
    INOUT token bigint = NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_wait_for_shared';
COMMENT ON PROCEDURE lockfence.wait_for_shared IS 'waits for a shared grant without holding a snapshot';
