
-- The keeper's tables

-- An earlier library refuses a lock table with a column that it does not know.
ALTER TABLE lockfence.leases ADD reserved boolean;

ALTER TABLE lockfence.origin ADD counter bigint, ADD recorded_at timestamptz;
COMMENT ON TABLE lockfence.origin IS 'internal: where and when the counter was last recorded';
UPDATE lockfence.origin
SET counter = (SELECT last_value - (NOT is_called)::integer FROM lockfence.tokens), recorded_at = clock_timestamp();
