
-- Counters and histograms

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
