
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
