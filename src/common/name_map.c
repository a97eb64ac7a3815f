/*
 * name_map.c
 *		A hash table from lock names to pointers, which copies neither.
 *
 * A dynahash entry would take the room of the longest possible name.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "common/name_map.h"

typedef struct Entry
{
	const char *name;
	void *value;
	uint32 hash;
	char status;
} Entry;

#define SH_PREFIX names
#define SH_ELEMENT_TYPE Entry
#define SH_KEY_TYPE const char *
#define SH_KEY name
#define SH_HASH_KEY(table, key) hash_bytes((const unsigned char *) (key), (int) strlen(key))
#define SH_EQUAL(table, a, b) (strcmp(a, b) == 0)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

NameMap *
name_map_create(MemoryContext context, int expected)
{
	return names_create(context, (uint32) expected, NULL);
}

int
name_map_count(const NameMap *map)
{
	return (int) map->members;
}

void *
name_map_get(NameMap *map, const char *name)
{
	const Entry *entry = names_lookup(map, name);

	return entry != NULL ? entry->value : NULL;
}

void
name_map_put(NameMap *map, const char *name, void *value)
{
	bool found;
	Entry *entry = names_insert(map, name, &found);

	entry->name = name;
	entry->value = value;
}

void
name_map_remove(NameMap *map, const char *name)
{
	(void) names_delete(map, name);
}

List *
name_map_values(NameMap *map)
{
	List *values = NIL;
	names_iterator iterator;
	const Entry *entry;

	names_start_iterate(map, &iterator);
	while ((entry = names_iterate(map, &iterator)) != NULL)
		values = lappend(values, entry->value);
	return values;
}
