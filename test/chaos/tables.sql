-- The resources that the traffic writes. A counter's key is the name of its lock.
-- Clients set "count" to what they read plus one and the server adds one to
-- "version", so the two drift apart when an update is lost.
CREATE TABLE whole_counter (
    key text PRIMARY KEY,
    count bigint NOT NULL,
    version bigint NOT NULL DEFAULT 1,
    fence_token bigint
);
CREATE TABLE keyed_counter (LIKE whole_counter INCLUDING ALL);
CREATE TABLE bound_counter (LIKE whole_counter INCLUDING ALL);
CREATE TABLE guarded_counter (LIKE whole_counter INCLUDING ALL);
CREATE TABLE ledger (entry text, fence_token bigint);
CREATE TABLE pruned (key text, fence_token bigint);

-- Only ever written by transactions that roll back.
CREATE TABLE scratch (entry text PRIMARY KEY);

SELECT lockfence.protect('whole_counter');
SELECT lockfence.protect('keyed_counter', per => 'key');
SELECT lockfence.protect('bound_counter', per => 'key', lock => '{key}');
SELECT lockfence.protect('ledger');
SELECT lockfence.protect('pruned', per => 'key');

-- How often the work of each run has been committed.
CREATE TABLE run_work (name text, run text, times bigint NOT NULL, PRIMARY KEY (name, run));

-- Written under the guard of a shared grant.
CREATE TABLE readings (token bigint);
