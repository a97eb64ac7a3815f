/*
 * shared_memory.c
 *		Stands in for src/common/shared.c, the dynamic area and its hash tables.
 */
#include "postgres.h"

#include "lib/ilist.h"

#include "test/simulator/world/arena.h"
#include "test/simulator/world/faults.h"
#include "common/shared.h"
#include "test/simulator/standins/standins.h"

struct dshash_table
{
	LWLock lock;
	dlist_head entries;
	size_t key_size;
	size_t entry_size;
};

/* An entry follows its link. */
struct dshash_table_item
{
	dlist_node link;
};

LWLockPadded *MainLWLockArray;

static dshash_table tables[LF_TABLE_COUNT];
static void *states[LF_TABLE_COUNT];
static int blocks_in_use;

void
shared_memory_start(void)
{
	MainLWLockArray = arena_allocate_zeroed(NUM_INDIVIDUAL_LWLOCKS * sizeof(LWLockPadded));
	memset(tables, 0, sizeof(tables));
	memset(states, 0, sizeof(states));
	blocks_in_use = 0;
}

int
shared_blocks_in_use(void)
{
	return blocks_in_use;
}

dsa_area *
lf_shared_area(void)
{
	return NULL;
}

dsa_pointer
dsa_allocate_extended(dsa_area *area, size_t size, int flags)
{
	blocks_in_use++;
	return (dsa_pointer) ((flags & DSA_ALLOC_ZERO) ? arena_allocate_zeroed(size)
												   : arena_allocate(size));
}

void
dsa_free(dsa_area *area, dsa_pointer dp)
{
	blocks_in_use--;
	arena_free((void *) dp);
}

void *
dsa_get_address(dsa_area *area, dsa_pointer dp)
{
	if (DsaPointerIsValid(dp))
		arena_check_allocated((void *) dp);
	return (void *) dp;
}

void
lf_shared_init_lock(LWLock *lock)
{
	*lock = (LWLock){0};
}

/* The lease clock always starts from the true time. */
int64
lf_shared_clock_offset(void)
{
	server.has_read_clock = true;
	return server.started_at;
}

dshash_table *
lf_shared_table(LfSharedTable which, size_t key_size, size_t entry_size)
{
	tables[which].key_size = key_size;
	tables[which].entry_size = entry_size;
	return &tables[which];
}

void *
lf_shared_state(LfSharedTable which, LfInstall install, size_t size,
				void (*initialize)(void *state))
{
	dshash_table *table = lf_shared_table(which, sizeof(install), size);
	void *state;
	bool found;

	if (states[which] != NULL)
		return states[which];
	state = dshash_find_or_insert(table, &install, &found);
	if (!found)
	{
		blocks_in_use--; /* it stays for good */
		memset((LfInstall *) state + 1, 0, size - sizeof(install));
		initialize(state);
	}
	states[which] = state;
	dshash_release_lock(table, state);
	return state;
}

static void *
look_up(dshash_table *table, const void *key)
{
	dlist_iter iter;

	dlist_foreach(iter, &table->entries)
	{
		if (memcmp(iter.cur + 1, key, table->key_size) == 0)
			return iter.cur + 1;
	}
	return NULL;
}

void *
dshash_find(dshash_table *hash_table, const void *key, bool exclusive)
{
	void *entry;

	LWLockAcquire(&hash_table->lock, exclusive ? LW_EXCLUSIVE : LW_SHARED);
	entry = look_up(hash_table, key);
	if (entry == NULL)
		LWLockRelease(&hash_table->lock);
	return entry;
}

void *
dshash_find_or_insert(dshash_table *hash_table, const void *key, bool *found)
{
	dlist_node *link;
	void *entry;

	LWLockAcquire(&hash_table->lock, LW_EXCLUSIVE);
	entry = look_up(hash_table, key);
	*found = entry != NULL;
	if (*found)
		return entry;
	link = (dlist_node *) dsa_allocate(NULL, sizeof(dlist_node) + hash_table->entry_size);
	dlist_push_tail(&hash_table->entries, link);
	return memcpy(link + 1, key, hash_table->key_size);
}

void
dshash_release_lock(dshash_table *hash_table, void *entry)
{
	LWLockRelease(&hash_table->lock);
}

void
dshash_delete_entry(dshash_table *hash_table, void *entry)
{
	dlist_node *link = (dlist_node *) entry - 1;

	dlist_delete(link);
	dsa_free(NULL, (dsa_pointer) link);
	LWLockRelease(&hash_table->lock);
}

void
dshash_seq_init(dshash_seq_status *status, dshash_table *hash_table, bool exclusive)
{
	LWLockAcquire(&hash_table->lock, exclusive ? LW_EXCLUSIVE : LW_SHARED);
	*status = (dshash_seq_status){.hash_table = hash_table,
								  .curitem = (dshash_table_item *) &hash_table->entries.head};
}

void *
dshash_seq_next(dshash_seq_status *status)
{
	dlist_node *next = status->curitem->link.next;

	if (next == NULL || next == &status->hash_table->entries.head)
		return NULL;
	status->curitem = (dshash_table_item *) next;
	return next + 1;
}

void
dshash_seq_term(dshash_seq_status *status)
{
	LWLockRelease(&status->hash_table->lock);
}
