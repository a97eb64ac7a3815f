/*
 * name_map.h
 *		A hash table from lock names to pointers, which copies neither.
 */
#ifndef LOCKFENCE_NAME_MAP_H
#define LOCKFENCE_NAME_MAP_H

#include "nodes/pg_list.h"

typedef struct names_hash NameMap;

extern NameMap *name_map_create(MemoryContext context, int expected);
extern int name_map_count(const NameMap *map);

/* NULL if the name is not there. */
extern void *name_map_get(NameMap *map, const char *name);

/* Adds or replaces. The name must stay at its address for as long as the entry lasts. */
extern void name_map_put(NameMap *map, const char *name, void *value);
extern void name_map_remove(NameMap *map, const char *name);

/* A new list, in no particular order. */
extern List *name_map_values(NameMap *map);

#endif
