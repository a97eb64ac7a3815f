
-- Health: does this configuration keep the guarantees?

CREATE FUNCTION lockfence.keeper_facts(
    OUT keeper_pid integer,
    OUT silent_for float8,    -- seconds since its last batch, of which it makes four a second
    OUT failed_since float8)  -- seconds since an error ended a keeper, unless a batch has followed
LANGUAGE c VOLATILE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'lockfence_keeper_facts';
COMMENT ON FUNCTION lockfence.keeper_facts IS 'internal: whether the keeper gets its work done';
GRANT EXECUTE ON FUNCTION lockfence.keeper_facts TO PUBLIC;

CREATE FUNCTION lockfence.setting_faults() RETURNS text
LANGUAGE c VOLATILE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'lockfence_setting_faults';
COMMENT ON FUNCTION lockfence.setting_faults IS 'internal: the stored settings that are unknown or cannot be read';
GRANT EXECUTE ON FUNCTION lockfence.setting_faults TO PUBLIC;

CREATE FUNCTION lockfence.is_ahead_of_counter(tbl oid) RETURNS boolean
LANGUAGE c STRICT VOLATILE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'lockfence_is_ahead_of_counter';
COMMENT ON FUNCTION lockfence.is_ahead_of_counter IS 'internal: whether a table''s last pages hold a fence_token that was never issued';
GRANT EXECUTE ON FUNCTION lockfence.is_ahead_of_counter TO PUBLIC;

