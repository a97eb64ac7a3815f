/*
 * bookmark.h
 *		Goes straight to where a row was last seen.
 */
#ifndef LOCKFENCE_BOOKMARK_H
#define LOCKFENCE_BOOKMARK_H

#include "access/htup.h"
#include "storage/buf.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

/* All zero for nowhere. */
typedef struct Bookmark
{
	ItemPointerData tid;
	Buffer buffer; /* not pinned: by now it may hold any other page */
} Bookmark;

/*
 * If the page is still in that buffer, and a row that the snapshot sees is still
 * in that place, fills in "row" and leaves the buffer pinned. It may be another
 * row, so the caller must check its key.
 */
extern bool lf_follow_bookmark(Relation table, Bookmark bookmark, Snapshot snapshot, HeapTuple row);

#endif
