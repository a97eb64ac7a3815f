/*
 * row_hint.c
 *		Goes straight to where a row was last seen.
 *
 * heap_fetch would need the table's size first, which takes a system call, since
 * the table may have been truncated or rewritten. A page that is still in its
 * buffer is certain to exist.
 */
#include "postgres.h"

#include "storage/bufmgr.h"

#include "common/compat.h"
#include "fence/row_hint.h"

static bool
find_visible(Buffer buffer, Snapshot snapshot, HeapTuple row)
{
	Page page = BufferGetPage(buffer);
	OffsetNumber offset = ItemPointerGetOffsetNumber(&row->t_self);
	ItemId item;

	if (offset > PageGetMaxOffsetNumber(page))
		return false;
	item = PageGetItemId(page, offset);
	if (!ItemIdIsNormal(item))
		return false;
	row->t_data = (HeapTupleHeader) PageGetItem(page, item);
	row->t_len = ItemIdGetLength(item);
	return HeapTupleSatisfiesVisibility(row, snapshot, buffer);
}

bool
lf_follow_hint(Relation table, RowHint hint, Snapshot snapshot, HeapTuple row)
{
	bool found;

	if (hint.buffer == InvalidBuffer ||
		!ReadRecentBuffer(compat_relation_locator(table), MAIN_FORKNUM,
						  ItemPointerGetBlockNumber(&hint.tid), hint.buffer))
		return false;

	*row = (HeapTupleData){.t_self = hint.tid, .t_tableOid = RelationGetRelid(table)};
	LockBuffer(hint.buffer, BUFFER_LOCK_SHARE);
	found = find_visible(hint.buffer, snapshot, row);
	LockBuffer(hint.buffer, BUFFER_LOCK_UNLOCK);
	if (!found)
		ReleaseBuffer(hint.buffer);
	return found;
}
