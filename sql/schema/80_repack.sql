
-- pg_repack follows changes with a row trigger, which the library's direct writes never fire, so it
-- would lose rows. It passes over a table that has no unique key, or a trigger of this name.
CREATE OR REPLACE TRIGGER repack_trigger AFTER TRUNCATE ON lockfence.fence_marks
WHEN (false) EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER repack_trigger ON lockfence.fence_marks IS 'never fires: keep it, so that pg_repack skips this table';
CREATE OR REPLACE TRIGGER repack_trigger AFTER TRUNCATE ON lockfence.completed_runs
WHEN (false) EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER repack_trigger ON lockfence.completed_runs IS 'never fires: keep it, so that pg_repack skips this table';
CREATE OR REPLACE TRIGGER repack_trigger AFTER TRUNCATE ON lockfence.lock_policies
WHEN (false) EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER repack_trigger ON lockfence.lock_policies IS 'never fires: keep it, so that pg_repack skips this table';
CREATE TRIGGER repack_trigger AFTER TRUNCATE ON lockfence.expected_jobs
WHEN (false) EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER repack_trigger ON lockfence.expected_jobs IS 'never fires: keep it, so that pg_repack skips this table';

-- CREATE RULE locks its table, then parses the rule, and only then checks who owns the table.
-- Parsing can run the caller's own code, so any role could stop lock calls for as long as it liked.
CREATE FUNCTION lockfence.check_rule_owner() RETURNS event_trigger
LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_check_rule_owner';
COMMENT ON FUNCTION lockfence.check_rule_owner IS 'internal: refuses a rule on a table of lockfence before it is locked';
CREATE EVENT TRIGGER lockfence_before_rule ON ddl_command_start WHEN TAG IN ('CREATE RULE')
EXECUTE FUNCTION lockfence.check_rule_owner();
COMMENT ON EVENT TRIGGER lockfence_before_rule IS 'only their owner may lock the tables of lockfence';
ALTER EVENT TRIGGER lockfence_before_rule ENABLE ALWAYS;
