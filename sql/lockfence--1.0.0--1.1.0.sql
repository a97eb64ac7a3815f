\echo Use "ALTER EXTENSION lockfence UPDATE" to load this file. \quit

-- Others may have been allowed to create objects in our schema since. This lasts for the script.
SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

-- Fails with LF004 while the server still runs the previous library, whose keeper could not read
-- what follows.
SELECT FROM lockfence.read_stats();

-- The rights on these are their users' business. The last part of this script sees to the others.
SELECT set_config('lockfence_update.earlier_relations', array_agg(oid)::text, true)
FROM pg_class WHERE relnamespace = 'lockfence'::regnamespace;

-- The keeper stops while anyone holds its table or queues for it. So take every lock that the
-- script needs here, that one last, and never queue for long. LOCK would reach through a view.
DO $$
DECLARE
    callers_timeout CONSTANT text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', '100ms', true);
    LOOP
        BEGIN
            ALTER VIEW lockfence.health RESET (check_option);
            ALTER VIEW lockfence.fences RESET (check_option);
            ALTER VIEW lockfence.locks RESET (check_option);
            ALTER VIEW lockfence.waiters RESET (check_option);
            LOCK TABLE lockfence.fence_marks IN ACCESS SHARE MODE;
            LOCK TABLE lockfence.origin IN SHARE ROW EXCLUSIVE MODE;
            LOCK TABLE lockfence.leases;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.4);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', callers_timeout, true);
END
$$;

-- The lock table

CREATE TYPE lockfence.role_ref;
CREATE FUNCTION lockfence.role_ref_in(cstring) RETURNS lockfence.role_ref
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_role_ref_in';
COMMENT ON FUNCTION lockfence.role_ref_in IS 'internal: text input';
CREATE FUNCTION lockfence.role_ref_out(lockfence.role_ref) RETURNS cstring
LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regroleout';
COMMENT ON FUNCTION lockfence.role_ref_out IS 'internal: text output';
CREATE FUNCTION lockfence.role_ref_recv(internal) RETURNS lockfence.role_ref
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_role_ref_recv';
COMMENT ON FUNCTION lockfence.role_ref_recv IS 'internal: binary input';
CREATE FUNCTION lockfence.role_ref_send(lockfence.role_ref) RETURNS bytea
LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'regrolesend';
COMMENT ON FUNCTION lockfence.role_ref_send IS 'internal: binary output';
CREATE TYPE lockfence.role_ref (
    LIKE = pg_catalog.oid,
    INPUT = lockfence.role_ref_in, OUTPUT = lockfence.role_ref_out,
    RECEIVE = lockfence.role_ref_recv, SEND = lockfence.role_ref_send);
