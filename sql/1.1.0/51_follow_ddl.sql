
-- For every command, since one may make tables on the way: CREATE SCHEMA does.
DROP EVENT TRIGGER lockfence_after_ddl;
CREATE EVENT TRIGGER lockfence_after_ddl ON ddl_command_end EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_ddl IS 'fences follow new partitions and renamed columns';
ALTER EVENT TRIGGER lockfence_after_ddl ENABLE ALWAYS;
