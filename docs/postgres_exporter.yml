# Queries for postgres_exporter's --extend.query-path.  It names a metric after its query and its
# column, so these turn the rows of lockfence.metrics into columns, to keep their names.

lockfence:
  query: |
    SELECT *
    FROM (SELECT jsonb_object_agg(substr(name, length('lockfence_') + 1), value) AS by_name,
                 array_agg((labels ->> 'le')::float8) FILTER (WHERE name = 'lockfence_confirm_seconds_bucket') AS confirm_seconds,
                 array_agg(value::bigint) FILTER (WHERE name = 'lockfence_confirm_seconds_bucket') AS confirm_seconds_bucket,
                 array_agg((labels ->> 'le')::float8) FILTER (WHERE name = 'lockfence_wait_seconds_bucket') AS wait_seconds,
                 array_agg(value::bigint) FILTER (WHERE name = 'lockfence_wait_seconds_bucket') AS wait_seconds_bucket
          FROM lockfence.metrics
          WHERE name <> 'lockfence_health_ok' AND labels ->> 'le' IS DISTINCT FROM '+Inf') AS samples,
         jsonb_to_record(by_name) AS (
             grants_total float8, refusals_total float8, renewals_total float8, releases_total float8,
             expirations_total float8, commits_total float8, quorum_failures_total float8,
             stale_writes_total float8, evictions_total float8,
             locks float8, waiters float8, longest_wait_seconds float8,
             confirm_seconds_sum float8, confirm_seconds_count bigint,
             wait_seconds_sum float8, wait_seconds_count bigint)
  metrics:
    - by_name: {usage: DISCARD}
    - grants_total: {usage: COUNTER, description: Tokens drawn for a lock}
    - refusals_total: {usage: COUNTER, description: Calls that found the lock still held}
    - renewals_total: {usage: COUNTER, description: Renewals and retries}
    - releases_total: {usage: COUNTER, description: Grants ended early}
    - expirations_total: {usage: COUNTER, description: Leases that ran out}
    - commits_total: {usage: COUNTER, description: Commits of the keeper}
    - quorum_failures_total: {usage: COUNTER, description: Calls that were not confirmed in time}
    - stale_writes_total: {usage: COUNTER, description: Writes refused with LF001}
    - evictions_total: {usage: COUNTER, description: Transactions terminated for delaying a newer token}
    - locks: {usage: GAUGE, description: Locks that are not available}
    - waiters: {usage: GAUGE, description: Requests that wait for a lock}
    - longest_wait_seconds: {usage: GAUGE, description: How long the oldest of those has waited}
    - confirm_seconds: {usage: HISTOGRAM, description: Time until a call was confirmed}
    - wait_seconds: {usage: HISTOGRAM, description: Time that a call queued for a lock}

lockfence_health:
  query: SELECT labels ->> 'item' AS item, value AS ok FROM lockfence.metrics WHERE name = 'lockfence_health_ok'
  metrics:
    - item: {usage: LABEL, description: Item of lockfence.health}
    - ok: {usage: GAUGE, description: 1 if the item is ok}

lockfence_job:
  query: |
    SELECT labels ->> 'name' AS name,
           max(value) FILTER (WHERE name = 'lockfence_job_overdue') AS overdue,
           max(value) FILTER (WHERE name = 'lockfence_job_failures') AS failures
    FROM lockfence.metrics
    WHERE name IN ('lockfence_job_overdue', 'lockfence_job_failures')
    GROUP BY 1
  metrics:
    - name: {usage: LABEL, description: Name of an expected job}
    - overdue: {usage: GAUGE, description: 1 if the job has not completed a run in time}
    - failures: {usage: GAUGE, description: Failed and lost attempts since its last completion}
