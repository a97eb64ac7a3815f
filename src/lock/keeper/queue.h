/*
 * queue.h
 *		The queues of those who wait for a lock or watch it, and when each is looked at.
 */
#ifndef LOCKFENCE_QUEUE_H
#define LOCKFENCE_QUEUE_H

#include "lock/keeper/batch.h"

extern void queue_start(void);

/* For an acquire or a watch. It joins the queue of each of its locks, and is due. */
extern void queue_join(Batch *batch, Request *request);

/* Takes the request out of any queues that it is in, and decides it. */
extern void queue_decide(Batch *batch, Request *request, Outcome outcome);

/*
 * The earliest arrival of those whose locks this batch has touched, or whose
 * time has come; or NULL. The caller must decide it, or put it to sleep.
 */
extern Request *queue_next_due(Batch *batch, int *locks_seen);
extern void queue_sleep(Request *request, TimestampTz until);

/* When the first sleeper is due. */
extern TimestampTz queue_wake_at(void);

/* Makes every waiter due, to be examined as if it had just joined. */
extern void queue_start_afresh(TimestampTz now);

/* The waiter who is next for the lock, or NULL. */
extern Request *queue_head(Lock *lock);

#endif
