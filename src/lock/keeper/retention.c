/*
 * retention.c
 *		Removes the oldest history and attempts, and the records of runs that have been kept long
 *enough.
 *
 * Each walks an index from its low end. Each slice starts where the last one
 * stopped, since an old snapshot can keep any number of dead rows in the way.
 * Now and then one starts over, for rows that were locked or have come late.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "lock/keeper/retention.h"
#include "lock/model/attempts.h"
#include "lock/model/runs.h"
#include "lock/model/tables.h"

#define SLICE_ROWS 1000
#define START_OVER_INTERVAL (60 * USECS_PER_SEC)

typedef struct Trimmer
{
	LfRelation table;
	LfRelation index;
	AttrNumber column; /* a bigint, or a timestamptz, which compares like one */
} Trimmer;

static const Trimmer runs = {
	.table = LF_RUNS, .index = LF_RUNS_KEEP_INDEX, .column = RUNS_KEEP_UNTIL_COLUMN};

/* Returns how many rows it has deleted. */
static int
delete_up_to(const Trimmer *trimmer, Cursor *cursor, int64 last, int limit, TimestampTz now)
{
	uint64 version = lf_relation_version(trimmer->table);
	Relation table = table_open(lf_relation_oid(trimmer->table), NoLock);
	int deleted = 0;
	ScanKeyData keys[2];
	Snapshot snapshot;
	SysScanDesc scan;
	HeapTuple row;

	if (version != cursor->version || now >= cursor->start_over_at)
		*cursor = (Cursor){.reached = PG_INT64_MIN,
						   .version = version,
						   .start_over_at = now + START_OVER_INTERVAL};
	ScanKeyInit(&keys[0], trimmer->column, BTGreaterEqualStrategyNumber, F_INT8GE,
				Int64GetDatum(cursor->reached));
	ScanKeyInit(&keys[1], trimmer->column, BTLessEqualStrategyNumber, F_INT8LE,
				Int64GetDatum(last));
	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = systable_beginscan(table, lf_relation_oid(trimmer->index), true, snapshot,
							  lengthof(keys), keys);
	while (deleted < limit && (row = systable_getnext(scan)) != NULL)
	{
		bool isnull;

		cursor->reached =
			DatumGetInt64(heap_getattr(row, trimmer->column, RelationGetDescr(table), &isnull));
		deleted += table_try_delete(table, &row->t_self, false);
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, NoLock);
	return deleted;
}

static bool
trim_journal(JournalTable *table, Cursor *cursor, Vacuum *vacuum, int rows_to_keep, int appended,
			 TimestampTz now)
{
	Trimmer trimmer = {table->table, table->number_index, JOURNAL_NUMBER_COLUMN};
	int deleted = delete_up_to(&trimmer, cursor, journal_last_number(table) - rows_to_keep,
							   appended + SLICE_ROWS, now);

	vacuum->dead_rows[table->table] += deleted;
	return deleted == appended + SLICE_ROWS;
}

bool
retention_trim_history(Retention *retention, Vacuum *vacuum, int rows_to_keep, int appended,
					   TimestampTz now)
{
	return trim_journal(&history_table, &retention->history, vacuum, rows_to_keep, appended, now);
}

bool
retention_trim_attempts(Retention *retention, Vacuum *vacuum, int appended, TimestampTz now)
{
	return trim_journal(&attempts_table, &retention->attempts, vacuum, ATTEMPTS_KEPT, appended,
						now);
}

bool
retention_purge_runs(Retention *retention, Vacuum *vacuum, TimestampTz now)
{
	int deleted = 0;

	if (ConditionalLockRelationOid(lf_relation_oid(LF_RUNS), RowExclusiveLock))
		deleted = delete_up_to(&runs, &retention->runs, now, SLICE_ROWS, now);
	vacuum->dead_rows[LF_RUNS] += deleted;
	return deleted == SLICE_ROWS;
}
