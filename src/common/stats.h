/*
 * stats.h
 *		The counters of the stats view.
 */
#ifndef LOCKFENCE_STATS_H
#define LOCKFENCE_STATS_H

#include "common/shared.h"

/* In the order of the view's columns. */
typedef enum LfStat
{
	LF_STAT_GRANTS,
	LF_STAT_REFUSALS,
	LF_STAT_RENEWALS,
	LF_STAT_RELEASES,
	LF_STAT_EXPIRATIONS,
	LF_STAT_COMMITS,
	LF_STAT_QUORUM_FAILURES,
	LF_STAT_STALE_WRITES,
	LF_STAT_EVICTIONS,
	LF_STAT_COUNT
} LfStat;

extern void lf_stats_add(LfInstall install, LfStat stat, int64 amount);

/* Counts one event in the current database. Needs a transaction. */
extern void lf_count(LfStat stat);

#endif
