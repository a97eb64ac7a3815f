-- The fence follows a change of schema, or fails and names the cause.
\set VERBOSITY terse
CREATE SCHEMA "fence ""é";
CREATE TABLE plain (id int, fence_token bigint);
SELECT lockfence.protect('plain', per => 'id');
INSERT INTO plain VALUES (1, 5);

ALTER TABLE plain RENAME TO "o'dd";
ALTER TABLE "o'dd" SET SCHEMA "fence ""é";
\set table '"fence ""é"."o''dd"'
ALTER TABLE :table RENAME fence_token TO "to\ké""n";
ALTER TABLE :table RENAME id TO "the key";
VACUUM FULL :table;
VACUUM FULL lockfence.fence_marks;
REINDEX TABLE CONCURRENTLY lockfence.fence_marks;
SELECT * FROM lockfence.fences;
INSERT INTO :table VALUES (1, 4);
SELECT lockfence.reset_fence(:'table', 3, '1');
SELECT * FROM :table;
ALTER TABLE :table RENAME "to\ké""n" TO fence_token;
ALTER TABLE :table RENAME "the key" TO id;
ALTER TABLE :table SET SCHEMA public;
ALTER TABLE "o'dd" RENAME TO plain;

\set enforced 'SELECT enforced FROM lockfence.fences'
\set write 'INSERT INTO plain (id) VALUES (1)'
SET lockfence.token = 9;
BEGIN; ALTER TABLE plain ALTER fence_token SET DEFAULT 9; :enforced; :write; ROLLBACK;
BEGIN; ALTER TABLE plain ALTER fence_token TYPE numeric; :enforced; :write; ROLLBACK;
BEGIN; ALTER TABLE plain DROP fence_token; :enforced; :write; ROLLBACK;
BEGIN; ALTER TABLE plain ALTER id TYPE numeric; :enforced; :write; ROLLBACK;
BEGIN; ALTER TABLE plain DROP id; :enforced; DELETE FROM plain; ROLLBACK;
BEGIN; DROP TRIGGER "~lockfence" ON plain; :enforced; TRUNCATE plain; ROLLBACK;
BEGIN; ALTER TABLE plain DISABLE TRIGGER "~lockfence"; :enforced; ROLLBACK;
BEGIN; ALTER TABLE plain ENABLE REPLICA TRIGGER "~lockfence"; :enforced; ROLLBACK;
BEGIN; ALTER TABLE plain DISABLE TRIGGER USER; SELECT lockfence.protect('plain'); :enforced; ROLLBACK;
RESET lockfence.token;

-- Keys that keep their spelling keep their marks. Otherwise every key gets the highest.
SELECT lockfence.raise_fence('plain', 8, '2');
ALTER TABLE plain ALTER id TYPE text;
SELECT * FROM lockfence.marks ORDER BY key;
ALTER TABLE plain ALTER id TYPE int USING id::int + 1;
SELECT * FROM lockfence.marks ORDER BY key;
INSERT INTO plain VALUES (3, 7);
ALTER TABLE plain ALTER fence_token TYPE bigint USING 12;
INSERT INTO plain VALUES (2, 11);

-- So it is when another column takes the key's place.
ALTER TABLE plain ADD new_id text;
UPDATE plain SET new_id = 'row ' || id, fence_token = 13;
ALTER TABLE plain DROP id;
ALTER TABLE plain RENAME new_id TO id;
UPDATE plain SET fence_token = 12;

-- Rows that were loaded while the fence was off count once it is on again.
ALTER TABLE plain DISABLE TRIGGER ALL;
INSERT INTO plain (id, fence_token) VALUES ('loaded', 20);
ALTER TABLE plain ENABLE TRIGGER ALL;
INSERT INTO plain (id, fence_token) VALUES ('loaded', 19);

-- Marks go with their table, however it goes, and only if that commits.
CREATE INDEX plain_id ON plain (id);
DROP INDEX CONCURRENTLY plain_id;
BEGIN; DROP TABLE plain; ROLLBACK;
SELECT count(*) FROM lockfence.fence_marks;
ALTER TABLE plain SET SCHEMA "fence ""é";
SET session_replication_role = replica;
DROP SCHEMA "fence ""é" CASCADE;
RESET session_replication_role;
SELECT count(*) FROM lockfence.fence_marks;

