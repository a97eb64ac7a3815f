/*
 * history.c
 *		The table of grants that have ended.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/indexes.h"
#include "lock/model/history.h"
#include "lock/model/tables.h"

/* In the order of the table lockfence.ended_grants. */
typedef enum Column
{
	COLUMN_NUMBER = HISTORY_NUMBER_COLUMN - 1,
	COLUMN_TOKEN,
	COLUMN_ACQUIRED_AT,
	COLUMN_RENEWED_AT,
	COLUMN_ENDED_AT,
	COLUMN_SHARED,
	COLUMN_NAME,
	COLUMN_HOLDER,
	COLUMN_OWNER,
	COLUMN_REASON,
	COLUMN_ENDED_BY,
	COLUMN_COUNT
} Column;

static const Oid column_types[COLUMN_COUNT] = {
	[COLUMN_NUMBER] = INT8OID,
	[COLUMN_TOKEN] = INT8OID,
	[COLUMN_ACQUIRED_AT] = TIMESTAMPTZOID,
	[COLUMN_RENEWED_AT] = TIMESTAMPTZOID,
	[COLUMN_ENDED_AT] = TIMESTAMPTZOID,
	[COLUMN_SHARED] = BOOLOID,
	[COLUMN_NAME] = TEXTOID,
	[COLUMN_HOLDER] = TEXTOID,
	[COLUMN_OWNER] = TEXTOID,
	[COLUMN_REASON] = TEXTOID,
	[COLUMN_ENDED_BY] = TEXTOID,
};

static const char *const reasons[] = {
	[END_EXPIRED] = "expired",	   [END_FORCED] = "forced",		[END_DISCONNECTED] = "disconnected",
	[END_WITHDRAWN] = "withdrawn", [END_RELEASED] = "released",
};

static int64 last_number;
static uint64 last_number_version;

static Relation
open_table(LOCKMODE mode)
{
	return table_open_checked(LF_HISTORY, mode, column_types, COLUMN_COUNT);
}

static int64
read_last_number(void)
{
	Relation table = open_table(NoLock);
	Relation index = index_open(lf_relation_oid(LF_HISTORY_NUMBER_INDEX), AccessShareLock);

	/* Dead rows too: numbers must not start again when the table has been emptied. */
	SysScanDesc scan = systable_beginscan_ordered(table, index, SnapshotAny, 0, NULL);
	HeapTuple row = systable_getnext_ordered(scan, BackwardScanDirection);
	int64 number = 0;
	bool isnull;

	if (row != NULL)
		number = DatumGetInt64(
			heap_getattr(row, HISTORY_NUMBER_COLUMN, RelationGetDescr(table), &isnull));
	systable_endscan_ordered(scan);
	index_close(index, AccessShareLock);
	table_close(table, NoLock);
	return number;
}

int64
history_last_number(void)
{
	uint64 version = lf_relation_version(LF_HISTORY);

	if (version != last_number_version)
		last_number = Max(last_number, read_last_number());
	last_number_version = version;
	return last_number;
}

void
history_append(History *history, const Grant *grant, const Ending *ending)
{
	const Lease *lease = &grant->lease;
	const char *owner = GetUserNameFromId(lease->terms.owner, true);
	int64 number = history_last_number() + 1;
	Datum values[COLUMN_COUNT] = {
		[COLUMN_NUMBER] = Int64GetDatum(number),
		[COLUMN_TOKEN] = Int64GetDatum(lease->token),
		[COLUMN_ACQUIRED_AT] = TimestampTzGetDatum(lease->acquired_at),
		[COLUMN_RENEWED_AT] = TimestampTzGetDatum(ending->renewed_at),
		[COLUMN_ENDED_AT] = TimestampTzGetDatum(ending->at),
		[COLUMN_SHARED] = BoolGetDatum(lease->terms.shared),
		[COLUMN_NAME] = CStringGetTextDatum(grant->name),
		[COLUMN_HOLDER] = CStringGetTextDatum(lease->terms.holder),
		[COLUMN_OWNER] = CStringGetTextDatum(owner != NULL ? owner : ""),
		[COLUMN_REASON] = CStringGetTextDatum(reasons[ending->reason]),
		[COLUMN_ENDED_BY] = CStringGetTextDatum(ending->by != NULL ? ending->by : ""),
	};
	bool nulls[COLUMN_COUNT] = {
		[COLUMN_OWNER] = owner == NULL, [COLUMN_ENDED_BY] = ending->by == NULL};
	HeapTuple row;

	if (history->table == NULL)
	{
		history->table = open_table(NoLock);
		history->indexes = lf_open_indexes(history->table);
	}
	row = heap_form_tuple(RelationGetDescr(history->table), values, nulls);
	simple_heap_insert(history->table, row);
	lf_index_row(history->indexes, history->table, row);
	heap_freetuple(row);
	last_number = number;
	history->appended++;
}

void
history_close(History *history)
{
	if (history->table == NULL)
		return;
	lf_close_indexes(history->indexes);
	table_close(history->table, NoLock);
	*history = (History){0};
}

static bool
decode_if_named(Relation table, HeapTuple row, const char *name, Ending *ending)
{
	Datum values[COLUMN_COUNT];
	bool nulls[COLUMN_COUNT];

	heap_deform_tuple(row, RelationGetDescr(table), values, nulls);
	if (strcmp(TextDatumGetCString(values[COLUMN_NAME]), name) != 0)
		return false;
	ending->at = DatumGetTimestampTz(values[COLUMN_ENDED_AT]);
	ending->renewed_at = DatumGetTimestampTz(values[COLUMN_RENEWED_AT]);
	ending->by = nulls[COLUMN_ENDED_BY] ? NULL : TextDatumGetCString(values[COLUMN_ENDED_BY]);
	for (ending->reason = 0; ending->reason < lengthof(reasons); ending->reason++)
	{
		if (strcmp(TextDatumGetCString(values[COLUMN_REASON]), reasons[ending->reason]) == 0)
			return true;
	}
	return false;
}

bool
history_find(const char *name, int64 token, Ending *ending)
{
	bool found = false;
	Relation table;
	Snapshot snapshot;
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple row;

	table = open_table(AccessShareLock);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	ScanKeyInit(&key, COLUMN_TOKEN + 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(token));
	scan =
		systable_beginscan(table, lf_relation_oid(LF_HISTORY_TOKEN_INDEX), true, snapshot, 1, &key);
	while (!found && (row = systable_getnext(scan)) != NULL)
		found = decode_if_named(table, row, name, ending);
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, AccessShareLock);
	return found;
}
