
-- Policies

CREATE TABLE lockfence.lock_policies (
    prefix text COLLATE "C" PRIMARY KEY,
    roles name[],  -- by name, so that a dump restores where they are absent
    max_ttl interval,
    delay interval,
    full_history boolean NOT NULL
) USING heap WITH (vacuum_truncate = off);
COMMENT ON TABLE lockfence.lock_policies IS 'internal: the rows of the view policies';
SELECT pg_catalog.pg_extension_config_dump('lockfence.lock_policies', '');

CREATE TRIGGER announce_change AFTER INSERT OR UPDATE OR DELETE ON lockfence.lock_policies
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.lock_policies IS 'the keeper remembers policies';
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.lock_policies
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.lock_policies IS 'locks belong to one database';
ALTER TABLE lockfence.lock_policies
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;

CREATE VIEW lockfence.policies AS
SELECT prefix, roles, max_ttl, delay, full_history FROM lockfence.lock_policies;
COMMENT ON VIEW lockfence.policies IS 'the rules for lock names; the longest matching prefix applies';
GRANT SELECT ON lockfence.policies TO PUBLIC;

CREATE FUNCTION lockfence.set_policy(
    prefix text, roles name[] = NULL, max_ttl interval = NULL, delay interval = NULL,
    full_history boolean = false)
RETURNS void LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'lockfence_set_policy';
COMMENT ON FUNCTION lockfence.set_policy IS 'for administrators: sets or replaces the policy of a prefix';

CREATE FUNCTION lockfence.drop_policy(prefix text)
RETURNS boolean LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'lockfence_drop_policy';
COMMENT ON FUNCTION lockfence.drop_policy IS 'for administrators: removes the policy of a prefix; false if it has none';

REVOKE ALL ON FUNCTION lockfence.set_policy, lockfence.drop_policy FROM PUBLIC;
