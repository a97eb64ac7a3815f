/*
 * bookmark.c
 *		Goes straight to where a row was last seen.
 *
 * heap_fetch would need the table's size first, which takes a system call, since
 * the table may have been truncated or rewritten. A page that is still in its
 * buffer is certain to exist.
 */
#include "postgres.h"

#include "storage/bufmgr.h"

#include "common/compat.h"
#include "fence/bookmark.h"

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
lf_follow_bookmark(Relation table, Bookmark bookmark, Snapshot snapshot, HeapTuple row)
{
	bool found;

	if (bookmark.buffer == InvalidBuffer ||
		!ReadRecentBuffer(compat_relation_locator(table), MAIN_FORKNUM,
						  ItemPointerGetBlockNumber(&bookmark.tid), bookmark.buffer))
		return false;

	*row = (HeapTupleData){.t_self = bookmark.tid, .t_tableOid = RelationGetRelid(table)};
	LockBuffer(bookmark.buffer, BUFFER_LOCK_SHARE);
	found = find_visible(bookmark.buffer, snapshot, row);
	LockBuffer(bookmark.buffer, BUFFER_LOCK_UNLOCK);
	if (!found)
		ReleaseBuffer(bookmark.buffer);
	return found;
}
