/*
 * operations.h
 *		What the keeper does with each kind of request.
 */
#ifndef LOCKFENCE_OPERATIONS_H
#define LOCKFENCE_OPERATIONS_H

#include "lock/keeper/batch.h"

/* Decides the request, or puts it in its lock's queue. */
extern void apply_request(Batch *batch, Envelope *envelope);

#endif
