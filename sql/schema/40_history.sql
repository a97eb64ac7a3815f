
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
