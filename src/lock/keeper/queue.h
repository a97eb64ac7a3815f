/*
 * queue.h
 *		The queues of the claims that wait for a lock or watch it, and when each is examined.
 */
#ifndef LOCKFENCE_QUEUE_H
#define LOCKFENCE_QUEUE_H

#include "lock/keeper/state.h"

extern void queue_start(Keeper *keeper);

/* The claim joins the queue of each of its locks, and is due. */
extern void queue_join(Keeper *keeper, Claim *claim);

/* Takes the claim out of any queues that it is in. */
extern void queue_leave(Batch *batch, Claim *claim);

/* The claim that is next for the lock, or NULL. */
extern Claim *queue_head(Lock *lock);

/* These make claims due. A change to a lock's holders concerns its head and its watchers. */
extern void queue_wake(Keeper *keeper, Claim *claim);
extern void queue_wake_all(Keeper *keeper, dlist_head *queue);
extern void queue_wake_for_change(Keeper *keeper, Lock *lock);
extern void queue_wake_for_batch(Batch *batch);

/*
 * Gives the earliest claim that is due, or NULL. It gives large ones only while
 * the batch's slice lasts. The claim must then leave, or go to sleep.
 */
extern Claim *queue_next_due(Keeper *keeper);
extern void queue_sleep(Keeper *keeper, Claim *claim, TimestampTz until);

extern bool queue_has_large_due(const Keeper *keeper);

/* When the next claim is due. */
extern TimestampTz queue_wake_at(const Keeper *keeper);

#endif
