/*
 * lock_cache.h
 *		What the keeper remembers of locks between batches.
 */
#ifndef LOCKFENCE_LOCK_CACHE_H
#define LOCKFENCE_LOCK_CACHE_H

#include "common/name_map.h"
#include "lock/keeper/row_hints.h"
#include "lock/model/holders.h"

typedef struct Lock
{
	/* These are its rows as of this version of the table, which is 0 until they are read. */
	uint64 version;
	Holders holders;
	List *spare_rows;	  /* grants that have ended, the latest last */
	TimestampTz next_end; /* the holders stay the same until then */
	bool has_doubt;		  /* a holder's lease has run out, but its end is not on record */

	dlist_head waiters; /* places, in the order of their claims */
	dlist_head watchers;
	struct Ranks *ranks;  /* of the waiters, once somebody has asked; see ranks.c */
	TimestampTz moved_at; /* when the queue formed, or its head last left */
	int64 pace;			  /* an optimistic guess at the time between two such moves */
	int crowded_rows;	  /* that it has added to the cache's count */
	uint64 mark;		  /* for comparing two sets of locks */

	/* These hold while it is checked out to a batch. */
	bool checked_out;
	bool granted;
	bool has_completion; /* one of its runs may have got a record */
	List *just_ended;	 /* copies of the tokens that this batch has ended */

	/* These hold while it is not, if nobody waits for it. */
	int idle_rows;
	dlist_node idle_link;

	uint32 hash; /* of the name */
	char name[FLEXIBLE_ARRAY_MEMBER];
} Lock;

typedef struct LockCache
{
	MemoryContext context;
	MemoryContext grants;
	NameMap *locks;
	dlist_head idle_locks; /* the longest idle first */
	int idle_rows;
	int crowded_rows; /* of the locks that never become idle */
	uint64 version;	  /* of the table */
	RowHints hints;
} LockCache;

static inline int
lock_rows(const Lock *lock)
{
	return list_length(lock->holders.grants) + list_length(lock->spare_rows);
}

/* The cache lives in the current memory context. */
extern void lock_cache_start(LockCache *cache);

/* Call it before each batch checks out its first lock. */
extern void lock_cache_set_version(LockCache *cache, uint64 version);

/* Whether another row would take the crowded locks past their limit. */
extern bool lock_is_at_limit(const LockCache *cache, const Lock *lock);

/* A lock that the cache did not know has no rows yet. */
extern Lock *lock_find(LockCache *cache, const char *name);

/* Only a lock that is checked out may change. Checking it in may free it. */
extern void lock_check_out(LockCache *cache, Lock *lock);
extern void lock_check_in(LockCache *cache, Lock *lock);

/* Frees the longest idle locks, if there are too many. Call it after each batch. */
extern void lock_cache_trim(LockCache *cache);

/* Forgets the lock's rows, and reads them anew from this version of the table. */
extern void lock_read_rows(LockCache *cache, Lock *lock, Store *store, uint64 version);

/* Makes a grant in a spare row, or in one that has yet to be inserted. */
extern Grant *lock_add_grant(LockCache *cache, Lock *lock, const Terms *terms, int64 token,
							 TimestampTz now);

/* Makes a spare row of a grant whose end is on record. */
extern void lock_retire_grant(LockCache *cache, Lock *lock, Grant *grant);

#endif
