/*
 * retention.h
 *		Removes the oldest history, and the records of runs that have been kept long enough.
 */
#ifndef LOCKFENCE_RETENTION_H
#define LOCKFENCE_RETENTION_H

#include "datatype/timestamp.h"

/* Each works in a batch, does a slice at most, and returns whether there may be more to do. */

/* The slice is larger by the number of rows that the batch has appended. */
extern bool retention_trim_history(int rows_to_keep, int appended);
extern bool retention_purge_runs(TimestampTz now);

#endif
