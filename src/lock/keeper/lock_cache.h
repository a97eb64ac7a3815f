/*
 * lock_cache.h
 *		What the keeper remembers of locks between batches.
 */
#ifndef LOCKFENCE_LOCK_CACHE_H
#define LOCKFENCE_LOCK_CACHE_H

#include "lib/ilist.h"
#include "lib/pairingheap.h"

#include "lock/model/store.h"

typedef struct Lock
{
	char name[LF_MAX_NAME_BYTES + 1];
	RowAddress address;
	dlist_head waiters; /* envelopes, next first */
	dlist_head watchers;

	/* Valid while the lock is checked out to a batch. */
	bool checked_out;
	bool changed;
	bool granted;
	bool was_durable;
	Lease lease;

	/* Otherwise it has an alarm, if anyone waits, or is on the idle list. */
	TimestampTz alarm_at;
	pairingheap_node alarm_link;
	dlist_node idle_link;
} Lock;

extern void lock_cache_start(void);

/* Sets *fresh unless it was checked out already. */
extern Lock *lock_check_out(const char *name, bool *fresh);

/* alarm_at says when its waiters or watchers next need attention. */
extern void lock_check_in(Lock *lock);

/* The lock with the earliest alarm, or NULL. */
extern Lock *lock_next_alarm(void);

#endif
