
-- The fence

-- A regclass is dumped by name, so marks find their tables again under other OIDs.
CREATE TABLE lockfence.fence_marks (
    table_name regclass NOT NULL,
    has_key boolean NOT NULL,
    key text COLLATE pg_catalog."C" NOT NULL,
    token bigint NOT NULL,
    CONSTRAINT fence_marks_pkey PRIMARY KEY (table_name, has_key, key)
) USING heap WITH (fillfactor = 90, vacuum_truncate = off);
COMMENT ON TABLE lockfence.fence_marks IS 'internal: the marks of protected tables';
SELECT pg_catalog.pg_extension_config_dump('lockfence.fence_marks',
    $$WHERE EXISTS (SELECT FROM pg_catalog.pg_class c
                    WHERE c.oid = table_name AND c.relpersistence <> 't')$$);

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
           c.relkind IN ('r', 'p') AND (c.oid = o.root OR c.relispartition)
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
SELECT m.table_name, CASE WHEN m.has_key THEN m.key END AS key, m.token
FROM lockfence.fence_marks m
WHERE m.token > 0
  AND EXISTS (SELECT FROM pg_catalog.pg_class c WHERE c.oid = m.table_name)
  AND (NOT m.has_key OR (pg_catalog.has_table_privilege(m.table_name, 'SELECT')
                         AND NOT pg_catalog.row_security_active(m.table_name)));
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
