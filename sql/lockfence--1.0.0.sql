\echo Use "CREATE EXTENSION lockfence" to load this file. \quit

-- Whoever owns the schema, or can create objects in it, could put theirs in the place of ours.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_roles
               WHERE NOT rolsuper
                 AND pg_catalog.has_schema_privilege(oid, 'lockfence', 'CREATE'))
       OR NOT (SELECT r.rolsuper
               FROM pg_catalog.pg_namespace n
               JOIN pg_catalog.pg_roles r ON r.oid OPERATOR(pg_catalog.=) n.nspowner
               WHERE n.nspname OPERATOR(pg_catalog.=) 'lockfence') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "lockfence" is open to a role that is not a superuser',
            DETAIL = 'Such a role owns the schema, or may create objects in it.',
            HINT = 'Create the schema anew as a superuser, and revoke CREATE on it from any other role.';
    END IF;
END
$$;

COMMENT ON SCHEMA lockfence IS 'lease locks with fencing tokens';

CREATE FUNCTION lockfence.read_stats(
    OUT grants bigint, OUT refusals bigint, OUT renewals bigint, OUT releases bigint,
    OUT expirations bigint, OUT commits bigint, OUT quorum_failures bigint,
    OUT stale_writes bigint, OUT evictions bigint)
LANGUAGE c VOLATILE PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_read_stats';
COMMENT ON FUNCTION lockfence.read_stats IS 'internal: the row of the stats view';

CREATE VIEW lockfence.stats AS SELECT * FROM lockfence.read_stats();
COMMENT ON VIEW lockfence.stats IS 'counters for this database since the server started';
GRANT SELECT ON lockfence.stats TO PUBLIC;

-- Only the keeper writes these three, and no ordinary role has any right on them: even a row
-- lock would stall every call.

CREATE TABLE lockfence.leases (
    epoch timestamptz NOT NULL,       -- the start of the clock that expires_at was set by
    ttl_us bigint NOT NULL,           -- the grant's
    last_ttl_us bigint NOT NULL,      -- of the call that last set expires_at
    session bigint,                   -- of an ephemeral grant
    -- What changes most stands together: an update logs the row from its first change to its last.
    token bigint NOT NULL,
    acquired_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,  -- '-infinity' once the end is on record
    owner regrole NOT NULL,
    released boolean NOT NULL,        -- true during a min_hold
    durable boolean NOT NULL,
    name text COLLATE "C" NOT NULL,
    holder text NOT NULL,
    request_id text,
    -- A primary key, but for its index, whose size depends neither on names nor on their order.
    CONSTRAINT leases_name EXCLUDE USING hash (name WITH =)
) USING heap WITH (vacuum_truncate = off);  -- truncation would lock the keeper out
ALTER TABLE lockfence.leases REPLICA IDENTITY FULL;
COMMENT ON TABLE lockfence.leases IS 'internal: the latest grant of each lock';

CREATE SEQUENCE lockfence.tokens MINVALUE 0 MAXVALUE 9007199254740991 START 1;
COMMENT ON SEQUENCE lockfence.tokens IS 'internal: no token above this has been issued';

-- A restore adds the dump's row to this one, which is how the keeper learns of it.
CREATE TABLE lockfence.origin (
    system_identifier bigint NOT NULL,
    timeline bigint NOT NULL
);
ALTER TABLE lockfence.origin REPLICA IDENTITY FULL;
COMMENT ON TABLE lockfence.origin IS 'internal: the cluster and timeline that the counter was last used on';

INSERT INTO lockfence.origin
SELECT system_identifier,
       pg_catalog.concat('x', pg_catalog.left(
           pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8))::bit(32)::bigint
FROM pg_catalog.pg_control_system();

SELECT pg_catalog.pg_extension_config_dump('lockfence.leases', '');
SELECT pg_catalog.pg_extension_config_dump('lockfence.tokens', '');
SELECT pg_catalog.pg_extension_config_dump('lockfence.origin', '');

CREATE FUNCTION lockfence.acquire(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, durable boolean = true)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_acquire';
COMMENT ON FUNCTION lockfence.acquire IS 'takes a lock and returns its token; fails if it stays held';

CREATE FUNCTION lockfence.try_acquire(
    name text, holder text, ttl interval = '10 seconds', wait interval = '0',
    request_id text = NULL, ephemeral boolean = false, durable boolean = true)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_try_acquire';
COMMENT ON FUNCTION lockfence.try_acquire IS 'takes a lock and returns its token, or NULL if it stays held';

