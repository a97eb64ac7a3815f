/*
 * retention.c
 *		Removes the oldest history, and the records of runs that have been kept long enough.
 *
 * Both walk an index from its low end. Each slice starts where the last one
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
#include "lock/ipc/clock.h"
#include "lock/keeper/retention.h"
#include "lock/keeper/vacuum.h"
#include "lock/model/history.h"
#include "lock/model/runs.h"
#include "lock/model/tables.h"

#define SLICE_ROWS 1000
#define START_OVER_INTERVAL (60 * USECS_PER_SEC)

typedef struct Trimmer
{
	LfRelation table;
	LfRelation index;
	AttrNumber column; /* a bigint, or a timestamptz, which compares like one */
	int64 reached;
	uint64 version;
	TimestampTz start_over_at;
} Trimmer;

static Trimmer history = {
	.table = LF_HISTORY, .index = LF_HISTORY_NUMBER_INDEX, .column = HISTORY_NUMBER_COLUMN};
static Trimmer runs = {
	.table = LF_RUNS, .index = LF_RUNS_KEEP_INDEX, .column = RUNS_KEEP_UNTIL_COLUMN};

static void
start_over_if_due(Trimmer *trimmer)
{
	uint64 version = lf_relation_version(trimmer->table);
	TimestampTz now = lf_clock_now();

	if (version == trimmer->version && now < trimmer->start_over_at)
		return;
	trimmer->reached = PG_INT64_MIN;
	trimmer->version = version;
	trimmer->start_over_at = now + START_OVER_INTERVAL;
}

static bool
delete_up_to(Trimmer *trimmer, int64 last, int limit)
{
	Relation table = table_open(lf_relation_oid(trimmer->table), NoLock);
	int deleted = 0;
	ScanKeyData keys[2];
	Snapshot snapshot;
	SysScanDesc scan;
	HeapTuple row;

	start_over_if_due(trimmer);
	ScanKeyInit(&keys[0], trimmer->column, BTGreaterEqualStrategyNumber, F_INT8GE,
				Int64GetDatum(trimmer->reached));
	ScanKeyInit(&keys[1], trimmer->column, BTLessEqualStrategyNumber, F_INT8LE,
				Int64GetDatum(last));
	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = systable_beginscan(table, lf_relation_oid(trimmer->index), true, snapshot,
							  lengthof(keys), keys);
	while (deleted < limit && (row = systable_getnext(scan)) != NULL)
	{
		bool isnull;

		trimmer->reached =
			DatumGetInt64(heap_getattr(row, trimmer->column, RelationGetDescr(table), &isnull));
		deleted += table_try_delete(table, &row->t_self, false);
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, NoLock);
	vacuum_note_dead_rows(trimmer->table, deleted);
	return deleted == limit;
}

bool
retention_trim_history(int rows_to_keep, int appended)
{
	return delete_up_to(&history, history_last_number() - rows_to_keep, appended + SLICE_ROWS);
}

bool
retention_purge_runs(TimestampTz now)
{
	return ConditionalLockRelationOid(lf_relation_oid(LF_RUNS), RowExclusiveLock) &&
		   delete_up_to(&runs, now, SLICE_ROWS);
}
