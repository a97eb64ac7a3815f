
-- The automatic quorum

-- It is not dumped, since a restored database has its own standbys or none.
CREATE TABLE lockfence.standby_memory (since timestamptz NOT NULL DEFAULT pg_catalog.now());
ALTER TABLE lockfence.standby_memory REPLICA IDENTITY FULL;
COMMENT ON TABLE lockfence.standby_memory IS 'internal: has a row once the database has had a synchronous standby';

CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.standby_memory
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.standby_memory IS 'standbys belong to one server';
ALTER TABLE lockfence.standby_memory ENABLE REPLICA TRIGGER discard_replicated;

CREATE FUNCTION lockfence.quorum_facts(
    OUT automatic boolean,    -- the min_standbys in force is -1
    OUT catching_up integer)  -- standbys that are connected, and do not stream yet
LANGUAGE c VOLATILE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'lockfence_quorum_facts';
COMMENT ON FUNCTION lockfence.quorum_facts IS 'internal: what the view health judges, besides health_facts';
GRANT EXECUTE ON FUNCTION lockfence.quorum_facts TO PUBLIC;

-- The keeper sees to this from now on, but it starts only with the first lock call.
INSERT INTO lockfence.standby_memory
SELECT FROM lockfence.health_facts(), lockfence.quorum_facts()
WHERE synchronous > pg_catalog.cardinality(unpromotable) AND (automatic OR min_standbys > 0);
