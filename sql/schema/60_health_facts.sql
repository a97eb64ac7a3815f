
-- What the view health judges

CREATE FUNCTION lockfence.health_facts(
    OUT library_version text,
    OUT min_standbys integer,   -- 0 if it is automatic
    OUT configured integer,     -- confirmations that synchronous_standby_names asks for
    OUT listed integer,         -- other nodes that it names
    OUT standbys integer,       -- streaming and promotable, synchronous or not
    OUT synchronous integer,    -- streaming and able to confirm, promotable or not
    OUT unpromotable integer[], -- WAL sender pids of those that only confirm
    OUT receiving boolean,      -- this server streams from another
    OUT keeper_runs boolean,
    OUT free_slots integer,
    OUT keepers integer)
AS 'MODULE_PATHNAME', 'lockfence_health_facts'
LANGUAGE c VOLATILE PARALLEL RESTRICTED;

COMMENT ON FUNCTION lockfence.health_facts() IS 'internal: what the view health judges';

CREATE FUNCTION lockfence.sample_token(tbl oid) RETURNS bigint
LANGUAGE c STRICT VOLATILE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'lockfence_sample_token';
COMMENT ON FUNCTION lockfence.sample_token IS 'internal: the highest token in a protected table''s last pages';
GRANT EXECUTE ON FUNCTION lockfence.sample_token TO PUBLIC;

-- What a restore without our tables leaves behind. Both views pass over a subscriber's tables,
-- whose tokens and fences are the publisher's.

CREATE VIEW lockfence.tables_ahead_of_counter AS
WITH fence AS MATERIALIZED (
    SELECT coalesce(pg_partition_root(tgrelid)::oid, tgrelid) AS root,
           array_agg(tgrelid) AS members,
           bool_or(tgname = '~lockfence') AS made_by_protect
    FROM pg_trigger
    WHERE tgfoid = 'lockfence.fence()'::regprocedure AND tgtype & 1 = 1
    GROUP BY root
    HAVING NOT bool_or(tgrelid IN (SELECT srrelid FROM pg_subscription_rel))
)
-- Other tables may take their tokens from elsewhere. protect always leaves a mark.
SELECT table_name, lock IS NOT NULL OR (made_by_protect AND mark.highest IS NULL) AS was_restored
FROM lockfence.fences
JOIN fence ON root = table_name
CROSS JOIN LATERAL (
    SELECT max(token) AS highest
    FROM (SELECT token FROM lockfence.fence_marks AS m WHERE m.table_name = root
          ORDER BY has_key, key LIMIT 100) AS some_marks
) AS mark
WHERE coalesce(mark.highest, (SELECT max(lockfence.sample_token(member)) FROM unnest(members) AS member))
      > (SELECT last_value - (NOT is_called)::integer FROM lockfence.tokens);
COMMENT ON VIEW lockfence.tables_ahead_of_counter IS 'internal: protected tables that would refuse the next token';

CREATE VIEW lockfence.tables_without_fence AS
SELECT c.oid::regclass AS table_name
FROM pg_class AS c
JOIN pg_attribute ON attrelid = c.oid AND attname = 'fence_token' AND atttypid = 'bigint'::regtype
WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
  AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid = 'lockfence.fence()'::regprocedure)
  AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid);
COMMENT ON VIEW lockfence.tables_without_fence IS 'internal: tables that look as if they had been protected';
