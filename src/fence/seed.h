/*
 * seed.h
 *		Brings marks up to the tokens that rows already carry.
 */
#ifndef LOCKFENCE_SEED_H
#define LOCKFENCE_SEED_H

#include "fence/definition.h"

/*
 * Reads "source", which is the fence's table or a partition of it, and all below
 * that. False if some row has a null key, and so can never be written.
 */
extern bool lf_seed_marks(const Fence *fence, Oid source);

/* Seeds a fence that has no marks yet, and returns its base mark. */
extern int64 lf_ensure_seeded(const Fence *fence);

#endif
