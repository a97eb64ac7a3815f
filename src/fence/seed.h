/*
 * seed.h
 *		Brings marks up to the tokens that rows already carry.
 */
#ifndef LOCKFENCE_SEED_H
#define LOCKFENCE_SEED_H

#include "fence/definition.h"

typedef struct SeedFindings
{
	bool has_token;
	bool has_null_key; /* such a row can never be written */
} SeedFindings;

/* Reads "source", which is the fence's table or a partition of it, and all below that. */
extern SeedFindings lf_seed_marks(const Fence *fence, Oid source);

/* Seeds a fence that has no marks, with a warning if it has lost them. Returns its base mark. */
extern int64 lf_ensure_seeded(Fence *fence);

#endif
