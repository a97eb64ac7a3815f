/*
 * lock_cache.c
 *		What the keeper remembers of locks between batches.
 *
 * The keeper remembers who is waiting for a lock, and the lock's rows, which
 * nobody else writes without saying so. Of the locks that nobody waits for, it
 * keeps the most recent. It keeps all the crowded ones, because each call on one
 * would otherwise have to read every holder.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "lock/ipc/call.h"
#include "lock/keeper/lock_cache.h"

/* So many take about 30 MB. They cover the largest call, and the busy locks beside it. */
#define MAX_IDLE_ROWS 32768

void
lock_cache_start(LockCache *cache)
{
	cache->context =
		AllocSetContextCreate(CurrentMemoryContext, "lockfence locks", ALLOCSET_DEFAULT_SIZES);

	/* An ordinary context would round each grant up to a kilobyte. */
	cache->grants = SlabContextCreate(cache->context, "lockfence grants", SLAB_DEFAULT_BLOCK_SIZE,
									  sizeof(Grant));
	cache->locks = name_map_create(cache->context, 256);
	cache->hints.context = cache->context;
	dlist_init(&cache->idle_locks);
}

Lock *
lock_find(LockCache *cache, const char *name)
{
	uint32 hash = name_hash(name);
	Lock *lock = name_map_get_hashed(cache->locks, name, hash);

	if (lock == NULL)
	{
		size_t name_size = strlen(name) + 1;

		lock = MemoryContextAllocZero(cache->context, offsetof(Lock, name) + name_size);
		memcpy(lock->name, name, name_size);
		dlist_init(&lock->waiters);
		dlist_init(&lock->watchers);
		lock->hash = hash;
		name_map_put_hashed(cache->locks, lock->name, hash, lock);
		row_hint_prefetch(&cache->hints, hash);
	}
	return lock;
}

void
lock_check_out(LockCache *cache, Lock *lock)
{
	Assert(!lock->checked_out);
	if (lock->idle_rows > 0)
		dlist_delete(&lock->idle_link);
	cache->idle_rows -= lock->idle_rows;
	lock->idle_rows = 0;
	lock->checked_out = true;
}

static void
free_rows(Lock *lock)
{
	list_free_deep(lock->holders.grants);
	list_free(lock->holders.request_hashes);
	list_free_deep(lock->spare_rows);
	lock->holders = (Holders){0};
	lock->spare_rows = NIL;
}

static void
forget(LockCache *cache, Lock *lock)
{
	name_map_remove_hashed(cache->locks, lock->name, lock->hash);
	free_rows(lock);
	pfree(lock);
}

void
lock_check_in(LockCache *cache, Lock *lock)
{
	int rows = lock_rows(lock);
	bool is_crowded = rows > CROWDED_LOCK_GRANTS && lock->version == cache->version;

	lock->checked_out = lock->granted = lock->has_completion = false;
	lock->just_ended = NIL;
	cache->crowded_rows -= lock->crowded_rows;
	lock->crowded_rows = is_crowded ? rows : 0;
	cache->crowded_rows += lock->crowded_rows;
	if (is_crowded || !dlist_is_empty(&lock->waiters) || !dlist_is_empty(&lock->watchers))
		return;

	lock->idle_rows = rows;
	if (lock->idle_rows == 0)
	{
		forget(cache, lock);
		return;
	}
	dlist_push_tail(&cache->idle_locks, &lock->idle_link);
	cache->idle_rows += lock->idle_rows;
}

/* The entries of old locks are in no cache of the processor. Asking for all at once waits once. */
static void
prefetch_surplus(LockCache *cache)
{
	int surplus = cache->idle_rows - MAX_IDLE_ROWS;
	dlist_iter iter;

	dlist_foreach(iter, &cache->idle_locks)
	{
		const Lock *lock = dlist_container(Lock, idle_link, iter.cur);

		if (surplus <= 0)
			break;
		surplus -= lock->idle_rows;
		name_map_prefetch(cache->locks, lock->hash);
		row_hint_prefetch(&cache->hints, lock->hash);
	}
}

