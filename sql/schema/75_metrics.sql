
-- Metrics

-- Prometheus wants the samples of a family together, and buckets in rising order.
CREATE OR REPLACE VIEW lockfence.metrics AS
WITH health AS MATERIALIZED (
    SELECT item, ok FROM lockfence.health
), keeper AS MATERIALIZED (
    -- One that is stuck may hold a page of the lock table, or the queues, and reading them would wait.
    SELECT ok FROM health WHERE item = 'keeper'
)
SELECT 'lockfence_' || family || suffix AS name, labels, value
FROM (
    SELECT counter.key || '_total', '', NULL::float8, '{}'::jsonb, counter.value::float8
    FROM lockfence.stats, jsonb_each(to_jsonb(stats)) AS counter
    UNION ALL
    SELECT 'locks', '', NULL, '{}', (SELECT count(*) FROM lockfence.locks) WHERE (SELECT ok FROM keeper)
    UNION ALL
    -- A waiter for a set of locks stands in several queues.
    SELECT gauge.family, '', NULL, '{}', gauge.value
    FROM (SELECT count(DISTINCT place) AS waiters,
                 extract(epoch FROM lockfence.lease_clock() - min(waiting_since)) AS longest
          FROM lockfence.read_waiters()) AS queues,
         LATERAL (VALUES ('waiters', waiters), ('longest_wait_seconds', greatest(longest, 0))
                 ) AS gauge (family, value)
    WHERE (SELECT ok FROM keeper)
    UNION ALL
    SELECT gauge.family, '', NULL, jsonb_build_object('name', name), gauge.value
    FROM lockfence.jobs,
         LATERAL (VALUES ('job_overdue', overdue::integer), ('job_failures', failures)) AS gauge (family, value)
    WHERE has_table_privilege('lockfence.jobs'::regclass, 'SELECT') AND (SELECT ok FROM keeper)
    UNION ALL
    SELECT 'health_ok', '', NULL, jsonb_build_object('item', item), (ok IS TRUE)::integer
    FROM health
    UNION ALL
    SELECT histogram || '_seconds', sample.suffix, bound, sample.labels, sample.value
    FROM lockfence.read_histograms(),
         LATERAL (VALUES
             ('_bucket', jsonb_build_object('le', replace(bound::numeric::text, 'Infinity', '+Inf')), calls),
             ('_sum', '{}', seconds),
             ('_count', '{}', calls)
         ) AS sample (suffix, labels, value)
    WHERE sample.suffix = '_bucket' OR bound = 'Infinity'
) AS samples (family, suffix, bound, labels, value)
ORDER BY family COLLATE "C", suffix COLLATE "C", bound, labels;
COMMENT ON VIEW lockfence.metrics IS 'the counters, gauges and histograms of this database, as Prometheus samples';
