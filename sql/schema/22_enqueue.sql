
-- Places in the queues that take no connection

CREATE FUNCTION lockfence.enqueue(requests jsonb, wait interval = '0')
RETURNS TABLE (id text, state text, token bigint, names text[], place integer, retry_in float8,
               sqlstate text, detail text) ROWS 10
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_enqueue';
COMMENT ON FUNCTION lockfence.enqueue IS 'queues new requests, keeps the places of the rest, and says how each stands';

CREATE FUNCTION lockfence.withdraw(requests jsonb)
RETURNS TABLE (id text, withdrawn boolean, token bigint) ROWS 10
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_withdraw';
COMMENT ON FUNCTION lockfence.withdraw IS 'gives up places and unclaimed grants; false if a grant has been reported';