void
lock_cache_trim(LockCache *cache)
{
	prefetch_surplus(cache);
	while (cache->idle_rows > MAX_IDLE_ROWS)
	{
		Lock *oldest = dlist_head_element(Lock, idle_link, &cache->idle_locks);

		if (oldest->idle_rows == 1 && oldest->spare_rows == NIL)
			row_hint_put(&cache->hints, oldest->hash, oldest->version,
						 ((const Grant *) linitial(oldest->holders.grants))->row);
		lock_check_out(cache, oldest);
		forget(cache, oldest);
	}
}

/* The crowded locks may be gone from the table, so they become idle until they are read again. */
void
lock_cache_set_version(LockCache *cache, uint64 version)
{
	bool is_new = version != cache->version;
	const List *locks = is_new && cache->crowded_rows > 0 ? name_map_values(cache->locks) : NIL;
	List *crowded = NIL;
	const ListCell *cell;

	cache->version = version;
	foreach(cell, locks)
	{
		if (((const Lock *) lfirst(cell))->crowded_rows > 0)
			crowded = lappend(crowded, lfirst(cell));
	}
	foreach(cell, crowded)
		lock_check_in(cache, lfirst(cell));
}

bool
lock_is_at_limit(const LockCache *cache, const Lock *lock)
{
	return list_length(lock->holders.grants) >= CROWDED_LOCK_GRANTS &&
		   cache->crowded_rows >= LF_MAX_CROWDED_GRANTS;
}

/* Files a grant under the holders or the spare rows, as its end says. */
static void
keep(LockCache *cache, Lock *lock, Grant *grant)
{
	MemoryContext caller_context = MemoryContextSwitchTo(cache->context);

	Assert(lock->checked_out);
	if (grant->lease.expires_at == LEASE_ENDED)
		lock->spare_rows = lappend(lock->spare_rows, grant);
	else
	{
		holders_add(&lock->holders, grant);
		lock->next_end = Min(lock->next_end, grant->lease.expires_at);
	}
	MemoryContextSwitchTo(caller_context);
}

void
lock_read_rows(LockCache *cache, Lock *lock, Store *store, uint64 version)
{
	Grant *grant = MemoryContextAlloc(cache->grants, sizeof(Grant));

	free_rows(lock);
	lock->version = version;
	lock->has_doubt = false;
	lock->next_end = NEVER;
	if (row_hint_take(&cache->hints, lock->hash, version, &grant->row) &&
		store_fetch(store, lock->name, grant))
	{
		keep(cache, lock, grant);
		return;
	}
	store_seek(store, lock->name);
	while (store_next(store, grant))
	{
		keep(cache, lock, grant);
		grant = MemoryContextAlloc(cache->grants, sizeof(Grant));
	}
	pfree(grant);
}

Grant *
lock_add_grant(LockCache *cache, Lock *lock, const Terms *terms, int64 token, TimestampTz now)
{
	Grant *grant;

	/* An update keeps to its page and spares the index, which an insert cannot. */
	if (lock->spare_rows != NIL)
	{
		grant = llast(lock->spare_rows);
		lock->spare_rows = list_delete_last(lock->spare_rows);
	}
	else
	{
		grant = MemoryContextAlloc(cache->grants, sizeof(Grant));
		grant->name = lock->name;
		grant->changed = false;
		ItemPointerSetInvalid(&grant->row);
	}
	grant->completed_at = 0;
	lease_grant(&grant->lease, terms, token, now);
	keep(cache, lock, grant);
	return grant;
}

void
lock_retire_grant(LockCache *cache, Lock *lock, Grant *grant)
{
	Assert(grant->lease.expires_at == LEASE_ENDED);
	holders_remove(&lock->holders, grant);
	keep(cache, lock, grant);
}
