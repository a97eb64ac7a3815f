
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
