/*
 * operations.h
 *		What the keeper does with each kind of call.
 */
#ifndef LOCKFENCE_OPERATIONS_H
#define LOCKFENCE_OPERATIONS_H

#include "lock/keeper/state.h"

/* Decides the call, or puts it on a claim. */
extern void apply_call(Batch *batch, Call *call);

/* This comes last in each batch, so that a release and the next grant share a commit. */
extern void serve_queues(Batch *batch);

#endif
