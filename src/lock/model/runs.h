/*
 * runs.h
 *		The table of completed runs.
 */
#ifndef LOCKFENCE_RUNS_H
#define LOCKFENCE_RUNS_H

#include "datatype/timestamp.h"
#include "storage/itemptr.h"

/* The default of complete, which is also how long finish keeps a record. */
#define DEFAULT_KEEP (400 * USECS_PER_DAY)

/* The column by which old records are removed. */
#define RUNS_KEEP_UNTIL_COLUMN 3

typedef struct RunRecord
{
	const char *name;
	const char *run;
	const char *holder;
	int64 token;
	Oid owner;
	TimestampTz completed_at;
	TimestampTz keep_until; /* from then on it counts for nothing, removed or not */
	ItemPointerData row;
} RunRecord;

/* Sees all that is committed now, whatever the isolation level, and this transaction's own. */
extern bool runs_find(const char *name, const char *run, RunRecord *record);

/* Whether another transaction is inserting or deleting the run's record. */
extern bool runs_are_changing(const char *name, const char *run);

/*
 * Both work in the current transaction. They wait for another that is at the same run, or
 * else return false. If the record is there, or has gone, they do so too, but an insert
 * that may wait raises 23505.
 */
extern bool runs_insert(const RunRecord *record, bool wait);
extern bool runs_delete(RunRecord *record, bool wait);

#endif
