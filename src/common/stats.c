/*
 * stats.c
 *		The counters of the stats view. They start at zero with the server.
 */
#include "postgres.h"

#include "port/atomics.h"

#include "common/result_row.h"
#include "common/stats.h"

typedef struct Counters
{
	LfInstall install;
	pg_atomic_uint64 values[LF_STAT_COUNT];
} Counters;

static void
initialize_counters(void *state)
{
	Counters *counters = state;

	for (int stat = 0; stat < LF_STAT_COUNT; stat++)
		pg_atomic_init_u64(&counters->values[stat], 0);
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
