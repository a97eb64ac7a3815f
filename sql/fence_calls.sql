-- Arguments and rights.
\set VERBOSITY sqlstate
CREATE TABLE t (id int, fence_token bigint, small int, given bigint DEFAULT 1,
                serial bigint GENERATED ALWAYS AS IDENTITY,
                derived bigint GENERATED ALWAYS AS (id) STORED);
CREATE VIEW v AS SELECT * FROM t;
CREATE TEMPORARY TABLE scratch (fence_token bigint);
CREATE FUNCTION pg_temp.outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'SELECT lockfence.' || call;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END$$;
\pset format unaligned
\pset fieldsep ' -> '
\pset tuples_only on

SELECT call, pg_temp.outcome(call) FROM unnest(ARRAY[
    $$protect(NULL)$$, $$protect(0)$$, $$protect('v')$$, $$protect('scratch')$$,
    $$protect('t', NULL)$$, $$protect('t', '')$$, $$protect('t', 'é"; --')$$, $$protect('t', 'ctid')$$,
    $$protect('t', 'small')$$, $$protect('t', 'given')$$, $$protect('t', 'serial')$$,
    $$protect('t', 'derived')$$, $$protect('t', per => '')$$, $$protect('t', per => 'absent')$$,
    $$protect('t', lock => '')$$, $$protect('t', lock => repeat('é', 257))$$,
    $$protect('t', lock => 'a-{key}')$$,
    $$unprotect(NULL)$$, $$unprotect(0)$$, $$unprotect('v')$$,
    $$raise_fence('t', 1)$$, $$reset_fence('t', 1)$$,
    $$protect('t', lock => repeat('é', 256))$$, $$protect('t')$$,
    $$use_token(NULL)$$, $$use_token(0)$$, $$use_token(-1)$$,
    $$guard(NULL, 1)$$, $$guard('', 1)$$, $$guard(repeat('x', 513), 1)$$, $$guard('a', NULL)$$,
    $$guard('a', 0)$$, $$guard('é''"', 1)$$,
    $$raise_fence(NULL, 1)$$, $$raise_fence(0, 1)$$, $$raise_fence('t', NULL)$$,
    $$raise_fence('t', 0)$$, $$raise_fence('t', 1, 'key')$$,
    $$reset_fence(NULL, 1)$$, $$reset_fence('t', NULL)$$, $$reset_fence('t', 0)$$,
    $$reset_fence('t', 1, 'key')$$]) call;
SELECT count(*) FROM lockfence.marks;

BEGIN READ ONLY;
SELECT call, pg_temp.outcome(call) FROM unnest(ARRAY[
    $$protect('t')$$, $$unprotect('t')$$, $$raise_fence('t', 1)$$, $$reset_fence('t', 1)$$]) call;
ROLLBACK;
DROP VIEW v;
DROP TABLE t;

CREATE ROLE regress_fence_owner;
CREATE ROLE regress_fence_writer;
CREATE ROLE regress_fence_reader;
CREATE TABLE ledger (tenant text, fence_token bigint);
ALTER TABLE ledger OWNER TO regress_fence_owner;
INSERT INTO ledger VALUES ('hidden', 5), ('open', 2);
ALTER TABLE ledger ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY only_open ON ledger USING (tenant = 'open');
GRANT SELECT, INSERT (tenant, fence_token) ON ledger TO regress_fence_writer;
GRANT SELECT ON ledger TO regress_fence_reader;
GRANT USAGE ON SCHEMA lockfence TO regress_fence_owner, regress_fence_reader;

-- Row-level security hides no token from the fence.
SET ROLE regress_fence_owner;
SELECT lockfence.protect('ledger');
SELECT token FROM lockfence.marks;

-- A writer needs no rights on the schema, and its search_path does not matter.
SET ROLE regress_fence_writer;
CREATE TEMPORARY TABLE fence_marks (table_name regclass, has_key bool, key text, token bigint);
SET search_path = pg_temp, public;
INSERT INTO ledger VALUES ('open', 4);
INSERT INTO ledger VALUES ('open', 6);
RESET search_path;
DROP TABLE fence_marks;

-- It may raise the fence. A reader may not, and neither may do what the owner does.
RESET ROLE;
GRANT USAGE ON SCHEMA lockfence TO regress_fence_writer;
SET ROLE regress_fence_writer;
SELECT call, pg_temp.outcome(call) FROM unnest(ARRAY[
    $$raise_fence('ledger', 7)$$, $$protect('ledger')$$, $$unprotect('ledger')$$,
    $$reset_fence('ledger', 1)$$]) call;
SET ROLE regress_fence_reader;
SELECT lockfence.raise_fence('ledger', 8);
SELECT token FROM lockfence.marks;
SELECT * FROM lockfence.fence_marks;
DELETE FROM lockfence.fence_marks;
UPDATE lockfence.marks SET token = 1;
BEGIN; LOCK lockfence.fence_marks; ROLLBACK;
BEGIN; LOCK lockfence.marks; ROLLBACK;
SELECT * FROM lockfence.marks FOR UPDATE;

-- reset_fence reaches the rows that a policy hides.
SET ROLE regress_fence_owner;
SELECT lockfence.reset_fence('ledger', 3);
RESET ROLE;
SELECT * FROM ledger ORDER BY 1, 2;

-- Keys show only to those who may read every row.
SELECT lockfence.protect('ledger', per => 'tenant');
INSERT INTO ledger VALUES ('hidden', 9);
SET ROLE regress_fence_reader;
SELECT count(key) FROM lockfence.marks;
RESET ROLE;
ALTER TABLE ledger DISABLE ROW LEVEL SECURITY;
SET ROLE regress_fence_reader;
SELECT count(key) FROM lockfence.marks;
RESET ROLE;
REVOKE SELECT ON ledger FROM regress_fence_reader;
SET ROLE regress_fence_reader;
SELECT count(key) FROM lockfence.marks;
RESET ROLE;

DROP OWNED BY regress_fence_owner, regress_fence_writer, regress_fence_reader;
DROP ROLE regress_fence_owner, regress_fence_writer, regress_fence_reader;
SELECT count(*) FROM lockfence.fence_marks;
