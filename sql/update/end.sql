
-- The new default of lockfence.min_standbys changes what lock calls wait for.
DO $$
DECLARE
    facts CONSTANT record := lockfence.health_facts();
    quorum CONSTANT record := lockfence.quorum_facts();
BEGIN
    IF quorum.automatic AND facts.configured + facts.standbys + quorum.catching_up > 0 THEN
        RAISE WARNING 'lock calls in database "%" now wait for a standby by default', current_database()
        USING DETAIL = CASE WHEN facts.configured > 0
                  THEN 'Once it has had a synchronous standby, they fail while no standby streams, '
                       'even if synchronous_standby_names is emptied.'
                  ELSE 'They wait for an asynchronous standby for as long as one streams.' END,
              HINT = format('To wait only for what synchronous_standby_names asks, run '
                            'ALTER DATABASE %I SET lockfence.min_standbys = 0.', current_database());
    END IF;
END
$$;

-- Earlier versions passed over these in silence.
DO $$
DECLARE
    faults CONSTANT text := lockfence.setting_faults();
BEGIN
    IF faults IS NOT NULL THEN
        RAISE WARNING 'lockfence has settings that are unknown or invalid'
        USING DETAIL = faults,
              HINT = 'Set or reset each where it was set. An invalid grace or min_standbys fails every acquire.';
    END IF;
END
$$;

CREATE FUNCTION lockfence.note_update() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'lockfence_note_update';
SELECT lockfence.note_update();
DROP FUNCTION lockfence.note_update;
