-- Attempts at a run, finish, fail and expected jobs, from one session.
\pset format unaligned
\pset tuples_only on
\pset null NULL
\set VERBOSITY terse
SET lockfence.timeout = '60s';
SET intervalstyle = postgres;

CREATE TEMP VIEW ours AS
SELECT run, holder, outcome, left(detail, 20), ended_at >= started_at FROM lockfence.attempts WHERE name LIKE 'try/%' ORDER BY token;
CREATE FUNCTION pg_temp.try(run text, holder text, name text = 'try/job') RETURNS bigint
LANGUAGE sql AS $$SELECT token FROM lockfence.acquire_once(name, run, holder, '1 hour')$$;

-- Each end has its outcome, and a grant that is not for a run is no attempt
SELECT pg_temp.try('monday', 'a') AS token \gset
TABLE ours;
SELECT lockfence.fail('try/job', 'monday', :token, 'exit status 3'), lockfence.fail('try/job', 'monday', :token, 'again');
SELECT lockfence.release('try/job', pg_temp.try('monday', 'b'));
SELECT lockfence.force_release('try/job', pg_temp.try('monday', 'c'));
SELECT lockfence.release('try/job', lockfence.acquire('try/job', 'plain'));
SELECT pg_temp.try('monday', 'd') AS token \gset
SELECT lockfence.complete('try/job', 'monday', :token);
SELECT outcome FROM ours WHERE holder = 'd';
SELECT lockfence.force_release('try/job');
SELECT pg_temp.try('monday', 'e');
TABLE ours;

-- An attempt stays completed when its record is forgotten, even before its grant ends
SELECT lockfence.forget('try/job', 'monday');
SELECT pg_temp.try('monday', 'f') AS token \gset
SELECT lockfence.complete('try/job', 'monday', :token);
SELECT lockfence.ping();
SELECT lockfence.forget('try/job', 'monday');
SELECT lockfence.release('try/job', :token);
SELECT holder, outcome FROM ours WHERE holder IN ('d', 'f');

-- finish records a run, outside the transaction, and is safe to repeat
SELECT pg_temp.try('tuesday', 'g') AS token \gset
BEGIN READ ONLY;
SELECT lockfence.finish('try/job', 'tuesday', :token);
ROLLBACK;
SELECT run, holder, keep_until - completed_at FROM lockfence.runs WHERE name = 'try/job';
SELECT lockfence.finish('try/job', 'tuesday', :token), lockfence.release('try/job', :token), lockfence.finish('try/job', 'tuesday', :token);
SELECT outcome FROM ours WHERE holder = 'g';

-- It records nothing once complete has been called, whatever became of that
SELECT pg_temp.try('wednesday', 'h') AS token \gset
BEGIN;
SELECT lockfence.complete('try/job', 'wednesday', :token);
ROLLBACK;
SELECT lockfence.finish('try/job', 'wednesday', :token);
SELECT lockfence.complete('try/job', 'wednesday', :token);
SELECT lockfence.finish('try/job', 'wednesday', :token), lockfence.release('try/job', :token);
SELECT lockfence.acquire('try/job', 'plain') AS token \gset
SELECT lockfence.complete('try/job', 'thursday', :token, keep => '0');
SELECT lockfence.finish('try/job', 'thursday', :token);

\set VERBOSITY sqlstate
SELECT lockfence.finish('try/job', 'wednesday', :token);
SELECT lockfence.finish('try/job', 'friday', :token - 1);
SELECT lockfence.finish('try/shared', 'friday', lockfence.acquire_shared('try/shared', 'reader'));
SELECT lockfence.finish('try/job', NULL, :token);
BEGIN;
SELECT lockfence.guard('try/job', :token);
SELECT lockfence.finish('try/job', 'friday', :token);
ROLLBACK;
\set VERBOSITY terse
SELECT lockfence.release('try/job', :token), lockfence.force_release('try/shared');

