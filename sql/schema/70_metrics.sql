
-- Counters and metrics

CREATE FUNCTION lockfence.read_stats(
    OUT grants bigint, OUT refusals bigint, OUT renewals bigint, OUT releases bigint,
    OUT expirations bigint, OUT commits bigint, OUT quorum_failures bigint,
    OUT stale_writes bigint, OUT evictions bigint)
LANGUAGE c VOLATILE PARALLEL SAFE AS 'MODULE_PATHNAME', 'lockfence_read_stats';
COMMENT ON FUNCTION lockfence.read_stats IS 'internal: the row of the stats view';

CREATE VIEW lockfence.stats AS SELECT * FROM lockfence.read_stats();
COMMENT ON VIEW lockfence.stats IS 'counters for this database since the server started';
GRANT SELECT ON lockfence.stats TO PUBLIC;

CREATE FUNCTION lockfence.read_histograms(
    OUT histogram text,
    OUT bound double precision,   -- in seconds; the last is infinite
    OUT calls bigint,             -- that took no longer
    OUT seconds double precision) -- of all the histogram's calls together
RETURNS SETOF record LANGUAGE c VOLATILE PARALLEL SAFE ROWS 32
AS 'MODULE_PATHNAME', 'lockfence_read_histograms';
COMMENT ON FUNCTION lockfence.read_histograms IS 'internal: the buckets of the metrics view';
GRANT EXECUTE ON FUNCTION lockfence.read_histograms TO PUBLIC;

-- Prometheus wants the samples of a family together, and buckets in rising order.
CREATE VIEW lockfence.metrics AS
SELECT 'lockfence_' || family || suffix AS name, labels, value
FROM (
    SELECT counter.key || '_total', '', NULL::float8, '{}'::jsonb, counter.value::float8
    FROM lockfence.stats, jsonb_each(to_jsonb(stats)) AS counter
    UNION ALL
    SELECT 'locks', '', NULL, '{}', count(*) FROM lockfence.locks
    UNION ALL
    -- A call for a set of locks stands in several queues.
    SELECT gauge.family, '', NULL, '{}', gauge.value
    FROM (SELECT count(DISTINCT pid) AS calls,
                 extract(epoch FROM lockfence.lease_clock() - min(waiting_since)) AS longest
          FROM lockfence.waiters) AS queues,
         LATERAL (VALUES ('waiters', calls), ('longest_wait_seconds', greatest(longest, 0))
                 ) AS gauge (family, value)
    UNION ALL
    SELECT 'health_ok', '', NULL, jsonb_build_object('item', item), (ok IS TRUE)::integer
    FROM lockfence.health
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
GRANT SELECT ON lockfence.metrics TO PUBLIC;
