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

uint32
name_hash(const char *name)
{
	return hash_bytes((const unsigned char *) name, (int) strlen(name));
}

#define SH_PREFIX names
#define SH_ELEMENT_TYPE Entry
#define SH_KEY_TYPE const char *
#define SH_KEY name
#define SH_HASH_KEY(table, key) name_hash(key)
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
name_map_get_hashed(NameMap *map, const char *name, uint32 hash)
{
	const Entry *entry = names_lookup_hash(map, name, hash);

	return entry != NULL ? entry->value : NULL;
}

void
name_map_put_hashed(NameMap *map, const char *name, uint32 hash, void *value)
{
	bool found;
	Entry *entry = names_insert_hash(map, name, hash, &found);

	entry->name = name;
	entry->value = value;
}

void
name_map_remove_hashed(NameMap *map, const char *name, uint32 hash)
{
	Entry *entry = names_lookup_hash(map, name, hash);

	if (entry != NULL)
		names_delete_item(map, entry);
}

void
name_map_prefetch(const NameMap *map, uint32 hash)
{
	__builtin_prefetch(&map->data[hash & map->sizemask]);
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
