/*
 * refusal.h
 *		LF001 for a token below the mark, with its likely cause.
 */
#ifndef LOCKFENCE_REFUSAL_H
#define LOCKFENCE_REFUSAL_H

#include "fence/definition.h"
#include "fence/marks.h"

extern void lf_refuse_stale(const Fence *fence, const Mark *mark, int64 token);

#endif
