
-- The fence

CREATE TYPE lockfence.table_ref;
CREATE FUNCTION lockfence.table_ref_in(cstring) RETURNS lockfence.table_ref
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_in';
COMMENT ON FUNCTION lockfence.table_ref_in IS 'internal: text input';
CREATE FUNCTION lockfence.table_ref_out(lockfence.table_ref) RETURNS cstring
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_out';
COMMENT ON FUNCTION lockfence.table_ref_out IS 'internal: text output';
CREATE FUNCTION lockfence.table_ref_recv(internal) RETURNS lockfence.table_ref
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_recv';
COMMENT ON FUNCTION lockfence.table_ref_recv IS 'internal: binary input';
CREATE FUNCTION lockfence.table_ref_send(lockfence.table_ref) RETURNS bytea
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_send';
COMMENT ON FUNCTION lockfence.table_ref_send IS 'internal: binary output';
CREATE TYPE lockfence.table_ref (
    LIKE = pg_catalog.oid,
    INPUT = lockfence.table_ref_in, OUTPUT = lockfence.table_ref_out,
    RECEIVE = lockfence.table_ref_recv, SEND = lockfence.table_ref_send);
COMMENT ON TYPE lockfence.table_ref IS 'internal: a table''s OID, dumped and replicated by name';
CREATE CAST (lockfence.table_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (lockfence.table_ref AS pg_catalog.oid) IS 'internal: compare as an OID';

CREATE TABLE lockfence.fence_marks (
    table_name lockfence.table_ref NOT NULL,
    has_key boolean NOT NULL,
    key text COLLATE pg_catalog."C" NOT NULL,
    token bigint NOT NULL,
    CONSTRAINT fence_marks_pkey PRIMARY KEY (table_name, has_key, key)
) USING heap WITH (fillfactor = 90, vacuum_truncate = off);
COMMENT ON TABLE lockfence.fence_marks IS 'internal: the marks of protected tables';
SELECT pg_catalog.pg_extension_config_dump('lockfence.fence_marks', '');

CREATE FUNCTION lockfence.fence() RETURNS trigger
LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_fence';
COMMENT ON FUNCTION lockfence.fence IS 'trigger that refuses writes with a stale fencing token';

CREATE FUNCTION lockfence.protect(
    tbl regclass, token_column name DEFAULT 'fence_token', per name DEFAULT NULL,
    lock text DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_protect';
COMMENT ON FUNCTION lockfence.protect IS 'fence every write to a table';

CREATE FUNCTION lockfence.unprotect(tbl regclass)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_unprotect';
COMMENT ON FUNCTION lockfence.unprotect IS 'remove a table''s fence and its marks';

CREATE FUNCTION lockfence.use_token(token bigint)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_use_token';
COMMENT ON FUNCTION lockfence.use_token IS 'set the token for this transaction''s writes';

CREATE FUNCTION lockfence.guard(name text, token bigint)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_guard';
COMMENT ON FUNCTION lockfence.guard IS 'use a token, and commit only while its grant is live';

CREATE FUNCTION lockfence.raise_fence(tbl regclass, token bigint, key text DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_raise_fence';
COMMENT ON FUNCTION lockfence.raise_fence IS 'raise a mark without writing a row';

CREATE FUNCTION lockfence.reset_fence(tbl regclass, token bigint, key text DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_reset_fence';
COMMENT ON FUNCTION lockfence.reset_fence IS 'lower a mark, and the rows above it, after a bogus token';

CREATE FUNCTION lockfence.trigger_argument(tgargs bytea, number integer)
RETURNS text LANGUAGE c STABLE STRICT PARALLEL SAFE
AS 'MODULE_PATHNAME', 'lockfence_trigger_argument';
COMMENT ON FUNCTION lockfence.trigger_argument IS 'internal: one argument of a trigger, from 0';

CREATE FUNCTION lockfence.follow_ddl() RETURNS event_trigger
LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_follow_ddl';
COMMENT ON FUNCTION lockfence.follow_ddl IS 'internal: keeps fences in step with the schema';

-- For every command, since one may make tables on the way: CREATE SCHEMA does.
CREATE EVENT TRIGGER lockfence_after_ddl ON ddl_command_end EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_ddl IS 'fences follow new partitions and renamed columns';
ALTER EVENT TRIGGER lockfence_after_ddl ENABLE ALWAYS;

CREATE EVENT TRIGGER lockfence_after_drop ON sql_drop EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_drop IS 'marks go with their table';
ALTER EVENT TRIGGER lockfence_after_drop ENABLE ALWAYS;

-- Fencing a live table. A fence's row trigger has the arguments: token column, key column, lock,
-- 'required' or 'optional', and then the exempt roles.

CREATE FUNCTION lockfence.require_token(tbl regclass, required boolean, exempt name[] DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_require_token';
COMMENT ON FUNCTION lockfence.require_token IS 'whether a protected table refuses writes with no token, and from whom not';

CREATE FUNCTION lockfence.read_unfenced_writes(
    tbl oid, OUT statements bigint, OUT last_at timestamptz, OUT last_role name, OUT last_application text)
LANGUAGE c VOLATILE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_read_unfenced_writes';
COMMENT ON FUNCTION lockfence.read_unfenced_writes IS 'internal: one table''s counts in the unfenced_writes view';
