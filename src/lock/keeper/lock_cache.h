/*
 * lock_cache.h
 *		What the keeper remembers of locks between batches.
 */
#ifndef LOCKFENCE_LOCK_CACHE_H
#define LOCKFENCE_LOCK_CACHE_H

#include "lock/model/holders.h"

typedef struct Lock
{
	/* Its rows, as of this version of the table; 0 if they have never been read. */
	uint64 version;
	Holders holders;
	List *spare_rows;	  /* grants that have ended, the latest last */
	TimestampTz next_end; /* no holder's lease is over before this */

	dlist_head waiters; /* items, in the order of their requests' places */
	dlist_head watchers;
	uint64 last_joined; /* the arrival of the request that last joined either */

	/* While it is checked out to a batch. */
	bool checked_out;
	bool granted;
	bool has_news;	  /* for its waiters, to whom a renewal is none */
	List *just_ended; /* copies of the tokens that this batch has ended */

	/* Otherwise, if nobody waits for it. */
	int idle_rows;
	dlist_node idle_link;

	char name[FLEXIBLE_ARRAY_MEMBER];
} Lock;

extern void lock_cache_start(void);

/* A lock that it did not know has no rows yet. */
extern Lock *lock_find(const char *name);

/* Only a lock that is checked out may change. Checking it in may free it, or other idle ones. */
extern void lock_check_out(Lock *lock);
extern void lock_check_in(Lock *lock);

/* Forgets its rows, and reads them anew from this version of the table. */
extern void lock_read_rows(Lock *lock, Store *store, uint64 version);

/* Makes a grant in a spare row, or in one that has yet to be inserted. */
extern Grant *lock_add_grant(Lock *lock, const Terms *terms, int64 token, TimestampTz now);

/* For a grant whose end is on record. */
extern void lock_retire_grant(Lock *lock, Grant *grant);

#endif
