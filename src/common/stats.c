/*
 * stats.c
 *		The counters of the stats view, and the histograms of the metrics view.
 *
 * All start at zero with the server. They are atomics, so a reader may see a
 * duration in its bucket a moment before it is in the sum.
 */
#include "postgres.h"

#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "utils/builtins.h"
#include "utils/float.h"

#include "common/result_row.h"
#include "common/stats.h"

#define HISTOGRAM_COUNT (LF_HISTOGRAM_WAIT + 1)
#define BOUND_COUNT 15

#define MILLISECONDS(count) ((int64) ((count) *1000))
#define SECONDS(count) ((int64) ((count) *USECS_PER_SEC))

static const struct
{
	const char *name;
	int64 bounds[BOUND_COUNT]; /* the longest duration of each bucket but the last */
} layouts[HISTOGRAM_COUNT] = {
	[LF_HISTOGRAM_CONFIRM] = {"confirm",
							  {MILLISECONDS(0.25), MILLISECONDS(0.5), MILLISECONDS(1),
							   MILLISECONDS(2.5), MILLISECONDS(5), MILLISECONDS(10),
							   MILLISECONDS(25), MILLISECONDS(50), MILLISECONDS(100),
							   MILLISECONDS(250), MILLISECONDS(500), SECONDS(1), SECONDS(2.5),
							   SECONDS(5), SECONDS(10)}},
	[LF_HISTOGRAM_WAIT] = {"wait",
						   {MILLISECONDS(1), MILLISECONDS(5), MILLISECONDS(25), MILLISECONDS(100),
							MILLISECONDS(250), MILLISECONDS(500), SECONDS(1), SECONDS(2.5),
							SECONDS(5), SECONDS(10), SECONDS(30), SECONDS(60), SECONDS(300),
							SECONDS(900), SECONDS(3600)}},
};

typedef struct Histogram
{
	pg_atomic_uint64 sum; /* in microseconds */
	pg_atomic_uint64 buckets[BOUND_COUNT + 1];
} Histogram;

typedef struct Counters
{
	LfInstall install;
	pg_atomic_uint64 values[LF_STAT_COUNT];
	Histogram histograms[HISTOGRAM_COUNT];
} Counters;

static void
initialize_counters(void *state)
{
	Counters *counters = state;

	for (int stat = 0; stat < LF_STAT_COUNT; stat++)
		pg_atomic_init_u64(&counters->values[stat], 0);
	for (int which = 0; which < HISTOGRAM_COUNT; which++)
	{
		pg_atomic_init_u64(&counters->histograms[which].sum, 0);
		for (int bucket = 0; bucket <= BOUND_COUNT; bucket++)
			pg_atomic_init_u64(&counters->histograms[which].buckets[bucket], 0);
	}
}

static Counters *
counters_of(LfInstall install)
{
	return lf_shared_state(LF_TABLE_STATS, install, sizeof(Counters), initialize_counters);
}

void
lf_stats_add(LfInstall install, LfStat stat, int64 amount)
{
	pg_atomic_fetch_add_u64(&counters_of(install)->values[stat], amount);
}

void
lf_count(LfStat stat)
{
	lf_stats_add(lf_current_install(), stat, 1);
}

void
lf_observe(LfHistogram which, int64 microseconds)
{
	Histogram *histogram = &counters_of(lf_current_install())->histograms[which];
	int bucket = 0;

	while (bucket < BOUND_COUNT && microseconds > layouts[which].bounds[bucket])
		bucket++;
	pg_atomic_fetch_add_u64(&histogram->buckets[bucket], 1);
	pg_atomic_fetch_add_u64(&histogram->sum, Max(microseconds, 0));
}

PG_FUNCTION_INFO_V1(lockfence_read_stats);
Datum
lockfence_read_stats(PG_FUNCTION_ARGS)
{
	Counters *counters = counters_of(lf_current_install());
	Datum values[LF_STAT_COUNT];
	bool nulls[LF_STAT_COUNT] = {false};

	for (int stat = 0; stat < LF_STAT_COUNT; stat++)
		values[stat] = Int64GetDatum((int64) pg_atomic_read_u64(&counters->values[stat]));
	PG_RETURN_DATUM(lf_result_row(fcinfo, LF_STAT_COUNT, values, nulls));
}

static float8
in_seconds(uint64 microseconds)
{
	return (float8) microseconds / USECS_PER_SEC;
}

/* A row for each bucket, which includes those before it, as in Prometheus. */
static void
put_histogram(ReturnSetInfo *result, LfHistogram which, Histogram *histogram)
{
	Datum name = CStringGetTextDatum(layouts[which].name);
	Datum sum = Float8GetDatum(in_seconds(pg_atomic_read_u64(&histogram->sum)));
	uint64 calls = 0;

	for (int bucket = 0; bucket <= BOUND_COUNT; bucket++)
	{
		float8 bound = bucket < BOUND_COUNT ? in_seconds(layouts[which].bounds[bucket])
											: get_float8_infinity();
		Datum values[] = {name, Float8GetDatum(bound), (Datum) 0, sum};
		bool nulls[lengthof(values)] = {false};

		calls += pg_atomic_read_u64(&histogram->buckets[bucket]);
		values[2] = Int64GetDatum((int64) calls);
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

PG_FUNCTION_INFO_V1(lockfence_read_histograms);
Datum
lockfence_read_histograms(PG_FUNCTION_ARGS)
{
	Counters *counters = counters_of(lf_current_install());

	InitMaterializedSRF(fcinfo, 0);
	for (LfHistogram which = 0; which < HISTOGRAM_COUNT; which++)
		put_histogram((ReturnSetInfo *) fcinfo->resultinfo, which, &counters->histograms[which]);
	PG_RETURN_VOID();
}
