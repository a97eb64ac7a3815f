-- Partitions share their table's fence. Inheritance children cannot.
\set VERBOSITY terse
\set state 'SELECT table_name, enforced, token FROM lockfence.fences LEFT JOIN lockfence.marks USING (table_name)'
CREATE TABLE event (id int, fence_token bigint) PARTITION BY RANGE (id);
CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM (10) TO (20);
CREATE TABLE event_2 PARTITION OF event FOR VALUES FROM (20) TO (30) PARTITION BY RANGE (id);
CREATE TABLE event_2a (dropped int, fence_token bigint, id int);
ALTER TABLE event_2a DROP COLUMN dropped;
ALTER TABLE event_2 ATTACH PARTITION event_2a DEFAULT;
INSERT INTO event VALUES (10, 3), (20, 5);
SELECT lockfence.protect('event');
:state;

-- Through the table or straight into a partition.
INSERT INTO event VALUES (11, 4);
INSERT INTO event_1 VALUES (11, 4);
UPDATE event SET id = 21 WHERE id = 20;
UPDATE event_2a SET fence_token = 6;
INSERT INTO event_1 VALUES (11, 5);
SELECT lockfence.raise_fence('event_1', 7);
TRUNCATE event_2a;
SET lockfence.token = 6;
TRUNCATE event_2a;
TRUNCATE event_2;
TRUNCATE event;
RESET lockfence.token;

-- A row that moves.
UPDATE event SET id = 22, fence_token = 6 WHERE id = 10;
UPDATE event SET id = 22, fence_token = 7 WHERE id = 10;
MERGE INTO event USING (VALUES (20)) s(id) ON event.id = s.id
    WHEN MATCHED THEN UPDATE SET id = 12, fence_token = 8;
SELECT tableoid::regclass, * FROM event ORDER BY id;

-- Partitions that come later are fenced too, and their rows count.
CREATE TABLE event_3 PARTITION OF event FOR VALUES FROM (30) TO (40);
CREATE TABLE event_4 (LIKE event) PARTITION BY RANGE (id);
CREATE TABLE event_4a PARTITION OF event_4 DEFAULT;
INSERT INTO event_4 VALUES (40, 10);
ALTER TABLE event ATTACH PARTITION event_4 FOR VALUES FROM (40) TO (50);
:state;
INSERT INTO event_3 VALUES (30, 9);
TRUNCATE event_3;
TRUNCATE event_4a;

-- One that leaves is free.
ALTER TABLE event DETACH PARTITION event_4;
ALTER TABLE event DETACH PARTITION event_3 CONCURRENTLY;
TRUNCATE event_3, event_4;
DROP TABLE event_3, event_4;
:state;

-- One whose TRUNCATE trigger is missing shows, and protect mends it.
DROP TRIGGER "~lockfence_statement" ON event_2a;
:state;
SELECT lockfence.protect('event');
:state;

-- A default on the table alone would slip past the partitions' triggers.
ALTER TABLE ONLY event ALTER fence_token SET DEFAULT 10;
INSERT INTO event VALUES (13);
ALTER TABLE ONLY event ALTER fence_token DROP DEFAULT;

ALTER TABLE event RENAME fence_token TO epoch;
INSERT INTO event_2a (id, epoch) VALUES (23, 9);

SELECT lockfence.protect('event_1', 'epoch');
SELECT lockfence.unprotect('event_1');
SELECT lockfence.reset_fence('event_1', 1);
SELECT lockfence.reset_fence('event', 7);
SELECT * FROM event ORDER BY id;

-- Per key, with the key choosing the partition.
SELECT lockfence.protect('event', 'epoch', 'id');
UPDATE event SET id = 24, epoch = 9 WHERE id = 12;
INSERT INTO event_1 VALUES (12, 8);
INSERT INTO event_2 VALUES (24, 8);
INSERT INTO event_2 VALUES (25, 8);
TRUNCATE event_1;
SELECT lockfence.unprotect('event');
SELECT count(*) FROM pg_trigger WHERE tgname LIKE '~lockfence%';

-- A partition gets no fence of its own. One that it brings works, but cannot be vouched for.
SELECT lockfence.protect('event_2', 'epoch');
ALTER TABLE event DETACH PARTITION event_2;
SELECT lockfence.protect('event_2', 'epoch');
ALTER TABLE event ATTACH PARTITION event_2 FOR VALUES FROM (20) TO (30);
:state;
INSERT INTO event VALUES (26, 1);
INSERT INTO event VALUES (14, 1);
TRUNCATE event;
\set VERBOSITY default
SELECT lockfence.protect('event', 'epoch');
SELECT lockfence.unprotect('event_2');

-- A foreign table can be written from elsewhere.
CREATE FOREIGN DATA WRAPPER fence_wrapper;
CREATE SERVER fence_server FOREIGN DATA WRAPPER fence_wrapper;
SELECT lockfence.protect('event', 'epoch');
CREATE FOREIGN TABLE event_5 PARTITION OF event FOR VALUES FROM (50) TO (60) SERVER fence_server;
:state;
SELECT lockfence.protect('event', 'epoch');
SELECT lockfence.protect('event_5', 'epoch');
DROP TABLE event;
DROP SERVER fence_server;
DROP FOREIGN DATA WRAPPER fence_wrapper;

-- Tables and triggers that another command makes on its way.
CREATE TABLE ledger (id int, fence_token bigint) PARTITION BY LIST (id);
CREATE TABLE loose (fence_token bigint);
SELECT lockfence.protect('ledger'), lockfence.protect('loose');
CREATE SCHEMA fence_nested
    CREATE TABLE part PARTITION OF public.ledger FOR VALUES IN (1)
    CREATE TABLE IF NOT EXISTS part PARTITION OF public.ledger FOR VALUES IN (1)
    CREATE TABLE child () INHERITS (public.loose)
    CREATE TABLE ledger ()
    CREATE TABLE namesakes_child () INHERITS (ledger);
SELECT table_name, enforced FROM lockfence.fences ORDER BY table_name::text;
TRUNCATE fence_nested.part;
ALTER VIEW ledger RENAME COLUMN fence_token TO epoch;
INSERT INTO fence_nested.part (id, epoch) VALUES (1, 5);
DROP TABLE fence_nested.child, fence_nested.namesakes_child, fence_nested.ledger, ledger, loose;
DROP SCHEMA fence_nested;

CREATE TABLE elder (id int, fence_token bigint);
SELECT lockfence.protect('elder');
CREATE TABLE heir () INHERITS (elder);
:state;
SELECT lockfence.protect('elder');
ALTER TABLE heir NO INHERIT elder;
:state;
ALTER TABLE heir INHERIT elder;

-- A child's own fence also holds through its parent.
SELECT lockfence.unprotect('elder');
SELECT lockfence.protect('heir');
INSERT INTO heir VALUES (1, 5);
\set VERBOSITY sqlstate
UPDATE elder SET fence_token = 4;
TRUNCATE elder;
DROP TABLE heir, elder;
SELECT count(*) FROM lockfence.fence_marks;
