-- Pruning below a limit that the caller gives, as for tokens from elsewhere.
\set marks 'SELECT key, token FROM lockfence.marks ORDER BY key'
CREATE TABLE job (id int PRIMARY KEY, fence_token bigint) PARTITION BY HASH (id);
CREATE TABLE job_0 PARTITION OF job FOR VALUES WITH (MODULUS 1, REMAINDER 0);
SELECT lockfence.protect('job', per => 'id');
CREATE TABLE other (id int, fence_token bigint);
SELECT lockfence.protect('other', per => 'id'), lockfence.raise_fence('other', 1, '100');
INSERT INTO job VALUES (1, 10), (2, 20), (3, 30), (4, 40);

SELECT lockfence.prune_marks('job', 10);
BEGIN; SELECT lockfence.prune_marks('job', 99); ROLLBACK;
SELECT lockfence.prune_marks('job', 30);
:marks;

-- The floor stands for pruned keys and new ones.
UPDATE job SET fence_token = 19 WHERE id = 2;
\set VERBOSITY sqlstate
UPDATE job_0 SET fence_token = 10 WHERE id = 1;
INSERT INTO job VALUES (5, 19);
SELECT lockfence.raise_fence('job', 19, '2');
UPDATE job SET fence_token = 29 WHERE id = 3;
UPDATE job SET fence_token = 20 WHERE id = 2;

-- Rows whose marks are gone do not bring them back.
SELECT lockfence.protect('job', per => 'id');
:marks;

-- A transaction that prunes its own marks is still bound by them.
BEGIN;
INSERT INTO job VALUES (6, 25);
SELECT lockfence.prune_marks('job', 26);
UPDATE job SET fence_token = 25 WHERE id = 6;
SELECT lockfence.prune_marks('job', 31);
UPDATE job SET fence_token = 25 WHERE id = 6;
ROLLBACK;

-- A key that was reset below the floor goes on accepting the tokens from the limit up.
SELECT lockfence.reset_fence('job', 5, '1');
SELECT lockfence.prune_marks('job', 6);
UPDATE job SET fence_token = 6 WHERE id = 1;

-- reset_fence undoes a limit that was too high.
SELECT lockfence.prune_marks('job', 9223372036854775807);
INSERT INTO job VALUES (7, 35);
SELECT lockfence.reset_fence('job', 35);
INSERT INTO job VALUES (7, 35);
:marks;

SELECT lockfence.prune_marks(NULL);
SELECT lockfence.prune_marks('job', 0);
SELECT lockfence.prune_marks('job_0', 1);
SELECT lockfence.protect('other');
SELECT lockfence.prune_marks('other', 1);
SELECT lockfence.unprotect('other');
SELECT lockfence.prune_marks('other', 1);
BEGIN READ ONLY; SELECT lockfence.prune_marks('job', 1); ROLLBACK;

-- Only the owner prunes, and nobody raises marks through a table of their own.
CREATE ROLE regress_pruner;
GRANT USAGE ON SCHEMA lockfence TO regress_pruner;
GRANT ALL ON job TO regress_pruner;
SET ROLE regress_pruner;
SELECT lockfence.prune_marks('job', 99);
CREATE TEMP TABLE lookalike (table_name oid, has_key boolean, key text, token bigint);
CREATE TRIGGER import BEFORE INSERT ON lookalike FOR EACH ROW EXECUTE FUNCTION lockfence.import_mark();
INSERT INTO lookalike VALUES ('job'::regclass, false, '', 99);
RESET ROLE;

-- A restored mark does not undercut the floor.
INSERT INTO lockfence.fence_marks VALUES ('job', true, '2', 20), ('job', false, '', 1);
INSERT INTO lockfence.fence_marks VALUES ('job', true, NULL, 20);
:marks;

-- Nor does it if the same restore has raised that floor.
INSERT INTO lockfence.fence_marks VALUES ('job', false, '', 50), ('job', true, '3', 20);
UPDATE job SET fence_token = 20 WHERE id = 3;

DROP TABLE job, other;
DROP OWNED BY regress_pruner;
DROP ROLE regress_pruner;
