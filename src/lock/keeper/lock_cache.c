/*
 * lock_cache.c
 *		What the keeper remembers of locks between batches.
 *
 * A lock's rows, which nobody else writes without saying so, and who is waiting
 * for it. Of locks that nobody waits for, the most recent are kept. A batch that
 * fails takes the keeper with it, so nothing here is ever rolled back.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "common/name_map.h"
#include "lock/keeper/lock_cache.h"
#include "lock/keeper/row_hints.h"

/* About 25 MB. It holds the locks of the largest request, and the busy ones beside them. */
#define MAX_IDLE_ROWS 32768

static MemoryContext cache_context;
static NameMap *locks;
static dlist_head idle_locks = DLIST_STATIC_INIT(idle_locks);
static int idle_rows;

void
lock_cache_start(void)
{
	cache_context =
		AllocSetContextCreate(TopMemoryContext, "lockfence locks", ALLOCSET_DEFAULT_SIZES);
	locks = name_map_create(cache_context, 256);
}

Lock *
lock_find(const char *name)
{
	Lock *lock = name_map_get(locks, name);

	if (lock == NULL)
	{
		size_t name_size = strlen(name) + 1;

		lock = MemoryContextAllocZero(cache_context, offsetof(Lock, name) + name_size);
		memcpy(lock->name, name, name_size);
		dlist_init(&lock->waiters);
		dlist_init(&lock->watchers);
		name_map_put(locks, lock->name, lock);
	}
	return lock;
}

void
lock_check_out(Lock *lock)
{
	Assert(!lock->checked_out);
	if (lock->idle_rows > 0)
		dlist_delete(&lock->idle_link);
	idle_rows -= lock->idle_rows;
	lock->idle_rows = 0;
	lock->checked_out = true;
}

static void
free_rows(Lock *lock)
{
	list_free_deep(lock->holders.grants);
	list_free_deep(lock->spare_rows);
	lock->holders = (Holders){0};
	lock->spare_rows = NIL;
}

static void
forget(Lock *lock)
{
	name_map_remove(locks, lock->name);
	free_rows(lock);
	pfree(lock);
}

void
lock_check_in(Lock *lock)
{
	lock->checked_out = lock->granted = lock->has_news = false;
	lock->just_ended = NIL;
	if (!dlist_is_empty(&lock->waiters) || !dlist_is_empty(&lock->watchers))
		return;

	lock->idle_rows = list_length(lock->holders.grants) + list_length(lock->spare_rows);
	if (lock->idle_rows == 0)
	{
		forget(lock);
		return;
	}
	dlist_push_tail(&idle_locks, &lock->idle_link);
	idle_rows += lock->idle_rows;
	while (idle_rows > MAX_IDLE_ROWS)
	{
		Lock *oldest = dlist_head_element(Lock, idle_link, &idle_locks);

		if (oldest->idle_rows == 1 && oldest->spare_rows == NIL)
			row_hint_put(oldest->name, oldest->version,
						 ((const Grant *) linitial(oldest->holders.grants))->row);
		lock_check_out(oldest);
		forget(oldest);
	}
}

/* Files a grant under the holders or the spare rows, as its end says. */
static void
keep(Lock *lock, Grant *grant)
{
	MemoryContext caller_context = MemoryContextSwitchTo(cache_context);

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
lock_read_rows(Lock *lock, Store *store, uint64 version)
{
	Grant *grant = MemoryContextAlloc(cache_context, sizeof(Grant));

	free_rows(lock);
	lock->version = version;
	lock->has_news = true;
	lock->next_end = NEVER;
	if (row_hint_take(lock->name, version, &grant->row) && store_fetch(store, lock->name, grant))
	{
		keep(lock, grant);
		return;
	}
	store_seek(store, lock->name);
	while (store_next(store, grant))
	{
		keep(lock, grant);
		grant = MemoryContextAlloc(cache_context, sizeof(Grant));
	}
	pfree(grant);
}

Grant *
lock_add_grant(Lock *lock, const Terms *terms, int64 token, TimestampTz now)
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
		grant = MemoryContextAlloc(cache_context, sizeof(Grant));
		grant->name = lock->name;
		grant->changed = false;
		ItemPointerSetInvalid(&grant->row);
	}
	lease_grant(&grant->lease, terms, token, now);
	keep(lock, grant);
	return grant;
}

void
lock_retire_grant(Lock *lock, Grant *grant)
{
	Assert(grant->lease.expires_at == LEASE_ENDED);
	holders_remove(&lock->holders, grant);
	keep(lock, grant);
}
