/*
 * retention.h
 *		Removes the oldest history and attempts, and the records of runs that have been kept long
 *enough.
 */
#ifndef LOCKFENCE_RETENTION_H
#define LOCKFENCE_RETENTION_H

#include "datatype/timestamp.h"

#include "lock/keeper/vacuum.h"

/* How far the removal has come in one table. */
typedef struct Cursor
{
	int64 reached;
	uint64 version;
	TimestampTz start_over_at;
} Cursor;

typedef struct Retention
{
	Cursor history;
	Cursor attempts;
	Cursor runs;
} Retention;

/*
 * Each works in a batch, does a slice at most, and returns whether there may be
 * more to do. A journal's slice is larger by the rows that the batch has appended.
 */
extern bool retention_trim_history(Retention *retention, Vacuum *vacuum, int rows_to_keep,
								   int appended, TimestampTz now);
extern bool retention_trim_attempts(Retention *retention, Vacuum *vacuum, int appended,
									TimestampTz now);
extern bool retention_purge_runs(Retention *retention, Vacuum *vacuum, TimestampTz now);

#endif
