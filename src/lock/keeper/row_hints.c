/*
 * row_hints.c
 *		Where the rows lie of locks that have left the cache.
 *
 * In a large table, the search of the index is the dearest part of a renewal.
 * A hint spares it, for twelve bytes. It cannot go stale: a lock's rows change
 * only after they have been read, which removes the hint, or with the table's
 * version, which removes them all. Losing a hint is harmless.
 *
 * Gain in make bench: 1.5 times, for renewing a million locks on one node.
 */
#include "postgres.h"

#include "lock/keeper/row_hints.h"

/* So many hints fit a hash table of 24 MB. */
#define MAX_HINTS 1500000

typedef struct Hint
{
	uint32 name_hash;
	ItemPointerData row;
	char status;
} Hint;

#define SH_PREFIX hints
#define SH_ELEMENT_TYPE Hint
#define SH_KEY_TYPE uint32
#define SH_KEY name_hash
#define SH_HASH_KEY(table, key) (key)
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

void
row_hint_prefetch(const RowHints *hints, uint32 hash)
{
	if (hints->table != NULL)
		__builtin_prefetch(&hints->table->data[hash & hints->table->sizemask]);
}

void
row_hint_put(RowHints *hints, uint32 hash, uint64 version, ItemPointerData row)
{
	bool found;

	if (version != hints->version)
		return;
	if (hints->table == NULL)
		hints->table = hints_create(hints->context, 1024, NULL);
	if (hints->table->members < MAX_HINTS)
		hints_insert(hints->table, hash, &found)->row = row;
}

bool
row_hint_take(RowHints *hints, uint32 hash, uint64 version, ItemPointer row)
{
	Hint *hint;

	if (hints->table != NULL && (version != hints->version || hints->table->members == 0))
	{
		hints_destroy(hints->table);
		hints->table = NULL;
	}
	hints->version = version;

	hint = hints->table != NULL ? hints_lookup(hints->table, hash) : NULL;
	if (hint == NULL)
		return false;
	*row = hint->row;
	hints_delete_item(hints->table, hint);
	return true;
}