-- fail cuts its detail between characters, and its delay counts from now
SELECT pg_temp.try('friday', 'i') AS token \gset
SELECT lockfence.set_policy('try/', max_ttl => '1 hour');
SELECT lockfence.fail('try/job', 'friday', :token, 'x', '61 minutes');
SELECT lockfence.fail('try/job', 'friday', :token, 'x', '-1 second');
SELECT lockfence.fail('try/job', 'saturday', :token, 'x');
SELECT lockfence.drop_policy('try/');
SELECT lockfence.fail('try/job', 'friday', :token, 'x' || repeat('é', 600), '2 hours');
SELECT octet_length(detail), expires_at - ended_at
FROM lockfence.attempts JOIN lockfence.locks USING (name, holder) WHERE name = 'try/job';
SELECT state FROM lockfence.acquire_once('try/job', 'friday', 'j');
SELECT lockfence.force_release('try/job');

-- In a transaction that has work, it takes effect at the end, as release does
SELECT pg_temp.try('friday', 'k') AS token, pg_temp.try('friday', 'l', 'try/other') AS other \gset
BEGIN;
SELECT lockfence.guard('try/job', :token), lockfence.fail('try/job', 'friday', :token, 'first'),
       lockfence.fail('try/other', 'friday', :other, NULL);
SELECT holder, outcome FROM ours WHERE holder IN ('k', 'l');
ROLLBACK;
SELECT lockfence.ping();
SELECT * FROM ours WHERE holder IN ('k', 'l');

-- Expected jobs
SELECT lockfence.expect_run('try/job', '1 month'), lockfence.expect_run('try/"never"', '1 hour');
SELECT name, within, last_run, last_completed_at IS NOT NULL, failures, overdue FROM lockfence.jobs ORDER BY name;
UPDATE lockfence.expected_jobs SET since = since - interval '2 hours';
SELECT lockfence.expect_run('try/"never"', '90 minutes');
SELECT name, labels, value FROM lockfence.metrics WHERE name LIKE 'lockfence_job_%';
SELECT pg_temp.try('friday', 'm') AS token \gset
SELECT lockfence.finish('try/job', 'friday', :token), lockfence.release('try/job', :token);
SELECT last_run, failures FROM lockfence.jobs WHERE name = 'try/job';
SELECT lockfence.expect_run('try/job', '0');
SELECT count(lockfence.expect_run('try/' || i, '1 day')) FROM generate_series(1, 998) AS i;
SELECT lockfence.expect_run('try/one more', '1 day');
SELECT lockfence.expect_run('try/1', '2 days');
SELECT count(lockfence.expect_run(name, NULL)) FROM lockfence.jobs WHERE name <> 'try/job';

-- Rights
CREATE ROLE regress_barred;
GRANT USAGE ON SCHEMA lockfence TO regress_barred;
SELECT lockfence.set_policy('try/guarded', roles => '{}');
SELECT pg_temp.try('monday', 'n', 'try/guarded') AS token \gset
SET ROLE regress_barred;
SELECT lockfence.expect_run('try/guarded', '1 day');
SELECT lockfence.expect_run('try/job', '1 day');
SELECT lockfence.expect_run('try/job', NULL);
SELECT lockfence.fail('try/guarded', 'monday', :token, 'forged');
SELECT lockfence.finish('try/guarded', 'monday', :token);
SELECT lockfence.complete('try/guarded', 'monday', :token);
SELECT lockfence.expect_run('try/own', '1 day'), lockfence.expect_run('try/own', NULL), current_user;
SELECT count(*) FROM lockfence.metrics WHERE name LIKE 'lockfence_job_%';
RESET ROLE;
SELECT lockfence.finish('try/guarded', 'monday', :token), lockfence.release('try/guarded', :token);
BEGIN;
REVOKE SELECT ON lockfence.jobs FROM PUBLIC;
SET LOCAL ROLE regress_barred;
SELECT count(*) FROM lockfence.metrics WHERE name LIKE 'lockfence_job_%';
ROLLBACK;

DROP OWNED BY regress_barred;
DROP ROLE regress_barred;
SELECT lockfence.drop_policy('try/guarded'), lockfence.expect_run('try/job', NULL);
SELECT count(lockfence.forget(name, run)) FROM lockfence.runs WHERE name LIKE 'try/%';
