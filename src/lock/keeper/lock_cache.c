/*
 * lock_cache.c
 *		What the keeper remembers of locks between batches.
 *
 * Never the lease itself, which each batch reads anew: only who is waiting, and
 * where the row lies. Of locks that nobody waits for, the most recent are kept.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "lock/keeper/lock_cache.h"

#define MAX_IDLE_LOCKS 4096

static HTAB *locks;
static pairingheap *alarms;
static dlist_head idle_locks = DLIST_STATIC_INIT(idle_locks);
static int idle_count;

static int
earlier_alarm_first(const pairingheap_node *a, const pairingheap_node *b, void *argument)
{
	return timestamp_cmp_internal(pairingheap_const_container(Lock, alarm_link, b)->alarm_at,
								  pairingheap_const_container(Lock, alarm_link, a)->alarm_at);
}

void
lock_cache_start(void)
{
	HASHCTL options = {.keysize = LF_MAX_NAME_BYTES + 1, .entrysize = sizeof(Lock)};

	locks = hash_create("lockfence locks", 256, &options, HASH_ELEM | HASH_STRINGS);
	alarms = pairingheap_allocate(earlier_alarm_first, NULL);
}

static bool
is_idle(Lock *lock)
{
	return dlist_is_empty(&lock->waiters) && dlist_is_empty(&lock->watchers);
}

Lock *
lock_check_out(const char *name, bool *fresh)
{
	bool known;
	Lock *lock = hash_search(locks, name, HASH_ENTER, &known);

	*fresh = !known || !lock->checked_out;
	if (!known)
	{
		lock->address = (RowAddress){0};
		dlist_init(&lock->waiters);
		dlist_init(&lock->watchers);
	}
	else if (*fresh && is_idle(lock))
	{
		dlist_delete(&lock->idle_link);
		idle_count--;
	}
	else if (*fresh)
		pairingheap_remove(alarms, &lock->alarm_link);
	lock->checked_out = true;
	return lock;
}

void
lock_check_in(Lock *lock)
{
	lock->checked_out = false;
	if (!is_idle(lock))
	{
		pairingheap_add(alarms, &lock->alarm_link);
		return;
	}

	dlist_push_tail(&idle_locks, &lock->idle_link);
	if (++idle_count > MAX_IDLE_LOCKS)
	{
		const Lock *oldest = dlist_container(Lock, idle_link, dlist_pop_head_node(&idle_locks));

		(void) hash_search(locks, oldest->name, HASH_REMOVE, NULL);
		idle_count--;
	}
}

Lock *
lock_next_alarm(void)
{
	if (pairingheap_is_empty(alarms))
		return NULL;
	return pairingheap_container(Lock, alarm_link, pairingheap_first(alarms));
}
