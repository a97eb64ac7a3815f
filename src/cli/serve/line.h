/*
 * line.h
 *		The requests that wait for a lock, in order of arrival.
 */
#ifndef LOCKFENCE_SERVE_LINE_H
#define LOCKFENCE_SERVE_LINE_H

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
	bool seated; /* may use a connection to queue in the database */
	bool first;	 /* nobody ahead wants the same lock */
} Place;

extern void line_init(int seats, int max_length);

/* False if the line is full. The name must last until line_leave(). */
extern bool line_join(Waiter *waiter, const char *name);
extern void line_leave(Waiter *waiter);

extern Place line_place(Waiter *waiter);

/* Sleeps until the place is better than line_place() last said, or the deadline. */
extern void line_wait(Waiter *waiter, Millis deadline);

#endif
