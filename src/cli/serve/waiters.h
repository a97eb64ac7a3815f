/*
 * waiters.h
 *		The requests that wait for a lock, and when the database is asked about them.
 */
#ifndef LOCKFENCE_SERVE_WAITERS_H
#define LOCKFENCE_SERVE_WAITERS_H

#include <sys/queue.h>

#include "cli/serve/acquisition.h"
#include "cli/serve/condition.h"

typedef struct Waiter
{
	TAILQ_ENTRY(Waiter) in_order;
	LIST_ENTRY(Waiter) in_bucket;
	Acquisition *wanted;
	pthread_cond_t wake;
	bool is_idle; /* It is between calls, so any thread may take it into one. */
	Millis due;	  /* when its next call must be made */
} Waiter;

extern void waiters_init(int limit);
extern int waiters_count(void);

/* False if too many wait. */
extern bool waiters_join(Waiter *waiter, Acquisition *wanted);

/*
 * For a request that has its place. Returns when it is decided, its wait is over,
 * its client has hung up or the drain has begun. No call names it after that.
 */
extern void waiters_await(Waiter *waiter);

extern void waiters_leave(Waiter *waiter);

/* Whether a request that has joined shares the place of this one, which has not or has left. */
extern bool waiters_share_place(const Acquisition *wanted);

#endif
