/*
 * waiters.h
 *		The requests that wait for a lock, in order of arrival.
 */
#ifndef LOCKFENCE_SERVE_WAITERS_H
#define LOCKFENCE_SERVE_WAITERS_H

#include <stdbool.h>

#include "cli/serve/condition.h"

typedef struct Waiter
{
	struct Waiter *next;
	const char *name;
	pthread_cond_t moved_up;
	bool has_moved_up;
} Waiter;

typedef struct Place
{
	bool may_connect; /* may use a connection to queue in the database */
	bool first;		  /* nobody ahead wants the same lock */
} Place;

extern void waiters_init(int connections, int max_length);

/* False if too many wait. The name must last until waiters_leave(). */
extern bool waiters_join(Waiter *waiter, const char *name);
extern void waiters_leave(Waiter *waiter);

extern Place waiters_place(Waiter *waiter);

/* Sleeps until the place is better than waiters_place() last said, or the deadline. */
extern void waiters_sleep(Waiter *waiter, Millis deadline);

#endif
