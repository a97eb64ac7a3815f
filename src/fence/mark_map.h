/*
 * mark_map.h
 *		A hash table of marks, in local memory.
 */
#ifndef LOCKFENCE_MARK_MAP_H
#define LOCKFENCE_MARK_MAP_H

#include "fence/marks.h"

/* Its users start afresh at this size, so memory does not grow with the number of keys. */
#define MARK_MAP_LIMIT 50000

typedef struct MarkMapEntry
{
	Mark mark;
	char status;
} MarkMapEntry;

static inline bool
is_same_mark(MarkId a, MarkId b)
{
	if (a.table != b.table)
		return false;
	return a.key == NULL || b.key == NULL ? a.key == b.key : strcmp(a.key, b.key) == 0;
}

#define SH_PREFIX mark_map
#define SH_ELEMENT_TYPE MarkMapEntry
#define SH_KEY_TYPE MarkId
#define SH_KEY mark.id
#define SH_HASH_KEY(map, id) ((uint32) lf_mark_hash(id))
#define SH_EQUAL(map, a, b) is_same_mark(a, b)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* Stores a copy of the mark, in place of any with its id. */
static inline void
mark_map_put(mark_map_hash *map, const Mark *mark)
{
	MarkMapEntry *entry = mark_map_lookup(map, mark->id);
	MarkId id = entry != NULL ? entry->mark.id : mark->id;
	bool found;

	if (entry == NULL)
	{
		if (id.key != NULL)
			id.key = MemoryContextStrdup(map->ctx, id.key);
		entry = mark_map_insert(map, id, &found);
	}
	entry->mark = *mark;
	entry->mark.id = id;
}

#endif
