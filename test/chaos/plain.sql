-- The control: a lease table and a NEW-against-OLD trigger in plain SQL, behind
-- lockfence's names so that the same traffic runs. The checker must reject it.
CREATE SCHEMA lockfence;
CREATE SEQUENCE lockfence.tokens;
CREATE TABLE lockfence.leases (
    name text PRIMARY KEY,
    holder text,
    token bigint,
    request_id text,
    expires_at timestamptz
);

CREATE VIEW lockfence.locks AS
    SELECT name, holder, token FROM lockfence.leases WHERE expires_at > clock_timestamp();

CREATE VIEW lockfence.waiters AS
    SELECT split_part(application_name, ' ', 2) AS name,
           split_part(application_name, ' ', 3) AS holder,
           rank() OVER (ORDER BY query_start) AS place
    FROM pg_stat_activity WHERE application_name LIKE 'waiting %' AND state = 'active';

CREATE FUNCTION lockfence.try_acquire(name text, holder text, ttl interval, wait interval,
    request_id text, ephemeral boolean, durable boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    granted bigint;
BEGIN
    LOOP
        IF NOT EXISTS (SELECT FROM lockfence.leases l WHERE l.name = $1
            AND l.expires_at > clock_timestamp() AND (l.request_id = $5) IS NOT TRUE)
        THEN
            INSERT INTO lockfence.leases AS l
                VALUES ($1, $2, nextval('lockfence.tokens'), $5, clock_timestamp() + ttl)
            ON CONFLICT ON CONSTRAINT leases_pkey DO UPDATE
                SET holder = $2, request_id = $5, expires_at = clock_timestamp() + ttl,
                    token = CASE WHEN l.expires_at > clock_timestamp() THEN l.token
                                 ELSE nextval('lockfence.tokens') END
                WHERE l.expires_at <= clock_timestamp() OR l.request_id = $5
            RETURNING token INTO granted;
        END IF;
        EXIT WHEN granted IS NOT NULL OR clock_timestamp() >= statement_timestamp() + wait;
        PERFORM set_config('application_name', concat_ws(' ', 'waiting', $1, $2), true);
        PERFORM pg_sleep(0.02);
    END LOOP;
    RETURN granted;
END $$;

CREATE FUNCTION lockfence.acquire(text, text, interval, interval, text, boolean) RETURNS bigint
    RETURN lockfence.try_acquire($1, $2, $3, $4, $5, $6, true);

CREATE PROCEDURE lockfence.wait_for(name text, holder text, ttl interval, wait interval,
    request_id text, ephemeral boolean, INOUT token bigint)
    BEGIN ATOMIC SELECT lockfence.try_acquire($1, $2, $3, $4, $5, $6, true); END;

CREATE FUNCTION lockfence.renew(text, bigint, interval) RETURNS boolean LANGUAGE sql AS $$
    UPDATE lockfence.leases SET expires_at = greatest(expires_at, clock_timestamp() + $3)
    WHERE name = $1 AND token = $2 AND expires_at > clock_timestamp() RETURNING true $$;

CREATE FUNCTION lockfence.release(text, bigint, min_hold interval = NULL)
    RETURNS boolean LANGUAGE sql AS $$
    UPDATE lockfence.leases SET expires_at = '-infinity'
    WHERE name = $1 AND token = $2 AND expires_at > clock_timestamp() RETURNING true $$;

CREATE FUNCTION lockfence.force_release(text, bigint) RETURNS boolean
    RETURN lockfence.release($1, $2);

CREATE FUNCTION lockfence.is_held(text, bigint) RETURNS boolean
    RETURN EXISTS (SELECT FROM lockfence.locks WHERE name = $1 AND token = $2);

CREATE FUNCTION lockfence.watch(text, bigint, interval, OUT token bigint, OUT holder text)
    BEGIN ATOMIC SELECT token, holder FROM lockfence.locks WHERE name = $1; END;

CREATE FUNCTION lockfence.use_token(bigint) RETURNS text
    RETURN set_config('lockfence.token', $1::text, true);

CREATE FUNCTION lockfence.guard(text, bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT lockfence.is_held($1, $2) THEN
        RAISE 'stale token' USING ERRCODE = 'LF001';
    END IF;
    PERFORM lockfence.use_token($2);
END $$;

-- The rows are the only record of the highest token, so there is no mark to raise.
CREATE FUNCTION lockfence.raise_fence(regclass, bigint, text) RETURNS bigint RETURN $2;

CREATE FUNCTION lockfence.fence() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.fence_token := coalesce(
        nullif(current_setting('lockfence.token', true), '')::bigint, NEW.fence_token);
    IF NEW.fence_token < OLD.fence_token THEN
        RAISE 'stale token' USING ERRCODE = 'LF001';
    END IF;
    RETURN NEW;
END $$;

CREATE FUNCTION lockfence.protect(tbl regclass, per name = NULL, lock text = NULL)
    RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TRIGGER fence BEFORE INSERT OR UPDATE ON %s'
        ' FOR EACH ROW EXECUTE FUNCTION lockfence.fence()', tbl);
END $$;
