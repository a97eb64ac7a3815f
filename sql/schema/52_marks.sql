
-- Marks that come from elsewhere, and marks that are no longer needed

CREATE OR REPLACE FUNCTION lockfence.import_mark() RETURNS trigger
LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_import_mark';
COMMENT ON FUNCTION lockfence.import_mark IS 'internal: merges a restored or replicated mark';
CREATE OR REPLACE TRIGGER import_mark BEFORE INSERT OR UPDATE OR DELETE ON lockfence.fence_marks
FOR EACH ROW EXECUTE FUNCTION lockfence.import_mark();
COMMENT ON TRIGGER import_mark ON lockfence.fence_marks IS 'merges a restored or replicated mark';
ALTER TABLE lockfence.fence_marks ENABLE ALWAYS TRIGGER import_mark;

CREATE TRIGGER save_marks BEFORE TRUNCATE ON lockfence.fence_marks EXECUTE FUNCTION lockfence.import_mark();
COMMENT ON TRIGGER save_marks ON lockfence.fence_marks IS 'marks outlast a publisher''s TRUNCATE';
CREATE TRIGGER put_marks_back AFTER TRUNCATE ON lockfence.fence_marks EXECUTE FUNCTION lockfence.import_mark();
COMMENT ON TRIGGER put_marks_back ON lockfence.fence_marks IS 'marks outlast a publisher''s TRUNCATE';
ALTER TABLE lockfence.fence_marks ENABLE REPLICA TRIGGER save_marks, ENABLE REPLICA TRIGGER put_marks_back;

CREATE FUNCTION lockfence.prune_marks(tbl regclass, below bigint DEFAULT NULL)
RETURNS bigint LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_prune_marks';
COMMENT ON FUNCTION lockfence.prune_marks IS 'replace the marks of keys that are below every token in use by one floor';
