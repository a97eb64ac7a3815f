/*
 * eviction.h
 *		Ends transactions that keep a higher token waiting.
 */
#ifndef LOCKFENCE_EVICTION_H
#define LOCKFENCE_EVICTION_H

#include "fence/definition.h"

/* Between these two, the process waits only on account of that mark. An error ends it too. */
extern void lf_begin_fence_wait(const Fence *fence, const char *key, int64 token);
extern void lf_end_fence_wait(void);

/* A statement waits for a row before its trigger sees it. This lasts as long as the context. */
extern void lf_watch_statement(const Fence *fence, int64 token, MemoryContext lifetime);

#endif