CREATE PROCEDURE lockfence.wait_for(
    name text, holder text, ttl interval = '10 seconds', wait interval = NULL,
    request_id text = NULL, ephemeral boolean = false, INOUT token bigint = NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_wait_for';
COMMENT ON PROCEDURE lockfence.wait_for IS 'waits for a lock without holding a snapshot';

CREATE FUNCTION lockfence.renew(name text, token bigint, ttl interval = NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_renew';
COMMENT ON FUNCTION lockfence.renew IS 'extends a lease; false if the token is not the live grant';

CREATE FUNCTION lockfence.release(name text, token bigint, min_hold interval = NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_release';
COMMENT ON FUNCTION lockfence.release IS 'ends a grant; false if the token is not the live grant';

CREATE FUNCTION lockfence.is_held(name text, token bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_is_held';
COMMENT ON FUNCTION lockfence.is_held IS 'whether the token is the live grant, confirmed by the quorum';

CREATE FUNCTION lockfence.watch(
    name text, known_token bigint, wait interval, OUT token bigint, OUT holder text)
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_watch';
COMMENT ON FUNCTION lockfence.watch IS 'the state of a lock, as soon as its token differs from the known one';

CREATE FUNCTION lockfence.ping()
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_ping';
COMMENT ON FUNCTION lockfence.ping IS 'fails as a grant would if the keeper or the quorum is missing; changes nothing';

CREATE FUNCTION lockfence.force_release(name text, token bigint = NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_force_release';
COMMENT ON FUNCTION lockfence.force_release IS 'for administrators: ends anyone''s grant or min_hold';

CREATE FUNCTION lockfence.advance_tokens(above bigint)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_advance_tokens';
COMMENT ON FUNCTION lockfence.advance_tokens IS 'for administrators: makes every later token exceed a value';

REVOKE ALL ON FUNCTION lockfence.force_release, lockfence.advance_tokens FROM PUBLIC;

CREATE FUNCTION lockfence.lease_clock() RETURNS timestamptz
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_lease_clock';
COMMENT ON FUNCTION lockfence.lease_clock IS 'internal: the time on the clock that leases run on';

CREATE FUNCTION lockfence.lease_epoch() RETURNS timestamptz
LANGUAGE c PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_lease_epoch';
COMMENT ON FUNCTION lockfence.lease_epoch IS 'internal: when the locks were first used since restart or promotion';

CREATE FUNCTION lockfence.read_waiters(
    OUT name text, OUT holder text, OUT pid integer, OUT waiting_since timestamptz,
    OUT place bigint, OUT arrival bigint)
RETURNS SETOF record LANGUAGE c PARALLEL SAFE ROWS 10 AS 'MODULE_PATHNAME', 'lockfence_read_waiters';
COMMENT ON FUNCTION lockfence.read_waiters IS 'internal: the calls that wait for a lock';

-- A retry shares the place of the call that it repeats, and stands for both.
CREATE VIEW lockfence.waiters AS
SELECT name, (row_number() OVER (PARTITION BY name ORDER BY place))::integer AS place,
       holder, pid, waiting_since
FROM (SELECT DISTINCT ON (place) * FROM lockfence.read_waiters() ORDER BY place, arrival DESC) AS call;
COMMENT ON VIEW lockfence.waiters IS 'the queue of each lock; place 1 is next';

CREATE VIEW lockfence.locks AS
WITH clock AS MATERIALIZED (
    SELECT lockfence.lease_epoch() AS epoch, lockfence.lease_clock() AS now
), queue AS MATERIALIZED (
    SELECT name, count(*)::integer AS length FROM lockfence.waiters GROUP BY name
)
SELECT lease.name,
       lease.holder,
       CASE WHEN NOT lease.released THEN lease.token END AS token,
       pg_get_userbyid(lease.owner::oid) AS owner,
       lease.acquired_at,
       ending.expires_at,
       ending.expires_at - clock.now AS expires_in,
       coalesce(queue.length, 0) AS waiters
FROM lockfence.leases AS lease
CROSS JOIN clock
-- The same rule as lease_end_after_restart.
CROSS JOIN LATERAL (
    SELECT CASE WHEN lease.epoch = clock.epoch THEN lease.expires_at
                ELSE least(lease.expires_at,
                           clock.epoch + lease.last_ttl_us::float8 * interval '1 microsecond')
           END AS expires_at
) AS ending
LEFT JOIN queue ON queue.name = lease.name
WHERE ending.expires_at > clock.now;
COMMENT ON VIEW lockfence.locks IS 'the locks that are not available; token is NULL during a min_hold';

GRANT SELECT ON lockfence.locks, lockfence.waiters TO PUBLIC;

-- The fence

CREATE TYPE lockfence.table_ref;
CREATE FUNCTION lockfence.table_ref_in(cstring) RETURNS lockfence.table_ref
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_in';
COMMENT ON FUNCTION lockfence.table_ref_in IS 'internal: text input';
CREATE FUNCTION lockfence.table_ref_out(lockfence.table_ref) RETURNS cstring
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_out';
COMMENT ON FUNCTION lockfence.table_ref_out IS 'internal: text output';
CREATE FUNCTION lockfence.table_ref_recv(internal) RETURNS lockfence.table_ref
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_recv';
COMMENT ON FUNCTION lockfence.table_ref_recv IS 'internal: binary input';
CREATE FUNCTION lockfence.table_ref_send(lockfence.table_ref) RETURNS bytea
LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_table_ref_send';
COMMENT ON FUNCTION lockfence.table_ref_send IS 'internal: binary output';
CREATE TYPE lockfence.table_ref (
    LIKE = pg_catalog.oid,
    INPUT = lockfence.table_ref_in, OUTPUT = lockfence.table_ref_out,
    RECEIVE = lockfence.table_ref_recv, SEND = lockfence.table_ref_send);
COMMENT ON TYPE lockfence.table_ref IS 'internal: a table''s OID, dumped and replicated by name';
CREATE CAST (lockfence.table_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (lockfence.table_ref AS pg_catalog.oid) IS 'internal: compare as an OID';

CREATE TABLE lockfence.fence_marks (
    table_name lockfence.table_ref NOT NULL,
    has_key boolean NOT NULL,
    key text COLLATE pg_catalog."C" NOT NULL,
    token bigint NOT NULL,
    CONSTRAINT fence_marks_pkey PRIMARY KEY (table_name, has_key, key)
) USING heap WITH (fillfactor = 90, vacuum_truncate = off);
COMMENT ON TABLE lockfence.fence_marks IS 'internal: the marks of protected tables';
SELECT pg_catalog.pg_extension_config_dump('lockfence.fence_marks', '');

-- Only a restore or a subscription inserts marks through SQL. One may be for a table that is not
-- here, or that has been protected here as well.
CREATE FUNCTION lockfence.import_mark() RETURNS trigger
LANGUAGE plpgsql VOLATILE PARALLEL UNSAFE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    UPDATE lockfence.fence_marks m SET token = greatest(m.token, NEW.token)
    WHERE m.table_name = NEW.table_name AND m.has_key = NEW.has_key AND m.key = NEW.key;
    IF FOUND OR NEW.table_name = 0::oid THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION lockfence.import_mark IS 'internal: merges a restored or replicated mark';
CREATE TRIGGER import_mark BEFORE INSERT ON lockfence.fence_marks
FOR EACH ROW EXECUTE FUNCTION lockfence.import_mark();
COMMENT ON TRIGGER import_mark ON lockfence.fence_marks IS 'merges a restored or replicated mark';
ALTER TABLE lockfence.fence_marks ENABLE ALWAYS TRIGGER import_mark;

CREATE FUNCTION lockfence.fence() RETURNS trigger
LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_fence';
COMMENT ON FUNCTION lockfence.fence IS 'trigger that refuses writes with a stale fencing token';

CREATE FUNCTION lockfence.protect(
    tbl regclass, token_column name DEFAULT 'fence_token', per name DEFAULT NULL,
    lock text DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_protect';
COMMENT ON FUNCTION lockfence.protect IS 'fence every write to a table';

CREATE FUNCTION lockfence.unprotect(tbl regclass)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_unprotect';
COMMENT ON FUNCTION lockfence.unprotect IS 'remove a table''s fence and its marks';

CREATE FUNCTION lockfence.use_token(token bigint)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_use_token';
COMMENT ON FUNCTION lockfence.use_token IS 'set the token for this transaction''s writes';

CREATE FUNCTION lockfence.guard(name text, token bigint)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_guard';
COMMENT ON FUNCTION lockfence.guard IS 'use a token, and commit only while its grant is live';

CREATE FUNCTION lockfence.raise_fence(tbl regclass, token bigint, key text DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_raise_fence';
COMMENT ON FUNCTION lockfence.raise_fence IS 'raise a mark without writing a row';

CREATE FUNCTION lockfence.reset_fence(tbl regclass, token bigint, key text DEFAULT NULL)
RETURNS void LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_reset_fence';
COMMENT ON FUNCTION lockfence.reset_fence IS 'lower a mark, and the rows above it, after a bogus token';

CREATE FUNCTION lockfence.trigger_argument(tgargs bytea, number integer)
RETURNS text LANGUAGE c STABLE STRICT PARALLEL SAFE
AS 'MODULE_PATHNAME', 'lockfence_trigger_argument';
COMMENT ON FUNCTION lockfence.trigger_argument IS 'internal: one argument of a trigger, from 0';

CREATE FUNCTION lockfence.follow_ddl() RETURNS event_trigger
LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'lockfence_follow_ddl';
COMMENT ON FUNCTION lockfence.follow_ddl IS 'internal: keeps fences in step with the schema';

-- Read from the catalogs alone, so that it waits for no table's lock.
-- Bits of tgtype: 1 row, 2 before, 4 insert, 8 delete, 16 update, 32 truncate.
CREATE VIEW lockfence.fences AS
WITH RECURSIVE fence_triggers AS (
    SELECT tgrelid, tgname, tgtype, tgparentid, tgargs,
           tgenabled IN ('O', 'A') AND tgtype & 2 = 2 AND tgqual IS NULL
               AND pg_catalog.cardinality(tgattr::smallint[]) = 0 AND tgnargs <= 3 AS always_fires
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
COMMENT ON VIEW lockfence.fences IS 'protected tables, and whether every write to them is fenced';
GRANT SELECT ON lockfence.fences TO PUBLIC;

-- Keys are a table's data, so they show only to those who may read all of it.
CREATE VIEW lockfence.marks WITH (security_barrier) AS
SELECT m.table_name::oid::regclass AS table_name, CASE WHEN m.has_key THEN m.key END AS key, m.token
FROM lockfence.fence_marks m
WHERE m.token > 0
  AND (NOT m.has_key OR (pg_catalog.has_table_privilege(m.table_name::oid, 'SELECT')
                         AND NOT pg_catalog.row_security_active(m.table_name::oid)));
COMMENT ON VIEW lockfence.marks IS 'the highest token that each protected table or key has accepted';
GRANT SELECT ON lockfence.marks TO PUBLIC;

CREATE EVENT TRIGGER lockfence_after_ddl ON ddl_command_end
WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE',
             'CREATE TRIGGER')
EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_ddl IS 'fences follow new partitions and renamed columns';
ALTER EVENT TRIGGER lockfence_after_ddl ENABLE ALWAYS;

CREATE EVENT TRIGGER lockfence_after_drop ON sql_drop EXECUTE FUNCTION lockfence.follow_ddl();
COMMENT ON EVENT TRIGGER lockfence_after_drop IS 'marks go with their table';
ALTER EVENT TRIGGER lockfence_after_drop ENABLE ALWAYS;

-- Health: does this configuration keep the guarantees?

CREATE FUNCTION lockfence.health_facts(
    OUT library_version text,
    OUT min_standbys integer,
    OUT configured integer,     -- confirmations that synchronous_standby_names asks for
    OUT listed integer,         -- other nodes that it names
    OUT standbys integer,       -- streaming and promotable, synchronous or not
    OUT synchronous integer,    -- streaming and able to confirm, promotable or not
    OUT unpromotable integer[], -- WAL sender pids of those that only confirm
    OUT receiving boolean,      -- this server streams from another
    OUT keeper_runs boolean,
    OUT free_slots integer,
    OUT keepers integer)
AS 'MODULE_PATHNAME', 'lockfence_health_facts'
LANGUAGE c VOLATILE PARALLEL RESTRICTED;

COMMENT ON FUNCTION lockfence.health_facts() IS 'internal: what the view health judges';

CREATE VIEW lockfence.health (item, ok, detail) AS
WITH facts AS MATERIALIZED (
    SELECT f.*,
           pg_is_in_recovery() AS on_standby,
           greatest(configured, min_standbys) AS required,
           1 + greatest(listed, synchronous) AS nodes,
           extract(epoch FROM clock_timestamp() - lockfence.lease_clock()) AS drift,
           (SELECT extversion FROM pg_extension WHERE extname = 'lockfence') AS sql_version,
           (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text)
            FROM lockfence.fences WHERE enforced IS NOT TRUE) AS open_fences,
           (SELECT string_agg(format('%s (pid %s)', to_json(application_name), pid), ', ' ORDER BY pid)
            FROM unnest(unpromotable) AS pid LEFT JOIN pg_stat_activity USING (pid)) AS mere_receivers
    FROM lockfence.health_facts() AS f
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
        WHEN open_fences IS NULL THEN
            'No fence is disabled or incomplete.'
        ELSE
            format('The fence is not enforced on: %s. Enable the triggers, or call lockfence.protect again.',
                   open_fences)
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
        END)
) AS verdict (item, ok, detail);

COMMENT ON VIEW lockfence.health IS 'whether this configuration keeps the guarantees, and what to change';

GRANT SELECT ON lockfence.health TO PUBLIC;

-- ALTER DEFAULT PRIVILEGES is meant for the application's objects, but has just applied to ours.
-- Take back all that it gave on the tables, views, sequence and administrators' functions, except
-- the right to read, with which a backup role can dump them.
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
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure::text, proacl, proowner
              FROM pg_proc
              WHERE oid IN ('lockfence.force_release'::regproc, 'lockfence.advance_tokens'::regproc)
             ) AS object (name, acl, owner),
             aclexplode(object.acl) AS acl
        WHERE acl.grantee <> object.owner AND acl.privilege_type <> 'SELECT'
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;
