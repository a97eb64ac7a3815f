/*
 * name_map.h
 *		A hash table from lock names to pointers, which copies neither.
 */
#ifndef LOCKFENCE_NAME_MAP_H
#define LOCKFENCE_NAME_MAP_H

#include "nodes/pg_list.h"

typedef struct names_hash NameMap;

extern uint32 name_hash(const char *name);

extern NameMap *name_map_create(MemoryContext context, int expected);
extern int name_map_count(const NameMap *map);

/* NULL if the name is not there. */
extern void *name_map_get_hashed(NameMap *map, const char *name, uint32 hash);

/* Adds or replaces. The name must stay at its address for as long as the entry lasts. */
extern void name_map_put_hashed(NameMap *map, const char *name, uint32 hash, void *value);
extern void name_map_remove_hashed(NameMap *map, const char *name, uint32 hash);

/* Has the processor start loading that name's entry. */
extern void name_map_prefetch(const NameMap *map, uint32 hash);

static inline void *
name_map_get(NameMap *map, const char *name)
{
	return name_map_get_hashed(map, name, name_hash(name));
}

static inline void
name_map_put(NameMap *map, const char *name, void *value)
{
	name_map_put_hashed(map, name, name_hash(name), value);
}

static inline void
name_map_remove(NameMap *map, const char *name)
{
	name_map_remove_hashed(map, name, name_hash(name));
}

/* A new list, in no particular order. */
extern List *name_map_values(NameMap *map);

#endif