-- A trigger written by hand starts from the column's maximum, even if its first write deletes that.
CREATE TABLE manual (id int, fence_token bigint);
INSERT INTO manual VALUES (1, 7), (2, 3), (3, NULL);
CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON manual
    FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token');
INSERT INTO manual VALUES (4, 6);
BEGIN; SELECT lockfence.use_token(6); DELETE FROM manual; ROLLBACK;
INSERT INTO manual VALUES (4, 7);
SELECT * FROM lockfence.fences;
CREATE TRIGGER fence_truncate BEFORE TRUNCATE ON manual EXECUTE FUNCTION lockfence.fence();
:enforced;
TRUNCATE manual;

-- So does one that comes back after rows were written without it.
DROP TRIGGER fence ON manual;
INSERT INTO manual VALUES (5, 10);
CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON manual
    FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token');
INSERT INTO manual VALUES (6, 9);

CREATE TRIGGER second BEFORE INSERT ON manual
    FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token', 'id');
:enforced;
INSERT INTO manual VALUES (6, 10);

-- protect takes over from it.
SELECT lockfence.protect('manual');
SELECT tgname FROM pg_trigger WHERE tgrelid = 'manual'::regclass ORDER BY 1;
SELECT * FROM lockfence.marks;
SELECT lockfence.unprotect('manual');

CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON manual
    FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token', 'id');
INSERT INTO manual VALUES (1, 6);
INSERT INTO manual VALUES (2, 6);
DROP TRIGGER fence ON manual;

-- Misuse.
\set write 'INSERT INTO manual VALUES (9, 99)'
\set fence 'FOR EACH ROW EXECUTE FUNCTION lockfence.fence'
BEGIN; CREATE TRIGGER t AFTER INSERT ON manual :fence('fence_token'); :write; ROLLBACK;
BEGIN; CREATE TRIGGER t BEFORE INSERT ON manual :fence(); :write; ROLLBACK;
BEGIN; CREATE TRIGGER t BEFORE INSERT ON manual :fence('fence_token', '', '', ''); :write; ROLLBACK;
BEGIN; CREATE TRIGGER t BEFORE INSERT ON manual :fence('absent'); :write; ROLLBACK;
BEGIN; CREATE TRIGGER t BEFORE INSERT ON manual :fence('id'); :write; ROLLBACK;
BEGIN; CREATE TRIGGER t BEFORE INSERT ON manual EXECUTE FUNCTION lockfence.fence('fence_token'); :write; ROLLBACK;
SELECT lockfence.fence();
DROP TABLE manual;

-- What an administrator adds to the table of marks either works or gets an error.
\set VERBOSITY terse
CREATE TABLE indexed AS SELECT 5::bigint AS fence_token;
\set protect 'SELECT lockfence.protect(\'indexed\')'
BEGIN; CREATE INDEX ON lockfence.fence_marks ((token + 1)); :protect; ROLLBACK;
BEGIN; CREATE INDEX ON lockfence.fence_marks (token) WHERE has_key; :protect; ROLLBACK;
BEGIN; CREATE INDEX ON lockfence.fence_marks USING brin (token); :protect; ROLLBACK;
BEGIN; ALTER TABLE lockfence.fence_marks ADD note text; :protect; ROLLBACK;
BEGIN; ALTER TABLE lockfence.fence_marks DROP CONSTRAINT fence_marks_pkey; :protect; ROLLBACK;
BEGIN;
CREATE INDEX ON lockfence.fence_marks (token);
:protect;
SELECT lockfence.raise_fence('indexed', 9), lockfence.reset_fence('indexed', 7);
SET LOCAL enable_seqscan = off;
SELECT table_name FROM lockfence.fence_marks WHERE token = 7;
CREATE INDEX ON lockfence.fence_marks (lower(key));
SELECT lockfence.reset_fence('indexed', 6);
ROLLBACK;
DROP TABLE indexed;
