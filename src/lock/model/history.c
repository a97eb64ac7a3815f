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
#include "common/latest_rows.h"
#include "lock/model/history.h"
#include "lock/model/tables.h"

/* In the order of the table lockfence.ended_grants. */
typedef enum Column
{
	COLUMN_NUMBER = JOURNAL_NUMBER_COLUMN - 1,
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

JournalTable history_table = {LF_HISTORY, LF_HISTORY_NUMBER_INDEX, column_types, COLUMN_COUNT};

const char *
end_reason_name(EndReason reason)
{
	return reasons[reason];
}

void
history_append(Journal *history, const Grant *grant, const Ending *ending)
{
	const Lease *lease = &grant->lease;
	const char *owner = GetUserNameFromId(lease->terms.owner, true);
	Datum values[COLUMN_COUNT] = {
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

	journal_append(history, &history_table, values, nulls);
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

	table = table_open_checked(LF_HISTORY, AccessShareLock, column_types, COLUMN_COUNT);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	ScanKeyInit(&key, COLUMN_TOKEN + 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(token));
	scan = systable_beginscan(table, lf_relation_oid(LF_HISTORY_TOKEN_INDEX), true,
							  lf_scan_snapshot(snapshot), 1, &key);
	while (!found && (row = lf_next_visible_row(scan, snapshot)) != NULL)
		found = decode_if_named(table, row, name, ending);
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, AccessShareLock);
	return found;
}
