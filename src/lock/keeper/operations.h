/*
 * operations.h
 *		What the keeper does with each kind of request.
 */
#ifndef LOCKFENCE_OPERATIONS_H
#define LOCKFENCE_OPERATIONS_H

#include "lock/keeper/batch.h"

/* Decides the request, or puts it in its locks' queues. */
extern void apply_request(Batch *batch, Request *request);

/* Last in each batch that touches a lock, so that a release and the next grant share a commit. */
extern void serve_queues(Batch *batch);

#endif