COMMENT ON TYPE lockfence.role_ref IS 'internal: a role''s OID, dumped by name, that restores where the role is absent';
CREATE CAST (lockfence.role_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (lockfence.role_ref AS pg_catalog.oid) IS 'internal: compare as an OID';
CREATE CAST (pg_catalog.regrole AS lockfence.role_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (pg_catalog.regrole AS lockfence.role_ref) IS 'internal: change a column''s type in place';

CREATE FUNCTION lockfence.announce_change() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_announce_change';
COMMENT ON FUNCTION lockfence.announce_change IS 'internal: makes the keeper read a table again';

CREATE FUNCTION lockfence.discard_replicated() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_discard_replicated';
COMMENT ON FUNCTION lockfence.discard_replicated IS 'internal: keeps a publisher''s rows out of a table';

-- A lock may now have several rows. The 1.0.0 library refuses a table with more columns.
ALTER TABLE lockfence.leases
    DROP CONSTRAINT leases_name,
    ADD shared boolean,
    ADD max_holders integer,
    ADD grace_us bigint,
    ADD delayed boolean;              -- held back by a policy, and not by a min_hold
CREATE INDEX leases_name ON lockfence.leases USING hash (name);
COMMENT ON TABLE lockfence.leases IS 'internal: a row for each grant, and spare rows';

-- For a moment, so that nothing of ours depends on the column whose type changes.
CREATE OR REPLACE VIEW lockfence.locks AS
SELECT name, holder, token, NULL::name AS owner, acquired_at, expires_at,
       NULL::interval AS expires_in, NULL::integer AS waiters
FROM lockfence.leases;

DO $$
BEGIN
    ALTER TABLE lockfence.leases ALTER owner TYPE lockfence.role_ref;
EXCEPTION WHEN feature_not_supported THEN
    NULL;  -- A user's view reads the column. The library takes either type.
END
$$;

CREATE TRIGGER announce_change AFTER INSERT OR UPDATE OR DELETE ON lockfence.leases
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.leases IS 'the keeper remembers rows';
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.leases
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.leases IS 'locks belong to one database';
ALTER TABLE lockfence.leases
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;

CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.origin
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.origin IS 'the counter belongs to one database';
ALTER TABLE lockfence.origin ENABLE REPLICA TRIGGER discard_replicated;

CREATE FUNCTION lockfence.lease_end(
    epoch timestamptz, expires_at timestamptz, last_ttl_us bigint, grace_us bigint)
RETURNS timestamptz LANGUAGE c STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_lease_end';
COMMENT ON FUNCTION lockfence.lease_end IS 'internal: when a lease ends, after any restart and with any grace';
GRANT EXECUTE ON FUNCTION lockfence.lease_end TO PUBLIC;

CREATE VIEW lockfence.standing_leases AS
WITH clock AS MATERIALIZED (SELECT lockfence.lease_clock() AS now)
SELECT lease.name, lease.shared, lease.released, lease.holder, lease.token,
       pg_get_userbyid(lease.owner::oid) AS owner,
       lease.acquired_at,
       ending.expires_at,
       ending.expires_at - clock.now AS expires_in,
       lease.max_holders, lease.grace_us
FROM lockfence.leases AS lease
CROSS JOIN clock
CROSS JOIN LATERAL (
    SELECT lockfence.lease_end(lease.epoch, lease.expires_at, lease.last_ttl_us,
                               CASE WHEN lease.released THEN 0 ELSE coalesce(lease.grace_us, 0) END)
) AS ending (expires_at)
WHERE ending.expires_at > clock.now;
COMMENT ON VIEW lockfence.standing_leases IS 'internal: the grants that are live or held back';

CREATE VIEW lockfence.grants AS
SELECT name, CASE WHEN shared THEN 'shared' ELSE 'exclusive' END AS mode, holder, token, owner,
       acquired_at, expires_at, expires_in, max_holders,
       coalesce(grace_us, 0)::float8 * interval '1 microsecond' AS grace
FROM lockfence.standing_leases
WHERE NOT released;
COMMENT ON VIEW lockfence.grants IS 'the live grants; a shared lock has one for each holder';
GRANT SELECT ON lockfence.grants TO PUBLIC;

-- A retry shares the place of the call that it repeats, and stands for both.
CREATE OR REPLACE VIEW lockfence.waiters AS
SELECT name, (row_number() OVER (PARTITION BY name ORDER BY place))::integer AS place,
       holder, pid, waiting_since
FROM (SELECT DISTINCT ON (name, place) * FROM lockfence.read_waiters()
      ORDER BY name, place, arrival DESC) AS call;

-- Only shared locks pay for the sort.
CREATE OR REPLACE VIEW lockfence.locks AS
WITH queue AS MATERIALIZED (
    SELECT name, count(*)::integer AS length FROM lockfence.waiters GROUP BY name
)
SELECT lease.name,
       lease.holder,
       CASE WHEN NOT lease.released THEN lease.token END AS token,
       lease.owner,
       lease.acquired_at,
       lease.expires_at,
       lease.expires_in,
       coalesce(queue.length, 0) AS waiters
FROM (SELECT * FROM lockfence.standing_leases WHERE shared IS NULL
      UNION ALL
      (SELECT DISTINCT ON (name) * FROM lockfence.standing_leases WHERE shared
       ORDER BY name, released, token DESC)) AS lease
LEFT JOIN queue ON queue.name = lease.name;
COMMENT ON VIEW lockfence.locks IS 'the locks that are not available; token is NULL during a min_hold or a delay';

-- Sets and shared locks

CREATE FUNCTION lockfence.acquire_all(
    names text[], holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire_all';
COMMENT ON FUNCTION lockfence.acquire_all IS 'takes all of the locks under one token, or none; fails if one stays held';

CREATE FUNCTION lockfence.try_acquire_all(
    names text[], holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_try_acquire_all';
COMMENT ON FUNCTION lockfence.try_acquire_all IS 'takes all of the locks under one token, or none; NULL if one stays held';

CREATE PROCEDURE lockfence.wait_for_all(
    names text[], holder text, ttl interval = '10 seconds', wait interval = NULL,
    request_id text = NULL, ephemeral boolean = false, INOUT token bigint = NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_wait_for_all';
COMMENT ON PROCEDURE lockfence.wait_for_all IS 'waits for all of the locks without holding a snapshot';

CREATE FUNCTION lockfence.acquire_any(
    names text[], holder text, count integer = 1, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false)
RETURNS TABLE (name text, token bigint) ROWS 10
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire_any';
COMMENT ON FUNCTION lockfence.acquire_any IS 'takes up to so many of the locks that are available';

CREATE FUNCTION lockfence.renew_all(
    names text[], tokens bigint[], ttl interval = NULL)
RETURNS TABLE (name text, renewed boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_renew_all';
COMMENT ON FUNCTION lockfence.renew_all IS 'extends many leases in one commit';

CREATE FUNCTION lockfence.release_all(
    names text[], tokens bigint[])
RETURNS TABLE (name text, released boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_release_all';
COMMENT ON FUNCTION lockfence.release_all IS 'ends many grants in one commit';

CREATE FUNCTION lockfence.acquire_shared(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, max_holders integer = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire_shared';
COMMENT ON FUNCTION lockfence.acquire_shared IS 'takes a lock beside its other shared holders; fails if there stays no room';

CREATE FUNCTION lockfence.try_acquire_shared(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, max_holders integer = NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_try_acquire_shared';
COMMENT ON FUNCTION lockfence.try_acquire_shared IS 'takes a lock beside its other shared holders; NULL if there stays no room';

CREATE PROCEDURE lockfence.wait_for_shared(
    name text, holder text, ttl interval = '10 seconds', wait interval = NULL,
    request_id text = NULL, ephemeral boolean = false, max_holders integer = NULL,
    INOUT token bigint = NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_wait_for_shared';
COMMENT ON PROCEDURE lockfence.wait_for_shared IS 'waits for a shared grant without holding a snapshot';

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

-- History

CREATE TABLE lockfence.ended_grants (
    number bigint NOT NULL,  -- in the order of writing
    token bigint NOT NULL,
    acquired_at timestamptz NOT NULL,
    renewed_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    shared boolean NOT NULL,
    name text COLLATE "C" NOT NULL,
    holder text NOT NULL,
    owner text,
    reason text NOT NULL,
    ended_by text
) USING heap WITH (vacuum_truncate = off);
CREATE INDEX ended_grants_number ON lockfence.ended_grants (number);
CREATE INDEX ended_grants_token ON lockfence.ended_grants (token);
ALTER TABLE lockfence.ended_grants REPLICA IDENTITY FULL;
COMMENT ON TABLE lockfence.ended_grants IS 'internal: the rows of the history';
SELECT pg_catalog.pg_extension_config_dump('lockfence.ended_grants', '');

CREATE TRIGGER announce_change AFTER INSERT ON lockfence.ended_grants
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.ended_grants IS 'the keeper remembers the last number';
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.ended_grants
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.ended_grants IS 'locks belong to one database';
ALTER TABLE lockfence.ended_grants
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;

CREATE VIEW lockfence.history AS
SELECT name, CASE WHEN shared THEN 'shared' ELSE 'exclusive' END AS mode, holder, token,
       owner::name AS owner, acquired_at, renewed_at, ended_at, reason, ended_by::name AS ended_by
FROM lockfence.ended_grants;
COMMENT ON VIEW lockfence.history IS 'the latest grants that have ended, and why';
GRANT SELECT ON lockfence.history TO PUBLIC;

-- Policies

CREATE TABLE lockfence.lock_policies (
    prefix text COLLATE "C" PRIMARY KEY,
    roles name[],  -- by name, so that a dump restores where they are absent
    max_ttl interval,
    delay interval,
    full_history boolean NOT NULL
) USING heap WITH (vacuum_truncate = off);
COMMENT ON TABLE lockfence.lock_policies IS 'internal: the rows of the view policies';
SELECT pg_catalog.pg_extension_config_dump('lockfence.lock_policies', '');

CREATE TRIGGER announce_change AFTER INSERT OR UPDATE OR DELETE ON lockfence.lock_policies
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.lock_policies IS 'the keeper remembers policies';
CREATE TRIGGER discard_replicated BEFORE INSERT OR UPDATE OR DELETE ON lockfence.lock_policies
FOR EACH ROW EXECUTE FUNCTION lockfence.discard_replicated();
COMMENT ON TRIGGER discard_replicated ON lockfence.lock_policies IS 'locks belong to one database';
ALTER TABLE lockfence.lock_policies
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;

CREATE VIEW lockfence.policies AS
SELECT prefix, roles, max_ttl, delay, full_history FROM lockfence.lock_policies;
COMMENT ON VIEW lockfence.policies IS 'the rules for lock names; the longest matching prefix applies';
GRANT SELECT ON lockfence.policies TO PUBLIC;

CREATE FUNCTION lockfence.set_policy(
    prefix text, roles name[] = NULL, max_ttl interval = NULL, delay interval = NULL,
    full_history boolean = false)
RETURNS void LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'lockfence_set_policy';
COMMENT ON FUNCTION lockfence.set_policy IS 'for administrators: sets or replaces the policy of a prefix';

CREATE FUNCTION lockfence.drop_policy(prefix text)
RETURNS boolean LANGUAGE c SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'MODULE_PATHNAME', 'lockfence_drop_policy';
COMMENT ON FUNCTION lockfence.drop_policy IS 'for administrators: removes the policy of a prefix; false if it has none';

REVOKE ALL ON FUNCTION lockfence.set_policy, lockfence.drop_policy FROM PUBLIC;

-- Fencing a live table. A fence's row trigger has the arguments: token column, key column, lock,
-- 'required' or 'optional', and then the exempt roles.

CREATE FUNCTION lockfence.require_token(tbl regclass, required boolean, exempt name[] DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_require_token';
COMMENT ON FUNCTION lockfence.require_token IS 'whether a protected table refuses writes with no token, and from whom not';

CREATE FUNCTION lockfence.read_unfenced_writes(
    tbl oid, OUT statements bigint, OUT last_at timestamptz, OUT last_role name, OUT last_application text)
LANGUAGE c VOLATILE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_read_unfenced_writes';
COMMENT ON FUNCTION lockfence.read_unfenced_writes IS 'internal: one table''s counts in the unfenced_writes view';

CREATE VIEW lockfence.unfenced_writes AS
SELECT t.tgrelid::regclass AS table_name,
       lockfence.trigger_argument(t.tgargs, 3) IS DISTINCT FROM 'optional' AS required,
       (SELECT pg_catalog.array_agg(lockfence.trigger_argument(t.tgargs, n)::name ORDER BY n)
        FROM pg_catalog.generate_series(4, t.tgnargs - 1) AS n) AS exempt,
       w.statements, w.last_at, w.last_role, w.last_application
FROM (SELECT DISTINCT ON (tgrelid) tgrelid, tgnargs, tgargs
      FROM pg_catalog.pg_trigger
      WHERE tgfoid = 'lockfence.fence()'::pg_catalog.regprocedure AND tgtype & 1 = 1 AND tgparentid = 0
      ORDER BY tgrelid, tgname) AS t,
     lockfence.read_unfenced_writes(t.tgrelid) AS w;
COMMENT ON VIEW lockfence.unfenced_writes IS 'who may write each protected table with no token, and who has since the server started';
GRANT SELECT ON lockfence.unfenced_writes TO PUBLIC;

-- Read from the catalogs alone, so that it waits for no table's lock.
-- Bits of tgtype: 1 row, 2 before, 4 insert, 8 delete, 16 update, 32 truncate.
CREATE OR REPLACE VIEW lockfence.fences AS
WITH RECURSIVE fence_triggers AS (
    SELECT tgrelid, tgname, tgtype, tgparentid, tgargs,
           tgenabled IN ('O', 'A') AND tgtype & 2 = 2 AND tgqual IS NULL
               AND pg_catalog.cardinality(tgattr::smallint[]) = 0
               AND (tgnargs <= 3 OR lockfence.trigger_argument(tgargs, 3) = 'required') AS always_fires
    FROM pg_catalog.pg_trigger
    WHERE tgfoid = 'lockfence.fence()'::pg_catalog.regprocedure
), options AS (
    SELECT DISTINCT ON (tgrelid) tgrelid AS root, tgargs,
           lockfence.trigger_argument(tgargs, 0)::name AS token_column,
           lockfence.trigger_argument(tgargs, 1)::name AS per,
           lockfence.trigger_argument(tgargs, 2) AS lock
    FROM fence_triggers
    WHERE tgtype & 1 = 1 AND tgparentid = 0
    ORDER BY tgrelid, tgname
), members AS (
    SELECT root, root AS member FROM options
    UNION
    SELECT m.root, i.inhrelid FROM members m JOIN pg_catalog.pg_inherits i ON i.inhparent = m.member
)
SELECT o.root::regclass AS table_name, o.token_column, o.per, o.lock,
       pg_catalog.bool_and(
           c.relkind IN ('r', 'p') AND c.relispartition = (c.oid <> o.root)
           AND coalesce(t.events = 4 + 8 + 16 + 32 AND t.agree, false)
           AND NOT EXISTS (
               SELECT FROM pg_catalog.pg_trigger later
               WHERE later.tgrelid = c.oid AND later.tgname > t.first_to_check
                 AND later.tgfoid <> 'lockfence.fence()'::pg_catalog.regprocedure
                 AND later.tgtype & 3 = 3 AND later.tgtype & (4 + 16) <> 0
                 AND later.tgenabled <> 'D')
           AND EXISTS (
               SELECT FROM pg_catalog.pg_attribute a
               WHERE a.attrelid = c.oid AND a.attname = o.token_column
                 AND a.atttypid = 'bigint'::regtype AND NOT a.atthasdef AND a.attidentity = '')
           AND (o.per IS NULL OR EXISTS (
               SELECT FROM pg_catalog.pg_attribute a
               JOIN pg_catalog.pg_type k ON k.oid = a.atttypid
               LEFT JOIN pg_catalog.pg_collation l ON l.oid = a.attcollation
               WHERE a.attrelid = c.oid AND a.attname = o.per AND a.attgenerated = ''
                 AND k.typoutput::oid = ANY (
                     '{int2out,int4out,int8out,uuid_out,textout,varcharout}'::regproc[]::oid[])
                 AND l.collisdeterministic IS NOT FALSE))
       ) AS enforced
FROM options o
JOIN members m USING (root)
JOIN pg_catalog.pg_class c ON c.oid = m.member
CROSS JOIN LATERAL (
    SELECT pg_catalog.bit_or(f.tgtype & CASE f.tgtype & 1 WHEN 1 THEN 4 + 8 + 16 ELSE 32 END)
               FILTER (WHERE f.always_fires) AS events,
           pg_catalog.bool_and(f.tgargs = o.tgargs) FILTER (WHERE f.tgtype & 1 = 1) AS agree,
           pg_catalog.min(f.tgname::text COLLATE pg_catalog."C")
               FILTER (WHERE f.tgtype & 1 = 1 AND f.tgtype & (4 + 16) <> 0) AS first_to_check
    FROM fence_triggers f
    WHERE f.tgrelid = c.oid
) t
GROUP BY o.root, o.token_column, o.per, o.lock;

-- For every command, since one may make tables on the way: CREATE SCHEMA does.
DROP EVENT TRIGGER lockfence_after_ddl;
CREATE EVENT TRIGGER lockfence_after_ddl ON ddl_command_end EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_ddl IS 'fences follow new partitions and renamed columns';
ALTER EVENT TRIGGER lockfence_after_ddl ENABLE ALWAYS;

-- Health

-- pg_dump reads the counter even for --schema-only. Reading cannot move it, or hold up the keeper.
-- This takes the place of single roles' right to read. PostgreSQL would record theirs as part of the
-- extension, and write dumps that do not restore once such a role has been dropped.
DO $$
DECLARE
    reader regrole;
BEGIN
    FOR reader IN
        SELECT grantee FROM pg_class, aclexplode(relacl)
        WHERE oid = 'lockfence.tokens'::regclass AND grantee NOT IN (0, relowner)
    LOOP
        EXECUTE format('REVOKE SELECT ON SEQUENCE lockfence.tokens FROM %s CASCADE', reader);
    END LOOP;
END
$$;
GRANT SELECT ON SEQUENCE lockfence.tokens TO PUBLIC;

CREATE FUNCTION lockfence.sample_token(tbl oid) RETURNS bigint
LANGUAGE c STRICT VOLATILE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'lockfence_sample_token';
COMMENT ON FUNCTION lockfence.sample_token IS 'internal: the highest token in a protected table''s last pages';
GRANT EXECUTE ON FUNCTION lockfence.sample_token TO PUBLIC;

-- What a restore without our tables leaves behind. Both views pass over a subscriber's tables,
-- whose tokens and fences are the publisher's.

CREATE VIEW lockfence.tables_ahead_of_counter AS
WITH fence AS MATERIALIZED (
    SELECT coalesce(pg_partition_root(tgrelid)::oid, tgrelid) AS root,
           array_agg(tgrelid) AS members,
           bool_or(tgname = '~lockfence') AS made_by_protect
    FROM pg_trigger
    WHERE tgfoid = 'lockfence.fence()'::regprocedure AND tgtype & 1 = 1
    GROUP BY root
    HAVING NOT bool_or(tgrelid IN (SELECT srrelid FROM pg_subscription_rel))
)
-- Other tables may take their tokens from elsewhere. protect always leaves a mark.
SELECT table_name, lock IS NOT NULL OR (made_by_protect AND mark.highest IS NULL) AS was_restored
FROM lockfence.fences
JOIN fence ON root = table_name
CROSS JOIN LATERAL (
    SELECT max(token) AS highest
    FROM (SELECT token FROM lockfence.fence_marks AS m WHERE m.table_name = root
          ORDER BY has_key, key LIMIT 100) AS some_marks
) AS mark
WHERE coalesce(mark.highest, (SELECT max(lockfence.sample_token(member)) FROM unnest(members) AS member))
      > (SELECT last_value - (NOT is_called)::integer FROM lockfence.tokens);
COMMENT ON VIEW lockfence.tables_ahead_of_counter IS 'internal: protected tables that would refuse the next token';

CREATE VIEW lockfence.tables_without_fence AS
SELECT c.oid::regclass AS table_name
FROM pg_class AS c
JOIN pg_attribute ON attrelid = c.oid AND attname = 'fence_token' AND atttypid = 'bigint'::regtype
WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
  AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid = 'lockfence.fence()'::regprocedure)
  AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid);
COMMENT ON VIEW lockfence.tables_without_fence IS 'internal: tables that look as if they had been protected';

CREATE OR REPLACE VIEW lockfence.health (item, ok, detail) AS
WITH facts AS MATERIALIZED (
    SELECT f.*,
           pg_is_in_recovery() AS on_standby,
           greatest(configured, min_standbys) AS required,
           1 + greatest(listed, synchronous) AS nodes,
           extract(epoch FROM clock_timestamp() - lockfence.lease_clock()) AS drift,
           (SELECT extversion FROM pg_extension WHERE extname = 'lockfence') AS sql_version,
           (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text)
            FROM lockfence.fences WHERE enforced IS NOT TRUE) AS open_fences,
           (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text)
            FROM lockfence.tables_without_fence) AS without_fence,
           (SELECT string_agg(format('%s (pid %s)', to_json(application_name), pid), ', ' ORDER BY pid)
            FROM unnest(unpromotable) AS pid LEFT JOIN pg_stat_activity USING (pid)) AS mere_receivers,
           ahead.*
    FROM lockfence.health_facts() AS f,
         (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text) AS ahead_of_counter,
                 coalesce(bool_or(was_restored), false) AS counter_was_lost
          FROM lockfence.tables_ahead_of_counter) AS ahead
)
SELECT verdict.item, verdict.ok, verdict.detail
FROM facts, LATERAL (VALUES
    ('fsync', current_setting('fsync')::boolean, CASE
        WHEN current_setting('fsync')::boolean THEN
            'Commits are flushed to disk.'
        ELSE
            'fsync is off, so a power cut can lose grants and repeat tokens. Set fsync = on.'
        END),

    ('synchronous_standbys',
        configured > 0 OR CASE WHEN on_standby THEN min_standbys > 0 ELSE min_standbys = 0 AND standbys = 0 END, CASE
        WHEN configured > 0 THEN
            format('synchronous_standby_names is %L.', current_setting('synchronous_standby_names'))
        WHEN on_standby THEN
            'synchronous_standby_names is empty on this standby. Set it here too, unless a failover manager '
            'sets it at promotion and lockfence.min_standbys is at least 1.'
        WHEN min_standbys > 0 THEN
            'synchronous_standby_names is empty, so no standby can confirm and lock calls fail. '
            'Name the standbys in it.'
        WHEN standbys > 0 THEN
            'Every standby is asynchronous, so a failover can forget a grant and give the lock to a second '
            'holder. Name the standbys in synchronous_standby_names.'
        ELSE
            'This is a single server. Locks and tokens survive a crash and a restart, but not the loss of its '
            'disk, and nobody can take or renew a lock while it is down.'
        END),

    ('standbys_connected', CASE WHEN on_standby THEN receiving ELSE synchronous >= required END, CASE
        WHEN on_standby AND receiving THEN
            'This is a standby, and it is streaming. Lock calls need the primary.'
        WHEN on_standby THEN
            'This is a standby, and it is not streaming, so its views may be out of date. '
            'Check primary_conninfo and the primary.'
        WHEN required = 0 THEN
            'No standby is required.'
        ELSE
            format('Synchronous standbys: %s streaming, %s required.', synchronous, required) || CASE
                WHEN synchronous < required THEN
                    ' Lock calls fail. Start the standbys, and check that synchronous_standby_names has their names.'
                WHEN synchronous = required THEN
                    ' If one stops, lock calls fail until another takes its place.'
                ELSE ''
                END
        END),

    ('majority', required >= nodes / 2, CASE
        WHEN required = 0 THEN
            'Only this server confirms a grant.'
        WHEN required >= nodes / 2 THEN
            format('A grant is on %s of %s nodes before it is reported.', required + 1, greatest(nodes, required + 1))
        ELSE
            format('A grant is on only %s of %s nodes before it is reported, so a majority can lack it. '
                   'Require %s standbys in synchronous_standby_names. If that list includes this node, '
                   'set cluster_name to its name there.', required + 1, nodes, nodes / 2)
        END),

    ('min_standbys', min_standbys >= least(configured, greatest(nodes / 2, 1)), CASE
        WHEN min_standbys >= least(configured, greatest(nodes / 2, 1)) THEN
            format('lockfence.min_standbys is %s.', min_standbys)
        ELSE
            format('lockfence.min_standbys is %s, so a change to synchronous_standby_names can leave grants '
                   'unreplicated. Run ALTER DATABASE %I SET lockfence.min_standbys = %s.',
                   min_standbys, current_database(), least(configured, greatest(nodes / 2, 1)))
        END),

    ('promotable_standbys', mere_receivers IS NULL, CASE
        WHEN mere_receivers IS NULL THEN
            'Nothing but a physical standby can confirm a grant.'
        ELSE
            format('These confirm grants but cannot be promoted: %s. '
                   'List only physical standbys in synchronous_standby_names, by name.', mere_receivers)
        END),

    ('worker_slot', keeper_runs OR free_slots > 0 OR keepers > 0, CASE
        WHEN keeper_runs THEN
            'The keeper is running.'
        WHEN free_slots > 0 THEN
            format('The first lock call starts the keeper. Free worker slots: %s.', free_slots)
        WHEN keepers > 0 THEN
            'No worker slot is free, so this database takes turns with the keepers of others. '
            'Raising max_worker_processes avoids that.'
        ELSE
            'No worker slot is free for the keeper, so lock calls fail. Raise max_worker_processes.'
        END),

    ('fences', open_fences IS NULL, CASE
        WHEN open_fences IS NOT NULL THEN
            format('The fence is not enforced on: %s. Enable the triggers, or call lockfence.protect again. '
                   'If tokens were made optional, end that with lockfence.require_token.', open_fences)
        WHEN without_fence IS NOT NULL THEN
            format('No fence is disabled, but these have a column fence_token and no fence: %s. '
                   'A dump made with -N lockfence or --schema restores them so. If that is the cause, restore '
                   'a whole dump, or call lockfence.protect and lockfence.advance_tokens.', without_fence)
        ELSE
            'No fence is disabled or incomplete.'
        END),

    ('version', library_version = sql_version, CASE
        WHEN library_version = sql_version THEN
            format('The library and the SQL objects are version %s.', sql_version)
        ELSE
            format('The library is version %s and the SQL objects are version %s. '
                   'Install the same package on every node, restart, and run ALTER EXTENSION lockfence UPDATE.',
                   library_version, sql_version)
        END),

    ('clock', abs(drift) < 1, CASE
        WHEN abs(drift) < 1 THEN
            'The lease clock agrees with the system clock.'
        ELSE
            format('The system clock is %s seconds %s the lease clock. Leases are unaffected now, but a restart '
                   'or failover can end or renew them. Correct the system clock or, if it is right, restart '
                   'the server while no lock is held.',
                   round(abs(drift)), CASE WHEN drift > 0 THEN 'ahead of' ELSE 'behind' END)
        END),

    ('tokens', NOT counter_was_lost, CASE
        WHEN ahead_of_counter IS NULL THEN
            'No protected table is ahead of the token counter.'
        ELSE
            format('These hold tokens above the counter, so they refuse new grants: %s. ', ahead_of_counter) || CASE
                WHEN counter_was_lost THEN 'The database was restored without its counter, '
                ELSE 'That is right if their tokens come from elsewhere. '
                     'Otherwise the database may have been restored without its counter, '
                END ||
            'as by a dump made with -T ''lockfence.*'', -N lockfence, --schema or --table. Restore a whole '
            'dump, or call lockfence.advance_tokens with the highest token ever issued.'
        END)
) AS verdict (item, ok, detail);

-- Metrics

CREATE FUNCTION lockfence.read_histograms(
    OUT histogram text,
    OUT bound double precision,   -- in seconds; the last is infinite
    OUT calls bigint,             -- that took no longer
    OUT seconds double precision) -- of all the histogram's calls together
RETURNS SETOF record LANGUAGE c VOLATILE PARALLEL SAFE ROWS 32
AS 'MODULE_PATHNAME', 'lockfence_read_histograms';
COMMENT ON FUNCTION lockfence.read_histograms IS 'internal: the buckets of the metrics view';
GRANT EXECUTE ON FUNCTION lockfence.read_histograms TO PUBLIC;

-- Prometheus wants the samples of a family together, and buckets in rising order.
CREATE VIEW lockfence.metrics AS
SELECT 'lockfence_' || family || suffix AS name, labels, value
FROM (
    SELECT counter.key || '_total', '', NULL::float8, '{}'::jsonb, counter.value::float8
    FROM lockfence.stats, jsonb_each(to_jsonb(stats)) AS counter
    UNION ALL
    SELECT 'locks', '', NULL, '{}', count(*) FROM lockfence.locks
    UNION ALL
    -- A call for a set of locks stands in several queues.
    SELECT gauge.family, '', NULL, '{}', gauge.value
    FROM (SELECT count(DISTINCT pid) AS calls,
                 extract(epoch FROM lockfence.lease_clock() - min(waiting_since)) AS longest
          FROM lockfence.waiters) AS queues,
         LATERAL (VALUES ('waiters', calls), ('longest_wait_seconds', greatest(longest, 0))
                 ) AS gauge (family, value)
    UNION ALL
    SELECT 'health_ok', '', NULL, jsonb_build_object('item', item), (ok IS TRUE)::integer
    FROM lockfence.health
    UNION ALL
    SELECT histogram || '_seconds', sample.suffix, bound, sample.labels, sample.value
    FROM lockfence.read_histograms(),
         LATERAL (VALUES
             ('_bucket', jsonb_build_object('le', replace(bound::numeric::text, 'Infinity', '+Inf')), calls),
             ('_sum', '{}', seconds),
             ('_count', '{}', calls)
         ) AS sample (suffix, labels, value)
    WHERE sample.suffix = '_bucket' OR bound = 'Infinity'
) AS samples (family, suffix, bound, labels, value)
ORDER BY family COLLATE "C", suffix COLLATE "C", bound, labels;
COMMENT ON VIEW lockfence.metrics IS 'the counters, gauges and histograms of this database, as Prometheus samples';
GRANT SELECT ON lockfence.metrics TO PUBLIC;

-- ALTER DEFAULT PRIVILEGES is meant for the application's objects, but has just applied to ours.
-- Take back all that it gave on the new relations and administrators' functions, except the right
-- to read, with which a backup role can dump them.
DO $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT format('REVOKE %s ON %s FROM %s', acl.privilege_type, object.name,
                      CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END)
        FROM (SELECT 'TABLE ' || oid::regclass::text, relacl, relowner
              FROM pg_class
              WHERE relnamespace = 'lockfence'::regnamespace
                AND oid <> ALL (current_setting('lockfence_update.earlier_relations')::oid[])
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure::text, proacl, proowner
              FROM pg_proc
              WHERE pronamespace = 'lockfence'::regnamespace
                AND proname IN ('set_policy', 'drop_policy')
             ) AS object (name, acl, owner),
             aclexplode(object.acl) AS acl
        WHERE acl.grantee <> object.owner AND acl.privilege_type <> 'SELECT'
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;
