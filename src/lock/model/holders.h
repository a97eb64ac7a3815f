/*
 * holders.h
 *		The grants that stand on one lock, and whether another fits beside them.
 */
#ifndef LOCKFENCE_HOLDERS_H
#define LOCKFENCE_HOLDERS_H

#include "nodes/pg_list.h"

#include "lock/model/store.h"

/* A zeroed struct has no holder. Its owner removes each grant when that lease is over. */
typedef struct Holders
{
	List *grants;		  /* live or held back, by token */
	List *request_hashes; /* one for each grant, so that a search among thousands is quick */
	bool knows_capacity;
	int capacity;
} Holders;

/* The lists are made in the current memory context. */
extern void holders_add(Holders *holders, Grant *grant);
extern void holders_remove(Holders *holders, const Grant *grant);

/* Call when a grant that stays has been released. */
extern void holders_note_hold(Holders *holders);

/* How many grants may stand at once: the fewest that any of these allows. */
extern int holders_capacity(Holders *holders);
extern bool holders_admit(Holders *holders, const Terms *terms);

/* Each gives NULL if there is none. Only the first gives a grant that is held back. */
extern Grant *holders_find(const Holders *holders, int64 token);
extern Grant *holders_find_live(const Holders *holders, int64 token);
extern Grant *holders_find_repeated(const Holders *holders, const Terms *terms);

/* Passes over unclaimed grants, but for the one with this token. */
extern Grant *holders_newest_known(const Holders *holders, int64 token);

#endif