CREATE OR REPLACE VIEW lockfence.health (item, ok, detail) AS
WITH facts AS MATERIALIZED (
    SELECT f.*,
           quorum.*,
           keeper.*,
           -- By then a call with the default timeout has failed.
           coalesce(silent_for >= 5, false) AS keeper_is_stuck,
           -- Only the next call can tell whether the error is still there, and none may come.
           coalesce(failed_since < 60, false) AS keeper_has_failed,
           (automatic OR min_standbys > 0) AND EXISTS (SELECT FROM lockfence.standby_memory) AS remembered,
           lockfence.setting_faults() AS setting_faults,
           pg_is_in_recovery() AS on_standby,
           greatest(configured, min_standbys) AS required,
           1 + greatest(listed, synchronous) AS nodes,
           extract(epoch FROM clock_timestamp() - lockfence.lease_clock()) AS drift,
           (SELECT extversion FROM pg_extension WHERE extname = 'lockfence') AS sql_version,
           (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text)
            FROM lockfence.fences WHERE enforced IS NOT TRUE) AS open_fences,
           (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text)
            FROM lockfence.tables_without_fence) AS without_fence,
           (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text)
            FROM (SELECT table_name
                  FROM lockfence.tables_without_fence
                  JOIN pg_attribute ON coalesce(pg_partition_root(attrelid)::oid, attrelid) = table_name
                  WHERE attname = 'fence_token' AND attrelid NOT IN (SELECT srrelid FROM pg_subscription_rel)
                  GROUP BY table_name
                  HAVING bool_or(lockfence.is_ahead_of_counter(attrelid))) AS sampled) AS ahead_without_fence,
           (SELECT string_agg(format('%s (pid %s)', to_json(application_name), pid), ', ' ORDER BY pid)
            FROM unnest(unpromotable) AS pid LEFT JOIN pg_stat_activity USING (pid)) AS mere_receivers,
           (SELECT string_agg(format('%L lists %I', prefix, role), ', ' ORDER BY prefix, role)
            FROM (SELECT DISTINCT prefix, role FROM lockfence.lock_policies, unnest(roles) AS role
                  WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role)
                  ORDER BY prefix, role LIMIT 20) AS absent) AS absent_roles,
           ahead.*
    FROM lockfence.health_facts() AS f,
         lockfence.quorum_facts() AS quorum,
         lockfence.keeper_facts() AS keeper,
         (SELECT string_agg(table_name::text, ', ' ORDER BY table_name::text) AS ahead_of_counter,
                 coalesce(bool_or(was_restored), false) AS counter_was_lost
          FROM lockfence.tables_ahead_of_counter) AS ahead
)
SELECT verdict.item, verdict.ok, verdict.detail
FROM facts,
     -- How many standbys stay required if synchronous_standby_names is emptied, and how many should.
     greatest(min_standbys, automatic::integer) AS kept_standbys,
     least(configured, greatest(nodes / 2, 1)) AS needed_standbys,
     LATERAL (VALUES
    ('fsync', current_setting('fsync')::boolean, CASE
        WHEN current_setting('fsync')::boolean THEN
            'Commits are flushed to disk.'
        ELSE
            'fsync is off, so a power cut can lose grants and repeat tokens. Set fsync = on.'
        END),

    ('synchronous_standbys',
        configured > 0 OR CASE WHEN on_standby THEN min_standbys > 0 OR remembered
                               ELSE min_standbys = 0 AND standbys + catching_up = 0 AND NOT remembered END, CASE
        WHEN configured > 0 THEN
            format('synchronous_standby_names is %L.', current_setting('synchronous_standby_names'))
        WHEN on_standby THEN
            'synchronous_standby_names is empty on this standby. Set it here too, unless a failover manager '
            'sets it at promotion.'
        WHEN min_standbys > 0 THEN
            'synchronous_standby_names is empty, so no standby can confirm and lock calls fail. '
            'Name the standbys in it.'
        WHEN remembered THEN
            'synchronous_standby_names is empty, but this database has had a synchronous standby. Lock calls '
            'still wait for one standby, and your own commits do not. Name the standbys in it.'
        WHEN standbys > 0 AND automatic THEN
            'Every standby is asynchronous. Lock calls wait for one only while it streams, so a failover after it '
            'has lost its connection can give a lock to a second holder. Name the standbys in synchronous_standby_names.'
        WHEN standbys > 0 THEN
            'Every standby is asynchronous, so a failover can forget a grant and give the lock to a second '
            'holder. Name the standbys in synchronous_standby_names.'
        WHEN catching_up > 0 THEN
            'A standby is catching up, and lock calls do not wait for it yet. Do not promote it: it can give a '
            'lock to a second holder. Name the standbys in synchronous_standby_names.'
        ELSE
            'This is a single server. Locks and tokens survive a crash and a restart, but not the loss of its '
            'disk, and nobody can take or renew a lock while it is down.'
        END),

    ('standbys_connected',
        CASE WHEN on_standby THEN receiving ELSE synchronous >= required AND (standbys > 0 OR NOT remembered) END, CASE
        WHEN on_standby AND receiving THEN
            'This is a standby, and it is streaming. Lock calls need the primary.'
        WHEN on_standby THEN
            'This is a standby, and it is not streaming, so its views may be out of date. '
            'Check primary_conninfo and the primary.'
        WHEN synchronous >= required AND remembered AND standbys = 0 THEN
            format('No standby streams, and this database has had a synchronous one, so lock calls fail. Bring a '
                   'standby back. Or, if no standby will take this server''s place, run '
                   'ALTER DATABASE %I SET lockfence.min_standbys = 0.', current_database())
        WHEN required = 0 AND automatic AND standbys > 0 THEN
            format('Asynchronous standbys: %s streaming. Lock calls wait for one of them.', standbys)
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
        WHEN required = 0 AND automatic AND (remembered OR standbys > 0) THEN
            'A grant is on this server and on one standby before it is reported.'
        WHEN required = 0 THEN
            'Only this server confirms a grant.'
        WHEN required >= nodes / 2 THEN
            format('A grant is on %s of %s nodes before it is reported.', required + 1, greatest(nodes, required + 1))
        ELSE
            format('A grant is on only %s of %s nodes before it is reported, so a majority can lack it. '
                   'Require %s standbys in synchronous_standby_names. If that list includes this node, '
                   'set cluster_name to its name there.', required + 1, nodes, nodes / 2)
        END),

    ('min_standbys', kept_standbys >= needed_standbys, CASE
        WHEN kept_standbys < needed_standbys THEN
            format('lockfence.min_standbys is %s, so a change to synchronous_standby_names can leave grants '
                   'on too few nodes. Run ALTER DATABASE %I SET lockfence.min_standbys = %s.',
                   CASE WHEN automatic THEN -1 ELSE min_standbys END, current_database(), needed_standbys)
        WHEN NOT automatic THEN
            format('lockfence.min_standbys is %s.', min_standbys)
        ELSE
            'lockfence.min_standbys is -1, automatic. ' || CASE
                WHEN remembered THEN
                    'This database has had a synchronous standby, so lock calls wait for a standby whatever '
                    'synchronous_standby_names says.'
                WHEN standbys > 0 THEN
                    'A standby streams, so lock calls wait for one for as long as it does.'
                ELSE
                    'No standby streams, and none has been synchronous, so lock calls wait only for what '
                    'synchronous_standby_names asks.'
                END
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
                   'a whole dump, or call lockfence.advance_tokens and then lockfence.protect.', without_fence)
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

    ('tokens', NOT counter_was_lost AND ahead_without_fence IS NULL, CASE
        WHEN ahead_without_fence IS NOT NULL THEN
            format('These have no fence, and tokens above the counter in their column fence_token: %s. A dump made '
                   'with -N lockfence, --schema or --table restores them so, and tokens then repeat. Restore a whole '
                   'dump, or call lockfence.advance_tokens with the highest token ever issued, and then '
                   'lockfence.protect. If their tokens come from elsewhere, protect them or rename the column.',
                   ahead_without_fence)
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
        END),

    ('keeper', NOT (keeper_is_stuck OR keeper_has_failed), CASE
        WHEN keeper_is_stuck THEN
            format('The keeper, process %s, has got nothing done for %s seconds, so lock calls fail. See in '
                   'pg_stat_activity what it waits for: the disk, or a command that has locked one of its tables. '
                   'If it has been stopped, send it SIGCONT.', keeper_pid, floor(silent_for))
        WHEN keeper_has_failed THEN
            'An error has ended the keeper, and no lock call has succeeded since. The server log has that error.'
        WHEN keeper_pid IS NOT NULL THEN
            'The keeper is at work.'
        ELSE
            'No keeper runs. A lock call on the primary starts one.'
        END),

    ('policies', absent_roles IS NULL, CASE
        WHEN absent_roles IS NULL THEN
            'Every role that a policy lists exists.'
        ELSE
            'A policy lists a role that does not exist' ||
            CASE WHEN has_table_privilege('lockfence.policies'::regclass, 'SELECT') THEN ': ' || absent_roles ELSE '' END ||
            '. If it has been renamed, it can no longer acquire or renew those locks. Call lockfence.set_policy again.'
        END),

    ('settings', setting_faults IS NULL, CASE
        WHEN setting_faults IS NULL THEN
            'Every lockfence setting of the server, this database and its roles is known and valid.'
        ELSE
            setting_faults || ' Set or reset each where it was set; an unknown one, first thing in a new session.'
        END)
) AS verdict (item, ok, detail);
COMMENT ON VIEW lockfence.health IS 'whether this configuration keeps the guarantees, and what to change';
