-- What lockfence is measured against inside PostgreSQL.

-- A lease table. A release keeps the row and only the name is indexed, so every change is a
-- heap-only update; the low fill factor leaves room for those and spreads busy rows over pages.
CREATE TABLE lease (
    name text COLLATE "C" PRIMARY KEY,
    holder text NOT NULL,
    token bigint NOT NULL,
    expires_at timestamptz NOT NULL
) WITH (fillfactor = 10);

CREATE SEQUENCE lease_token;

CREATE FUNCTION lease_create(lock_name text, new_holder text, ttl interval) RETURNS bigint
LANGUAGE sql AS $$
    INSERT INTO lease VALUES (lock_name, new_holder, nextval('lease_token'), clock_timestamp() + ttl)
    ON CONFLICT DO NOTHING
    RETURNING token
$$;

-- For a lock that is usually free: a grant is one statement.
CREATE FUNCTION lease_acquire(lock_name text, new_holder text, ttl interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    granted bigint;
BEGIN
    UPDATE lease
    SET holder = new_holder, token = nextval('lease_token'), expires_at = clock_timestamp() + ttl
    WHERE name = lock_name AND expires_at <= clock_timestamp()
    RETURNING token INTO granted;
    IF FOUND THEN
        RETURN granted;
    END IF;
    RETURN lease_create(lock_name, new_holder, ttl);
END
$$;

-- For a lock that is usually held: a refusal is one read, and never waits for another's commit.
CREATE FUNCTION lease_poll(lock_name text, new_holder text, ttl interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    free boolean;
BEGIN
    SELECT expires_at <= clock_timestamp() INTO free FROM lease WHERE name = lock_name;
    IF NOT FOUND THEN
        RETURN lease_create(lock_name, new_holder, ttl);
    ELSIF free THEN
        PERFORM FROM lease WHERE name = lock_name AND expires_at <= clock_timestamp()
        FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            RETURN lease_acquire(lock_name, new_holder, ttl);
        END IF;
    END IF;
    RETURN NULL;
END
$$;

CREATE FUNCTION lease_renew(lock_name text, held bigint, ttl interval) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE lease SET expires_at = greatest(expires_at, clock_timestamp() + ttl)
    WHERE name = lock_name AND token = held AND expires_at > clock_timestamp();
    RETURN FOUND;
END
$$;

CREATE FUNCTION lease_release(lock_name text, held bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE lease SET expires_at = '-infinity'
    WHERE name = lock_name AND token = held AND expires_at > clock_timestamp();
    RETURN FOUND;
END
$$;

-- All of the locks or none, under one token: one statement, once the rows exist.
CREATE FUNCTION lease_acquire_all(names text[], new_holder text, ttl interval) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    granted bigint := nextval('lease_token');
    moment timestamptz := clock_timestamp();
    taken bigint;
    created bigint := 0;
BEGIN
    UPDATE lease SET holder = new_holder, token = granted, expires_at = moment + ttl
    WHERE name = ANY (names) AND expires_at <= moment;
    GET DIAGNOSTICS taken = ROW_COUNT;
    IF taken < cardinality(names) THEN
        INSERT INTO lease SELECT unnest(names), new_holder, granted, moment + ttl
        ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS created = ROW_COUNT;
    END IF;
    IF taken + created < cardinality(names) THEN
        RAISE lock_not_available;
    END IF;
    RETURN granted;
END
$$;

-- The usual fencing trigger: a row needs a token, and an update may not lower it.
CREATE FUNCTION check_token() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.fence_token IS NULL OR NEW.fence_token < OLD.fence_token THEN
        RAISE EXCEPTION 'missing or stale fencing token';
    END IF;
    RETURN NEW;
END
$$;
