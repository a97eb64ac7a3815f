-- Every way to write a table that has a whole-table fence.
CREATE TABLE report (id int PRIMARY KEY, body text, fence_token bigint);
SELECT lockfence.protect('report');
SELECT * FROM lockfence.fences;
SELECT * FROM lockfence.marks;

SELECT stale_writes AS stale_before FROM lockfence.stats \gset
INSERT INTO report VALUES (1, 'by B', 2);
UPDATE report SET body = 'by A', fence_token = 1;
UPDATE report SET body = 'by A';
DELETE FROM report;
SELECT stale_writes - :stale_before AS counted FROM lockfence.stats;

\set VERBOSITY sqlstate
\set mark 'SELECT token AS mark FROM lockfence.marks'

-- A stale token is refused on each path.
INSERT INTO report VALUES (2, 'stale', 1);
INSERT INTO report SELECT 2, 'stale', 1;
INSERT INTO report VALUES (1, 'stale', 1) ON CONFLICT DO NOTHING;
INSERT INTO report VALUES (1, 'stale', 2) ON CONFLICT (id) DO UPDATE SET fence_token = 1;
MERGE INTO report USING (VALUES (1)) s(id) ON report.id = s.id
    WHEN MATCHED THEN UPDATE SET fence_token = 1;
MERGE INTO report USING (VALUES (2)) s(id) ON report.id = s.id
    WHEN NOT MATCHED THEN INSERT VALUES (2, 'stale', 1);
WITH w AS (UPDATE report SET fence_token = 1 RETURNING id) SELECT * FROM w;
CREATE VIEW report_view AS SELECT * FROM report;
UPDATE report_view SET fence_token = 1;
COPY report FROM stdin;
2	stale	1
\.
SET lockfence.token = 1;
DELETE FROM report;
MERGE INTO report USING (VALUES (1)) s(id) ON report.id = s.id WHEN MATCHED THEN DELETE;
TRUNCATE report;
UPDATE report SET fence_token = 2; -- as an ORM would, with the token that it read
RESET lockfence.token;

-- No token is inherited from the row.
INSERT INTO report VALUES (2, 'none');
UPDATE report SET fence_token = NULL;
UPDATE report SET fence_token = DEFAULT;
UPDATE report_view SET body = 'none';
INSERT INTO report VALUES (1, 'none', 2) ON CONFLICT (id) DO UPDATE SET body = excluded.body;
MERGE INTO report USING (VALUES (1)) s(id) ON report.id = s.id
    WHEN MATCHED THEN UPDATE SET body = 'none';
MERGE INTO report USING (VALUES (1)) s(id) ON report.id = s.id WHEN MATCHED THEN DELETE;
COPY report (id) FROM stdin;
2
\.
TRUNCATE report;
INSERT INTO report VALUES (2, 'zero', 0);
INSERT INTO report VALUES (2, 'negative', -1);
SELECT * FROM report;

-- An equal token passes, and a higher one raises the mark, on each path.
UPDATE report SET body = 'equal', fence_token = 2;
INSERT INTO report VALUES (1, 'upsert', 3)
    ON CONFLICT (id) DO UPDATE SET body = excluded.body, fence_token = excluded.fence_token;
:mark;
MERGE INTO report USING (VALUES (1), (2)) s(id) ON report.id = s.id
    WHEN MATCHED THEN UPDATE SET fence_token = 4
    WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'merge', 4);
:mark;
COPY report FROM stdin;
3	copy	5
4	copy	6
\.
:mark;

-- The session's token is stamped into the row, and ends with the transaction.
BEGIN;
SELECT lockfence.use_token(7);
INSERT INTO report VALUES (5, 'stamped');
UPDATE report_view SET body = 'stamped', fence_token = 99 WHERE id = 1;
COMMIT;
INSERT INTO report VALUES (6, 'none');
SELECT * FROM report ORDER BY id;

-- Earlier rows count against later ones.
INSERT INTO report VALUES (6, 'first', 9), (7, 'second', 8);
BEGIN;
INSERT INTO report VALUES (6, 'first', 9);
INSERT INTO report VALUES (7, 'second', 8);
ROLLBACK;

