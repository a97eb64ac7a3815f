/*
 * queue.h
 *		Those who wait for a lock, and those who watch it.
 */
#ifndef LOCKFENCE_QUEUE_H
#define LOCKFENCE_QUEUE_H

#include "lock/keeper/batch.h"

extern void queue_add_waiter(Lock *lock, Envelope *envelope);
extern void queue_add_watcher(Lock *lock, Envelope *envelope);

/* Grants the lock if it can, answers whoever is due, and sets the lock's alarm. */
extern void queue_serve(Batch *batch, Lock *lock);

#endif
