
-- The history, with the ends that wait for a keeper to record them

CREATE FUNCTION lockfence.unattended_until() RETURNS timestamptz
LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'lockfence_unattended_until';
COMMENT ON FUNCTION lockfence.unattended_until IS 'internal: up to when a lease may have run out with no keeper there';
GRANT EXECUTE ON FUNCTION lockfence.unattended_until TO PUBLIC;

CREATE OR REPLACE VIEW lockfence.history AS
SELECT name, CASE WHEN shared THEN 'shared' ELSE 'exclusive' END AS mode, holder, token,
       owner::name AS owner, acquired_at, renewed_at, ended_at, reason, ended_by::name AS ended_by
FROM lockfence.ended_grants
UNION ALL
SELECT name, CASE WHEN shared THEN 'shared' ELSE 'exclusive' END, holder, token,
       (SELECT rolname COLLATE "default" FROM pg_roles WHERE oid = owner::oid), acquired_at,
       due_at - last_ttl_us::float8 * interval '1 microsecond',
       lockfence.lease_end(epoch, expires_at, last_ttl_us, grace),
       CASE WHEN unclaimed THEN 'withdrawn' ELSE 'expired' END, NULL::name COLLATE "default"
FROM (SELECT name, shared, holder, token, owner, acquired_at, epoch, expires_at, last_ttl_us, unclaimed,
             lockfence.lease_end(epoch, expires_at, last_ttl_us, 0) AS due_at,
             CASE WHEN unclaimed THEN 0 ELSE coalesce(grace_us, 0) END AS grace
      FROM lockfence.leases WHERE NOT released) AS lease
WHERE due_at + grace::float8 * interval '1 microsecond' <= (SELECT lockfence.unattended_until());
COMMENT ON VIEW lockfence.history IS 'the latest grants that have ended, and why';

-- Attempts at a run

CREATE TABLE lockfence.ended_attempts (
    number bigint NOT NULL,  -- in the order of writing
    token bigint NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    name text COLLATE "C" NOT NULL,
    run text COLLATE "C" NOT NULL,
    holder text NOT NULL,
    outcome text NOT NULL,
    detail text
) USING heap WITH (vacuum_truncate = off, toast_tuple_target = 4096);  -- the keeper locks no TOAST table
CREATE INDEX ended_attempts_number ON lockfence.ended_attempts (number);
ALTER TABLE lockfence.ended_attempts REPLICA IDENTITY FULL;
COMMENT ON TABLE lockfence.ended_attempts IS 'internal: the attempts whose grants have ended';
SELECT pg_catalog.pg_extension_config_dump('lockfence.ended_attempts', '');

CREATE TRIGGER announce_change AFTER INSERT ON lockfence.ended_attempts
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.ended_attempts IS 'the keeper remembers the last number';
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.ended_attempts
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.ended_attempts IS 'locks belong to one database';
ALTER TABLE lockfence.ended_attempts
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;

-- A commit that was under way as its grant ended is not in ended_attempts, so the record decides.
CREATE VIEW lockfence.attempts AS
SELECT name, run, attempt.holder, token, started_at,
       coalesce(completed_at, ended_at) AS ended_at,
       CASE WHEN completed_at IS NULL THEN outcome ELSE 'completed' END AS outcome,
       CASE WHEN completed_at IS NULL OR outcome <> 'lost' THEN detail END AS detail
FROM (SELECT name, run, holder, token, started_at, ended_at, outcome, detail
      FROM lockfence.ended_attempts
      UNION ALL
      SELECT name, run, holder, token, acquired_at,
             CASE WHEN is_over THEN ends_at END,
             CASE WHEN is_over THEN 'lost' ELSE 'running' END,
             CASE WHEN is_over THEN 'expired' END
      FROM lockfence.leases,
           lockfence.lease_end(epoch, expires_at, last_ttl_us, coalesce(grace_us, 0)) AS ends_at,
           LATERAL (SELECT ends_at <= (SELECT lockfence.lease_clock())) AS lease (is_over)
      WHERE run IS NOT NULL AND unclaimed IS NULL
     ) AS attempt
LEFT JOIN LATERAL (
    SELECT completed_at FROM lockfence.completed_runs
    WHERE outcome <> 'completed' AND (name, run, token) = (attempt.name, attempt.run, attempt.token)
    LIMIT 1  -- there can be far more records than attempts, so each is looked up
) AS record ON true;
COMMENT ON VIEW lockfence.attempts IS 'the latest grants that were made for a run, and how each went';

CREATE FUNCTION lockfence.fail(name text, run text, token bigint, detail text, delay interval = NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_fail';
COMMENT ON FUNCTION lockfence.fail IS 'releases a grant, and says why its attempt failed';

CREATE FUNCTION lockfence.finish(name text, run text, token bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_finish';
COMMENT ON FUNCTION lockfence.finish IS 'records a run after its work; false if the work''s own record is gone';

-- Expected jobs

CREATE TABLE lockfence.expected_jobs (
    name text COLLATE "C" PRIMARY KEY,
    within interval NOT NULL,
    since timestamptz NOT NULL,  -- a job that has never completed is overdue from here
    owner lockfence.role_ref NOT NULL
) USING heap;
COMMENT ON TABLE lockfence.expected_jobs IS 'internal: the promises behind the view jobs';
SELECT pg_catalog.pg_extension_config_dump('lockfence.expected_jobs', '');

CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.expected_jobs
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.expected_jobs IS 'jobs belong to one database';
ALTER TABLE lockfence.expected_jobs ENABLE REPLICA TRIGGER discard_replicated;

CREATE FUNCTION lockfence.expect_run(name text, within interval)
RETURNS void LANGUAGE c SET search_path = pg_catalog, pg_temp AS 'MODULE_PATHNAME', 'lockfence_expect_run';
COMMENT ON FUNCTION lockfence.expect_run IS 'promises that a job completes a run at least so often; NULL takes that back';

CREATE INDEX completed_runs_latest ON lockfence.completed_runs (name, completed_at);

-- A completion shows in its record or in its attempt, and either may have been removed.
CREATE VIEW lockfence.jobs AS
WITH attempt AS MATERIALIZED (
    SELECT name, run, ended_at, outcome FROM lockfence.attempts
    WHERE name IN (SELECT name FROM lockfence.expected_jobs) AND EXISTS (SELECT FROM lockfence.expected_jobs)
), latest AS MATERIALIZED (
    SELECT DISTINCT ON (name) *
    FROM (SELECT name, record.run, record.completed_at
          FROM lockfence.expected_jobs AS job,
               LATERAL (SELECT run, completed_at FROM lockfence.completed_runs
                        WHERE name = job.name ORDER BY completed_at DESC LIMIT 1) AS record
          UNION ALL
          SELECT name, run, ended_at FROM attempt WHERE outcome = 'completed') AS completion
    ORDER BY name, completed_at DESC
), failed AS MATERIALIZED (
    SELECT name, count(*)::integer AS failures
    FROM attempt LEFT JOIN latest USING (name)
    WHERE outcome IN ('failed', 'lost') AND (ended_at > completed_at) IS NOT FALSE
    GROUP BY name
)
SELECT name, within, run AS last_run, completed_at AS last_completed_at, coalesce(failures, 0) AS failures,
       coalesce(completed_at, since) + within < (SELECT lockfence.lease_clock()) AS overdue
FROM lockfence.expected_jobs LEFT JOIN latest USING (name) LEFT JOIN failed USING (name);
COMMENT ON VIEW lockfence.jobs IS 'the jobs that are expected to run, and whether they have';

GRANT SELECT ON lockfence.attempts, lockfence.jobs TO PUBLIC;
