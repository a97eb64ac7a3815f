
-- The keeper's tables

-- An earlier library refuses a lock table with a column that it does not know.
ALTER TABLE lockfence.leases
    ADD shared_token bigint, ADD unclaimed boolean, ADD run text COLLATE "C", ADD complete_was_called boolean;
UPDATE lockfence.leases SET shared_token = token WHERE shared;
CREATE INDEX leases_shared_token ON lockfence.leases (shared_token) WHERE shared;

ALTER TABLE lockfence.origin ADD counter bigint, ADD recorded_at timestamptz;
COMMENT ON TABLE lockfence.origin IS 'internal: where and when the counter was last recorded';
UPDATE lockfence.origin
SET counter = (SELECT last_value - (NOT is_called)::integer FROM lockfence.tokens), recorded_at = clock_timestamp();

CREATE TRIGGER announce_change AFTER INSERT ON lockfence.origin
EXECUTE FUNCTION lockfence.announce_change();
COMMENT ON TRIGGER announce_change ON lockfence.origin IS 'a keeper that runs must learn of a restore';
ALTER TABLE lockfence.origin ENABLE ALWAYS TRIGGER announce_change;

-- Under an earlier version, a restore with --disable-triggers made these ordinary triggers.
ALTER TABLE lockfence.leases
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;
ALTER TABLE lockfence.ended_grants
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;
ALTER TABLE lockfence.lock_policies
    ENABLE ALWAYS TRIGGER announce_change, ENABLE REPLICA TRIGGER discard_replicated;
ALTER TABLE lockfence.origin ENABLE REPLICA TRIGGER discard_replicated;
ALTER TABLE lockfence.completed_runs ENABLE REPLICA TRIGGER import_run;

-- The event trigger does this for each subscription that is created or altered from now on.
DELETE FROM pg_subscription_rel
WHERE srsubstate = 'r' AND srrelid = ANY (
    '{lockfence.leases, lockfence.origin, lockfence.ended_grants, lockfence.lock_policies}'::regclass[]);
