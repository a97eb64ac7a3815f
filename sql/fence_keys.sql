-- One mark per key.
\set marks 'SELECT key, token FROM lockfence.marks ORDER BY key'
CREATE TABLE invoice (id int PRIMARY KEY, tenant int, fence_token bigint);
INSERT INTO invoice VALUES (1, 1, 4), (2, 1, 5), (3, 2, 20), (4, 3, NULL), (5, NULL, NULL);
SELECT lockfence.protect('invoice', per => 'tenant');
DELETE FROM invoice WHERE tenant IS NULL;
SELECT lockfence.protect('invoice', per => 'tenant');
SELECT * FROM lockfence.fences;
:marks;

INSERT INTO invoice VALUES (5, 1, 4);
INSERT INTO invoice VALUES (5, NULL, 4);
SET lockfence.token = 99;
TRUNCATE invoice;
RESET lockfence.token;

\set VERBOSITY sqlstate
-- Keys are independent, also within one statement.
INSERT INTO invoice VALUES (5, 2, 21), (6, 1, 5), (7, 3, 1), (8, 4, 2), (9, 4, 3);
INSERT INTO invoice VALUES (10, 5, 3), (11, 5, 2);
:marks;

-- A change of key passes both marks, and raises both.
UPDATE invoice SET tenant = 2, fence_token = 6 WHERE id = 1;
UPDATE invoice SET tenant = 1, fence_token = 6 WHERE id = 3;
UPDATE invoice SET tenant = 4, fence_token = 7 WHERE id = 1;
:marks;

-- So does a change that another trigger makes.
CREATE FUNCTION move_tenant() RETURNS trigger LANGUAGE plpgsql
    AS $$BEGIN NEW.tenant := 2; RETURN NEW; END$$;
CREATE TRIGGER zzz BEFORE INSERT ON invoice FOR EACH ROW EXECUTE FUNCTION move_tenant();
INSERT INTO invoice VALUES (10, 1, 7);
DROP TRIGGER zzz ON invoice;
DROP FUNCTION move_tenant;

-- A key's mark outlives its rows, and ignores what is rolled back.
BEGIN;
SELECT lockfence.use_token(8);
DELETE FROM invoice WHERE tenant = 4;
SAVEPOINT s;
SELECT lockfence.raise_fence('invoice', 50, '4');
SELECT lockfence.raise_fence('invoice', 50, '6');
ROLLBACK TO s;
INSERT INTO invoice VALUES (10, 6);
COMMIT;
INSERT INTO invoice VALUES (11, 4, 7);

-- A key is read as a value of its column.
SELECT lockfence.raise_fence('invoice', 9, ' 004');
SELECT lockfence.raise_fence('invoice', 9, 'four');
SELECT lockfence.raise_fence('invoice', 9);
:marks;

-- reset_fence lowers one key, or all.
SELECT lockfence.reset_fence('invoice', 10, '2');
SELECT * FROM invoice ORDER BY id;
SELECT lockfence.reset_fence('invoice', 8);
:marks;
SELECT max(fence_token) FROM invoice;

-- protect never lowers a mark, whatever becomes of the key.
SELECT lockfence.raise_fence('invoice', 30, '1');
SELECT lockfence.protect('invoice', per => 'tenant');
:marks;
SELECT lockfence.protect('invoice');
:marks;
SELECT lockfence.protect('invoice', per => 'id');
INSERT INTO invoice VALUES (20, 1, 29);
INSERT INTO invoice VALUES (20, 1, 30), (21, 1, 31);
SELECT lockfence.reset_fence('invoice', 5, '22');
INSERT INTO invoice VALUES (22, 1, 5);
:marks;
SELECT lockfence.protect('invoice', per => 'tenant');
:marks;
DROP TABLE invoice;

-- The types of key.
CREATE DOMAIN code AS varchar(2000);
CREATE TABLE kinds (small smallint, big bigint, u uuid, t text, d code, n numeric, c char(3),
                    g int GENERATED ALWAYS AS (small + 1) STORED, fence_token bigint);
SELECT lockfence.protect('kinds', per => 'n');
SELECT lockfence.protect('kinds', per => 'c');
SELECT lockfence.protect('kinds', per => 'g');
SELECT lockfence.protect('kinds', per => 'fence_token');
SELECT lockfence.protect('kinds', per => 'small');
INSERT INTO kinds (small, fence_token) VALUES (-3, 1) RETURNING small;
SELECT lockfence.unprotect('kinds');
TRUNCATE kinds;
SELECT lockfence.protect('kinds', per => 'big');
SELECT lockfence.raise_fence('kinds', 2, '9223372036854775807');
INSERT INTO kinds (big, fence_token) VALUES (9223372036854775807, 1);
SELECT lockfence.protect('kinds', per => 'u');
SELECT lockfence.raise_fence('kinds', 4, 'A0EEBC999C0B4EF8BB6D6BB9BD380A11');
INSERT INTO kinds (u, fence_token) VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 3);
SELECT lockfence.protect('kinds', per => 'd');
SELECT enforced FROM lockfence.fences;
INSERT INTO kinds (d, fence_token) VALUES ('', 9), ('é''"', 8), ('a', 7), ('A', 6), ('a ', 5);
INSERT INTO kinds (d, fence_token) VALUES ('', 8);
SELECT quote_nullable(key) AS key, token FROM lockfence.marks ORDER BY token;
INSERT INTO kinds (d, fence_token) VALUES (repeat('x', 1024), 9);
INSERT INTO kinds (d, fence_token) VALUES (repeat('x', 1025), 9);
DROP TABLE kinds;
DROP DOMAIN code;
