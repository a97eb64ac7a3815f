
-- Run once

CREATE TABLE lockfence.completed_runs (
    token bigint NOT NULL,
    completed_at timestamptz NOT NULL,
    keep_until timestamptz NOT NULL,
    owner lockfence.role_ref NOT NULL,  -- the role that completed it
    name text COLLATE "C" NOT NULL,
    run text COLLATE "C" NOT NULL,
    holder text NOT NULL,
    CONSTRAINT completed_runs_pkey PRIMARY KEY (name, run)
) USING heap WITH (vacuum_truncate = off);
CREATE INDEX completed_runs_keep_until ON lockfence.completed_runs (keep_until);
COMMENT ON TABLE lockfence.completed_runs IS 'internal: the records of runs';
SELECT pg_catalog.pg_extension_config_dump('lockfence.completed_runs', '');

-- A subscriber gets a run's work, so it needs the record too, even if it has one of its own.
CREATE FUNCTION lockfence.import_run() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM lockfence.completed_runs WHERE name = NEW.name AND run = NEW.run;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION lockfence.import_run IS 'internal: makes room for a replicated record';
CREATE TRIGGER import_run BEFORE INSERT ON lockfence.completed_runs
FOR EACH ROW EXECUTE FUNCTION lockfence.import_run();
COMMENT ON TRIGGER import_run ON lockfence.completed_runs IS 'makes room for a replicated record';
ALTER TABLE lockfence.completed_runs ENABLE REPLICA TRIGGER import_run;

CREATE VIEW lockfence.runs AS
SELECT name, run, holder, token, completed_at, keep_until
FROM lockfence.completed_runs
WHERE keep_until > (SELECT lockfence.lease_clock());
COMMENT ON VIEW lockfence.runs IS 'the runs that are complete';
GRANT SELECT ON lockfence.runs TO PUBLIC;

CREATE FUNCTION lockfence.acquire_once(
    name text, run text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, OUT state text, OUT token bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire_once';
COMMENT ON FUNCTION lockfence.acquire_once IS 'takes a lock unless the run is complete: granted, held or done';

CREATE FUNCTION lockfence.complete(name text, run text, token bigint, keep interval = '400 days')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_complete';
COMMENT ON FUNCTION lockfence.complete IS 'guards this transaction, and records the run in it';

CREATE FUNCTION lockfence.forget(name text, run text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_forget';
COMMENT ON FUNCTION lockfence.forget IS 'lets a run happen again; false if it is not complete';
