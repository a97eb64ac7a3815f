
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

-- Only a restore or a subscription inserts marks through SQL. One may be for a table that is not
-- here, or that has been protected here as well.
CREATE FUNCTION lockfence.import_mark() RETURNS trigger
LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    UPDATE lockfence.fence_marks m SET token = greatest(m.token, NEW.token)
    WHERE m.table_name = NEW.table_name AND m.has_key = NEW.has_key AND m.key = NEW.key;
    IF FOUND OR NEW.table_name = 0::oid THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION lockfence.import_mark IS 'internal: merges a restored or replicated mark';
CREATE TRIGGER import_mark BEFORE INSERT ON lockfence.fence_marks
FOR EACH ROW EXECUTE FUNCTION lockfence.import_mark();
COMMENT ON TRIGGER import_mark ON lockfence.fence_marks IS 'merges a restored or replicated mark';
ALTER TABLE lockfence.fence_marks ENABLE ALWAYS TRIGGER import_mark;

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

-- Read from the catalogs alone, so that it waits for no table's lock.
-- Bits of tgtype: 1 row, 2 before, 4 insert, 8 delete, 16 update, 32 truncate.
CREATE VIEW lockfence.fences AS
WITH RECURSIVE fence_triggers AS (
    SELECT tgrelid, tgname, tgtype, tgparentid, tgargs,
           tgenabled IN ('O', 'A') AND tgtype & 2 = 2 AND tgqual IS NULL
               AND pg_catalog.cardinality(tgattr::smallint[]) = 0 AND tgnargs <= 3 AS always_fires
    FROM pg_catalog.pg_trigger
    WHERE tgfoid = 'lockfence.fence()'::pg_catalog.regprocedure
), options AS (
    SELECT DISTINCT ON (tgrelid) tgrelid AS root, tgargs,
           lockfence.trigger_argument(tgargs, 0)::name AS token_column,
           lockfence.trigger_argument(tgargs, 1)::name AS per,
           lockfence.trigger_argument(tgargs, 2) AS lock
    FROM fence_triggers
    WHERE tgtype & 1 = 1 AND tgparentid = 0
    ORDER BY tgrelid, tgname
), members AS (
    SELECT root, root AS member FROM options
    UNION
    SELECT m.root, i.inhrelid FROM members m JOIN pg_catalog.pg_inherits i ON i.inhparent = m.member
)
SELECT o.root::regclass AS table_name, o.token_column, o.per, o.lock,
       pg_catalog.bool_and(
           c.relkind IN ('r', 'p') AND c.relispartition = (c.oid <> o.root)
           AND coalesce(t.events = 4 + 8 + 16 + 32 AND t.agree, false)
           AND NOT EXISTS (
               SELECT FROM pg_catalog.pg_trigger later
               WHERE later.tgrelid = c.oid AND later.tgname > t.first_to_check
                 AND later.tgfoid <> 'lockfence.fence()'::pg_catalog.regprocedure
                 AND later.tgtype & 3 = 3 AND later.tgtype & (4 + 16) <> 0
                 AND later.tgenabled <> 'D')
           AND EXISTS (
               SELECT FROM pg_catalog.pg_attribute a
               WHERE a.attrelid = c.oid AND a.attname = o.token_column
                 AND a.atttypid = 'bigint'::regtype AND NOT a.atthasdef AND a.attidentity = '')
           AND (o.per IS NULL OR EXISTS (
               SELECT FROM pg_catalog.pg_attribute a
               JOIN pg_catalog.pg_type k ON k.oid = a.atttypid
               LEFT JOIN pg_catalog.pg_collation l ON l.oid = a.attcollation
               WHERE a.attrelid = c.oid AND a.attname = o.per AND a.attgenerated = ''
                 AND k.typoutput::oid = ANY (
                     '{int2out,int4out,int8out,uuid_out,textout,varcharout}'::regproc[]::oid[])
                 AND l.collisdeterministic IS NOT FALSE))
       ) AS enforced
FROM options o
JOIN members m USING (root)
JOIN pg_catalog.pg_class c ON c.oid = m.member
CROSS JOIN LATERAL (
    SELECT pg_catalog.bit_or(f.tgtype & CASE f.tgtype & 1 WHEN 1 THEN 4 + 8 + 16 ELSE 32 END)
               FILTER (WHERE f.always_fires) AS events,
           pg_catalog.bool_and(f.tgargs = o.tgargs) FILTER (WHERE f.tgtype & 1 = 1) AS agree,
           pg_catalog.min(f.tgname::text COLLATE pg_catalog."C")
               FILTER (WHERE f.tgtype & 1 = 1 AND f.tgtype & (4 + 16) <> 0) AS first_to_check
    FROM fence_triggers f
    WHERE f.tgrelid = c.oid
) t
GROUP BY o.root, o.token_column, o.per, o.lock;
COMMENT ON VIEW lockfence.fences IS 'protected tables, and whether every write to them is fenced';
GRANT SELECT ON lockfence.fences TO PUBLIC;

-- Keys are a table's data, so they show only to those who may read all of it.
CREATE VIEW lockfence.marks WITH (security_barrier) AS
SELECT m.table_name::oid::regclass AS table_name, CASE WHEN m.has_key THEN m.key END AS key, m.token
FROM lockfence.fence_marks m
WHERE m.token > 0
  AND (NOT m.has_key OR (pg_catalog.has_table_privilege(m.table_name::oid, 'SELECT')
                         AND NOT pg_catalog.row_security_active(m.table_name::oid)));
COMMENT ON VIEW lockfence.marks IS 'the highest token that each protected table or key has accepted';
GRANT SELECT ON lockfence.marks TO PUBLIC;

CREATE EVENT TRIGGER lockfence_after_ddl ON ddl_command_end
WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE',
             'CREATE TRIGGER')
EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_ddl IS 'fences follow new partitions and renamed columns';
ALTER EVENT TRIGGER lockfence_after_ddl ENABLE ALWAYS;

CREATE EVENT TRIGGER lockfence_after_drop ON sql_drop EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_drop IS 'marks go with their table';
ALTER EVENT TRIGGER lockfence_after_drop ENABLE ALWAYS;
