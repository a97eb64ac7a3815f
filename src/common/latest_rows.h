/*
 * latest_rows.h
 *		Reads our own tables without predicate locks.
 *
 * At SERIALIZABLE the server takes those for any scan with an MVCC snapshot, and
 * they would make unrelated callers fail each other. So there a scan is given all
 * versions of each row, and the snapshot is applied to them afterwards.
 */
#ifndef LOCKFENCE_LATEST_ROWS_H
#define LOCKFENCE_LATEST_ROWS_H

#include "access/genam.h"
#include "access/relscan.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "utils/snapmgr.h"

/* What to begin the scan with. */
static inline Snapshot
lf_scan_snapshot(Snapshot snapshot)
{
	return IsolationIsSerializable() ? SnapshotAny : snapshot;
}

/* Whether the snapshot sees a row that such a scan has returned. */
static inline bool
lf_row_is_visible(Relation table, TupleTableSlot *row, Snapshot snapshot)
{
	return !IsolationIsSerializable() || table_tuple_satisfies_snapshot(table, row, snapshot);
}

/* In place of systable_getnext. */
static inline HeapTuple
lf_next_visible_row(SysScanDesc scan, Snapshot snapshot)
{
	HeapTuple row;

	do
		row = systable_getnext(scan);
	while (row != NULL && !lf_row_is_visible(scan->heap_rel, scan->slot, snapshot));
	return row;
}

#endif
