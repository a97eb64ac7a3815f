-- Shared locks and semaphores, from one session.
\pset format unaligned
\pset tuples_only on
\pset null NULL
\set VERBOSITY terse
SET lockfence.timeout = '60s';
SET intervalstyle = postgres;

-- Readers live beside each other, each with its own token and lease
SELECT lockfence.acquire_shared('doc', 'r1', '1 hour') AS r1 \gset
SET lockfence.grace = '5min';
CALL lockfence.wait_for_shared('doc', 'r2', '1 hour', request_id => 'again') \gset r2_
RESET lockfence.grace;
SELECT mode, holder, max_holders, grace FROM lockfence.grants WHERE name = 'doc' ORDER BY token;
SELECT lockfence.renew('doc', :r1, '2 hours');
SELECT holder FROM lockfence.grants WHERE name = 'doc' AND expires_in > '1 hour';

-- The lock shows once, by its newest grant
SELECT holder, token = :r2_token FROM lockfence.locks WHERE name = 'doc';
SELECT holder FROM lockfence.watch('doc', NULL, '0');

-- Never beside a writer, and there is no upgrade
\set VERBOSITY default
SELECT lockfence.acquire('doc', 'w');
\set VERBOSITY terse
SELECT lockfence.try_acquire('doc', 'r2', request_id => 'again');
SELECT lockfence.try_acquire_all('{doc,other}', 'w');

-- The smallest max_holders counts, the newcomer's included, and a retry takes no second place
SELECT lockfence.try_acquire_shared('doc', 'r3', max_holders => 2);
SELECT lockfence.acquire_shared('doc', 'r3', '1 hour', max_holders => 3) AS r3 \gset
SELECT lockfence.try_acquire_shared('doc', 'r4');
SELECT lockfence.acquire_shared('doc', 'r2', '1 hour', request_id => 'again') = :r2_token;

-- A second release frees nothing
SELECT lockfence.release('doc', :r1), lockfence.release('doc', :r1), lockfence.is_held('doc', :r3);
SELECT lockfence.acquire_shared('doc', 'r4', '1 hour') AS r4 \gset
SELECT lockfence.try_acquire_shared('doc', 'r5');

-- The limit goes with the grant that set it
SELECT lockfence.force_release('doc', :r3);
SELECT count(lockfence.acquire_shared('doc', 'more', '1 hour')) FROM generate_series(1, 5);

-- One call can renew several grants of a lock
SELECT * FROM lockfence.renew_all('{doc,doc,doc,doc}', ARRAY[:r4, :r1, :r2_token, :r4]);

SELECT lockfence.release('doc', :r4, min_hold => '1 minute');
\echo :SQLSTATE
SELECT lockfence.acquire_shared('doc', 'r', max_holders => 0);
\echo :SQLSTATE
SELECT lockfence.acquire_shared('doc', 'r', max_holders => 10001);

-- A reader's guard sets no token, and its commit passes beside new readers
BEGIN;
SELECT lockfence.guard('doc', :r4);
SELECT current_setting('lockfence.token');
SELECT lockfence.acquire_shared('doc', 'late', '1 hour') > :r4;
COMMIT;

-- force_release without a token ends them all
SELECT lockfence.force_release('doc');
SELECT count(*) FROM lockfence.grants WHERE name = 'doc';
SELECT lockfence.acquire('doc', 'w', '1 hour') AS w \gset
SELECT lockfence.try_acquire_shared('doc', 'r1');
SELECT lockfence.release('doc', :w, min_hold => '1 hour');
SELECT lockfence.try_acquire_shared('doc', 'r1');
SELECT lockfence.force_release('doc');
