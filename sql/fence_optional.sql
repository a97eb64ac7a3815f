-- require_token, exempt roles and unfenced_writes.
\set VERBOSITY sqlstate
\pset format unaligned
\pset tuples_only on
\pset null NULL
CREATE ROLE regress_migrator;
CREATE ROLE regress_member IN ROLE regress_migrator;
GRANT USAGE ON SCHEMA lockfence TO regress_member;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE t (id int REFERENCES parent ON DELETE CASCADE, tenant int, fence_token bigint)
    PARTITION BY LIST (tenant);
CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
INSERT INTO parent VALUES (1), (2), (3);
INSERT INTO t VALUES (1, 1, 3), (2, 1, 5);
CREATE VIEW state AS
SELECT enforced, required, exempt, statements,
       (SELECT string_agg(concat(key || ':', token), ' ' ORDER BY key) FROM lockfence.marks)
FROM lockfence.fences JOIN lockfence.unfenced_writes USING (table_name);

-- Arguments and rights
SELECT lockfence.require_token('t', false);
SELECT lockfence.protect('t');
SELECT lockfence.require_token(NULL, false);
SELECT lockfence.require_token('t', NULL);
SELECT lockfence.require_token('t_1', false);
SELECT lockfence.require_token('t', true, '{NULL}');
SELECT lockfence.require_token('t', true, '{regress_nobody}');
SELECT lockfence.require_token('t', true, array_fill('regress_member'::name, '{101}'));
SET ROLE regress_member;
SELECT lockfence.require_token('t', false);
SELECT * FROM lockfence.unfenced_writes;
RESET ROLE;
BEGIN; SELECT lockfence.require_token('t', false); ROLLBACK;
INSERT INTO t VALUES (1, 1);

-- Each statement counts once, whatever its rows and partitions, and the mark stays.
SELECT lockfence.require_token('t', false);
CREATE TABLE t_rest PARTITION OF t DEFAULT;
SET application_name = 'legacy';
INSERT INTO t VALUES (3, 1), (3, 2), (3, 3);
UPDATE t SET id = id;
DELETE FROM t WHERE id = 3;
COPY t FROM stdin;
3	1	\N
3	2	\N
\.
BEGIN; TRUNCATE t; ROLLBACK;
UPDATE t SET id = id WHERE false;
TABLE state;
SELECT last_at <= clock_timestamp(), last_role = current_user, last_application
FROM lockfence.unfenced_writes;

-- A row that moves keeps its old token, which is not the write's.
UPDATE t SET tenant = 2 WHERE id = 1 RETURNING *;
UPDATE t SET tenant = 1, fence_token = 3 WHERE id = 1;
MERGE INTO t USING (VALUES (1), (9)) AS given (id) ON t.id = given.id
WHEN MATCHED THEN UPDATE SET tenant = 1 WHEN NOT MATCHED THEN INSERT VALUES (1, 1, 3);

-- Tokens are checked as ever, and not counted.
INSERT INTO t VALUES (1, 1, 4);
INSERT INTO t VALUES (1, 1, 0);
BEGIN; SELECT lockfence.use_token(4); DELETE FROM t; ROLLBACK;
INSERT INTO t VALUES (1, 1, 6);
TABLE state;

-- protect and a rename keep the mode. With "per", only a TRUNCATE with no token passes.
SELECT lockfence.protect('t', per => 'tenant', lock => 'optional-{key}');
ALTER TABLE t RENAME tenant TO optional;
INSERT INTO t VALUES (1, NULL);
BEGIN; SELECT lockfence.use_token(9); TRUNCATE t; ROLLBACK;
TRUNCATE t;
TABLE state;

-- Only the session's role is exempt.
ALTER TABLE t OWNER TO regress_migrator;
ALTER TABLE t_1 OWNER TO regress_migrator;
GRANT ALL ON parent TO regress_migrator;
CREATE FUNCTION as_migrator() RETURNS void LANGUAGE sql SECURITY DEFINER AS 'INSERT INTO t VALUES (1, 1)';
ALTER FUNCTION as_migrator OWNER TO regress_migrator;
SELECT lockfence.require_token('t', true, '{regress_migrator,regress_migrator}');
SELECT lockfence.protect('t');
SET ROLE regress_migrator;
INSERT INTO t VALUES (1, 1), (2, 1);
DELETE FROM parent WHERE id = 2;
INSERT INTO t VALUES (1, 1, 4);
SET ROLE regress_member;
INSERT INTO t VALUES (1, 1);
SELECT as_migrator();
DELETE FROM parent WHERE id = 1;
RESET ROLE;
TRUNCATE t;
TABLE state;
SELECT last_role FROM lockfence.unfenced_writes;

-- A second trigger opens no way round the first.
BEGIN;
CREATE TRIGGER early BEFORE DELETE ON t_1
FOR EACH ROW EXECUTE FUNCTION lockfence.fence('fence_token', '', '', 'optional');
SAVEPOINT s; TRUNCATE t_1; ROLLBACK TO s;
SET LOCAL lockfence.token = 1;
TRUNCATE t_1;
ROLLBACK;

-- Each call replaces the list, and leaves a disabled trigger so.
ALTER TABLE t_1 DISABLE TRIGGER "~lockfence";
SELECT lockfence.require_token('t', true);
TABLE state;
SELECT DISTINCT tgnargs FROM pg_trigger WHERE tgname = '~lockfence';

-- A new fence starts afresh.
SELECT lockfence.require_token('t', false), lockfence.unprotect('t'), lockfence.protect('t');
TABLE state;

DROP VIEW state;
DROP TABLE t, parent;
DROP OWNED BY regress_migrator, regress_member;
DROP ROLE regress_migrator, regress_member;