-- What is rolled back does not count.
BEGIN;
INSERT INTO report VALUES (6, 'kept', 8);
SAVEPOINT s;
INSERT INTO report VALUES (7, 'undone', 20);
ROLLBACK TO s;
INSERT INTO report VALUES (7, 'kept', 8);
SAVEPOINT s;
INSERT INTO report VALUES (8, 'undone', 20);
ROLLBACK TO s;
:mark;
INSERT INTO report VALUES (8, 'kept', 20);
COMMIT;
:mark;

-- A statement that touches no row neither checks nor raises the mark.
UPDATE report SET fence_token = 1 WHERE false;
UPDATE report SET fence_token = 99 WHERE false;
DELETE FROM report WHERE false;
:mark;

-- The mark outlives the rows.
BEGIN;
SELECT lockfence.use_token(21);
DELETE FROM report;
COMMIT;
INSERT INTO report VALUES (1, 'stale', 20);
BEGIN;
SELECT lockfence.use_token(22);
TRUNCATE report;
COMMIT;
INSERT INTO report VALUES (1, 'stale', 21);

-- raise_fence needs no row.
SELECT lockfence.raise_fence('report', 23);
SELECT lockfence.raise_fence('report', 23);
SELECT lockfence.raise_fence('report', 22);
INSERT INTO report VALUES (1, 'stale', 22);

-- A writer with the mark's own token writes nothing but its row.
SELECT ctid AS version, xmax AS locker FROM lockfence.fence_marks \gset
INSERT INTO report VALUES (1, 'equal', 23);
SELECT ctid = :'version' AND xmax = :'locker' AS untouched FROM lockfence.fence_marks;

-- A bogus token locks everyone out, until reset_fence lowers the mark and the rows above it.
INSERT INTO report VALUES (2, 'bogus', 9223372036854775807);
UPDATE report SET fence_token = 24;
SELECT lockfence.reset_fence('report', 24);
SELECT * FROM report ORDER BY id;
SELECT lockfence.reset_fence('report', 50);
:mark;
UPDATE report SET fence_token = 23;
UPDATE report SET fence_token = 24;

-- A foreign key's action writes the child with the session's token, or not at all.
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int REFERENCES parent ON UPDATE CASCADE ON DELETE CASCADE, fence_token bigint);
INSERT INTO parent VALUES (1);
INSERT INTO child VALUES (1, 5);
SELECT lockfence.protect('child');
UPDATE parent SET id = 2;
DELETE FROM parent;
SET client_min_messages = warning;
SET lockfence.token = 4;
DELETE FROM parent;
TRUNCATE parent CASCADE;
SET lockfence.token = 6;
UPDATE parent SET id = 2;
SELECT * FROM child;
RESET lockfence.token;

-- The fence sees the row as other triggers leave it.
CREATE FUNCTION lower_token() RETURNS trigger LANGUAGE plpgsql
    AS $$BEGIN NEW.fence_token := 1; RETURN NEW; END$$;
CREATE TRIGGER zzz BEFORE INSERT ON report FOR EACH ROW EXECUTE FUNCTION lower_token();
INSERT INTO report VALUES (3, 'lowered', 24);
ALTER TRIGGER zzz ON report RENAME TO "~~later";
SELECT table_name, enforced FROM lockfence.fences ORDER BY table_name::text;
\set VERBOSITY default
INSERT INTO report VALUES (3, 'lowered', 24);
SELECT lockfence.protect('report');

-- unprotect removes triggers and marks.
SELECT lockfence.unprotect('child');
SELECT lockfence.unprotect('child');
INSERT INTO child VALUES (2, 1);
SELECT count(*) FROM pg_trigger WHERE tgrelid = 'child'::regclass AND NOT tgisinternal;
SELECT * FROM lockfence.marks;

DROP TABLE report, child, parent CASCADE;
DROP FUNCTION lower_token;
SELECT count(*) FROM lockfence.fence_marks;
