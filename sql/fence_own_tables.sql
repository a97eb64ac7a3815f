-- The extension's tables take no trigger from outside, since the library's writes would not fire it.
CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER follow AFTER INSERT ON lockfence.completed_runs FOR EACH ROW EXECUTE FUNCTION follow();

CREATE FUNCTION takes_trigger(tbl regclass, level text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TRIGGER follow AFTER UPDATE ON %s FOR EACH %s EXECUTE FUNCTION follow()',
                   tbl, level);
    EXECUTE format('DROP TRIGGER follow ON %s', tbl);
    RETURN true;
EXCEPTION WHEN feature_not_supported THEN
    RETURN false;
END
$$;
SELECT level, bool_or(takes_trigger(oid, level))
FROM pg_class, unnest('{ROW, STATEMENT}'::text[]) AS level
WHERE relnamespace = 'lockfence'::regnamespace AND relkind = 'r' GROUP BY level ORDER BY level;

-- That error would end a run of pg_repack. So each table that it could take has the trigger for
-- which it skips a table.
SELECT bool_and(EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'repack_trigger'))
FROM pg_class c JOIN pg_index ON indrelid = c.oid
WHERE relnamespace = 'lockfence'::regnamespace AND indisunique;

\set VERBOSITY sqlstate
CREATE CONSTRAINT TRIGGER follow AFTER INSERT ON lockfence.fence_marks
    FOR EACH ROW EXECUTE FUNCTION follow();
CREATE OR REPLACE TRIGGER import_mark BEFORE INSERT ON lockfence.fence_marks
    FOR EACH ROW EXECUTE FUNCTION follow();
SET session_replication_role = replica;
SELECT takes_trigger('lockfence.fence_marks', 'ROW');
RESET session_replication_role;

-- What counts is that the table belongs to the extension.
CREATE TABLE later (id int);
SELECT takes_trigger('later', 'ROW');
ALTER EXTENSION lockfence ADD TABLE later;
SELECT takes_trigger('later', 'ROW');
ALTER EXTENSION lockfence DROP TABLE later;
ALTER EXTENSION plpgsql ADD TABLE later;
SELECT takes_trigger('later', 'ROW');
ALTER EXTENSION plpgsql DROP TABLE later;

DROP TABLE later;
DROP FUNCTION takes_trigger, follow;
