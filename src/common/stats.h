/*
 * stats.h
 *		The counters of the stats view, and the histograms of the metrics view.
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

typedef enum LfHistogram
{
	LF_HISTOGRAM_CONFIRM, /* a call's time until it was confirmed, less any wait for the lock */
	LF_HISTOGRAM_WAIT	  /* a call's time in a lock's queue */
} LfHistogram;

extern void lf_stats_add(LfInstall install, LfStat stat, int64 amount);

/* Counts one event in the current database. Needs a transaction. */
extern void lf_count(LfStat stat);

/* Counts one duration in the current database. Takes no lock. Needs a transaction. */
extern void lf_observe(LfHistogram which, int64 microseconds);

#endif
