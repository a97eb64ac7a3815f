/*
 * row_hints.h
 *		Where the rows lie of locks that have left the cache.
 */
#ifndef LOCKFENCE_ROW_HINTS_H
#define LOCKFENCE_ROW_HINTS_H

#include "storage/itemptr.h"

typedef struct RowHints
{
	MemoryContext context;
	struct hints_hash *table; /* NULL if there are none */
	uint64 version;			  /* of the lock table */
} RowHints;

/* Has the processor start loading the hint. Here and below, the hash is that of a lock's name. */
extern void row_hint_prefetch(const RowHints *hints, uint32 hash);

/* The lock must have no other row in that version of the table. */
extern void row_hint_put(RowHints *hints, uint32 hash, uint64 version, ItemPointerData row);

/*
 * Call it whenever a lock's rows are read, with the table's present version. If
 * the row that it gives has the lock's name, it is the only one.
 */
extern bool row_hint_take(RowHints *hints, uint32 hash, uint64 version, ItemPointer row);

#endif
