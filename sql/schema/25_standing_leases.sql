
CREATE OR REPLACE VIEW lockfence.standing_leases AS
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
                               CASE WHEN lease.released OR lease.unclaimed THEN 0
                                    ELSE coalesce(lease.grace_us, 0) END)
) AS ending (expires_at)
WHERE ending.expires_at > clock.now;
COMMENT ON VIEW lockfence.standing_leases IS 'internal: the grants that are live or held back';
