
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
