/*
 * runs.c
 *		The table of completed runs.
 *
 * complete writes it in the caller's transaction, and finish in the keeper's.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/indexes.h"
#include "common/latest_rows.h"
#include "lock/model/runs.h"
#include "lock/model/tables.h"

/* In the order of the table lockfence.completed_runs. */
typedef enum Column
{
	COLUMN_TOKEN,
	COLUMN_COMPLETED_AT,
	COLUMN_KEEP_UNTIL = RUNS_KEEP_UNTIL_COLUMN - 1,
	COLUMN_OWNER,
	COLUMN_NAME,
	COLUMN_RUN,
	COLUMN_HOLDER,
	COLUMN_COUNT
} Column;

static const Oid column_types[COLUMN_COUNT] = {
	[COLUMN_TOKEN] = INT8OID,
	[COLUMN_COMPLETED_AT] = TIMESTAMPTZOID,
	[COLUMN_KEEP_UNTIL] = TIMESTAMPTZOID,
	[COLUMN_OWNER] = ANY_ROLE_TYPE,
	[COLUMN_NAME] = TEXTOID,
	[COLUMN_RUN] = TEXTOID,
	[COLUMN_HOLDER] = TEXTOID,
};

/* Also for reading: a weaker lock would pass REINDEX, and then wait for the index. */
static Relation
open_table(void)
{
	return table_open_checked(LF_RUNS, RowExclusiveLock, column_types, COLUMN_COUNT);
}

static void
decode(Relation table, HeapTuple row, RunRecord *record)
{
	Datum values[COLUMN_COUNT];
	bool nulls[COLUMN_COUNT];

	heap_deform_tuple(row, RelationGetDescr(table), values, nulls);
	record->holder = TextDatumGetCString(values[COLUMN_HOLDER]);
	record->token = DatumGetInt64(values[COLUMN_TOKEN]);
	record->owner = DatumGetObjectId(values[COLUMN_OWNER]);
	record->completed_at = DatumGetTimestampTz(values[COLUMN_COMPLETED_AT]);
	record->keep_until = DatumGetTimestampTz(values[COLUMN_KEEP_UNTIL]);
	record->row = row->t_self;
}

static SysScanDesc
scan_run(Relation table, Snapshot snapshot, const char *name, const char *run)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], COLUMN_NAME + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(name));
	ScanKeyInit(&keys[1], COLUMN_RUN + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(run));
	return systable_beginscan(table, lf_relation_oid(LF_RUNS_KEY), true, snapshot, lengthof(keys),
							  keys);
}

bool
runs_are_changing(const char *name, const char *run)
{
	Relation table = open_table();
	bool are_changing = false;
	SnapshotData dirty;
	SysScanDesc scan;

	InitDirtySnapshot(dirty);
	scan = scan_run(table, &dirty, name, run);
	while (!are_changing && systable_getnext(scan) != NULL)
		are_changing = TransactionIdIsValid(dirty.xmin) || TransactionIdIsValid(dirty.xmax);
	systable_endscan(scan);
	table_close(table, NoLock);
	return are_changing;
}

bool
runs_find(const char *name, const char *run, RunRecord *record)
{
	Relation table = open_table();
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan = scan_run(table, lf_scan_snapshot(snapshot), name, run);
	HeapTuple row = lf_next_visible_row(scan, snapshot);

	*record = (RunRecord){.name = name, .run = run};
	if (row != NULL)
		decode(table, row, record);
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, NoLock); /* a rewrite would move the row */
	return row != NULL;
}

bool
runs_insert(const RunRecord *record, bool wait)
{
	Relation table = open_table();
	List *indexes = lf_open_indexes(table);
	Datum values[COLUMN_COUNT] = {
		[COLUMN_TOKEN] = Int64GetDatum(record->token),
		[COLUMN_COMPLETED_AT] = TimestampTzGetDatum(record->completed_at),
		[COLUMN_KEEP_UNTIL] = TimestampTzGetDatum(record->keep_until),
		[COLUMN_OWNER] = ObjectIdGetDatum(record->owner),
		[COLUMN_NAME] = CStringGetTextDatum(record->name),
		[COLUMN_RUN] = CStringGetTextDatum(record->run),
		[COLUMN_HOLDER] = CStringGetTextDatum(record->holder),
	};
	bool nulls[COLUMN_COUNT] = {false};
	HeapTuple row = heap_form_tuple(RelationGetDescr(table), values, nulls);
	bool is_inserted = true;

	simple_heap_insert(table, row);
	if (wait)
		lf_index_row(indexes, table, row);
	else
		is_inserted = lf_index_row_without_waiting(indexes, table, row);
	CommandCounterIncrement();
	if (!is_inserted)
	{
		simple_heap_delete(table, &row->t_self);
		CommandCounterIncrement();
	}
	lf_close_indexes(indexes);
	table_close(table, NoLock);
	return is_inserted;
}

bool
runs_delete(RunRecord *record, bool wait)
{
	Relation table = open_table();
	bool deleted = table_try_delete(table, &record->row, wait);

	table_close(table, NoLock);
	CommandCounterIncrement();
	return deleted;
}
