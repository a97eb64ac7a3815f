
-- Views of fences

-- Read from the catalogs alone, so that it waits for no table's lock.
-- Bits of tgtype: 1 row, 2 before, 4 insert, 8 delete, 16 update, 32 truncate.
CREATE VIEW lockfence.fences AS
WITH RECURSIVE fence_triggers AS (
    SELECT tgrelid, tgname, tgtype, tgparentid, tgargs,
           tgenabled IN ('O', 'A') AND tgtype & 2 = 2 AND tgqual IS NULL
               AND pg_catalog.cardinality(tgattr::smallint[]) = 0
               AND (tgnargs <= 3 OR lockfence.trigger_argument(tgargs, 3) = 'required') AS always_fires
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

CREATE VIEW lockfence.unfenced_writes AS
SELECT t.tgrelid::regclass AS table_name,
       lockfence.trigger_argument(t.tgargs, 3) IS DISTINCT FROM 'optional' AS required,
       (SELECT pg_catalog.array_agg(lockfence.trigger_argument(t.tgargs, n)::name ORDER BY n)
        FROM pg_catalog.generate_series(4, t.tgnargs - 1) AS n) AS exempt,
       w.statements, w.last_at, w.last_role, w.last_application
FROM (SELECT DISTINCT ON (tgrelid) tgrelid, tgnargs, tgargs
      FROM pg_catalog.pg_trigger
      WHERE tgfoid = 'lockfence.fence()'::pg_catalog.regprocedure AND tgtype & 1 = 1 AND tgparentid = 0
      ORDER BY tgrelid, tgname) AS t,
     lockfence.read_unfenced_writes(t.tgrelid) AS w;
COMMENT ON VIEW lockfence.unfenced_writes IS 'who may write each protected table with no token, and who has since the server started';
GRANT SELECT ON lockfence.unfenced_writes TO PUBLIC;
