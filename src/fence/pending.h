/*
 * pending.h
 *		Tells the keeper on behalf of which token this process may be waiting.
 */
#ifndef LOCKFENCE_PENDING_H
#define LOCKFENCE_PENDING_H

#include "fence/definition.h"

/* Between these two, the process waits only on account of that mark. An error ends it too. */
extern void lf_begin_mark_wait(const Fence *fence, const char *key, int64 token);
extern void lf_end_mark_wait(void);

/* A statement waits for a row before its trigger sees it. This lasts as long as the context. */
extern void lf_begin_row_waits(const Fence *fence, int64 token, MemoryContext lifetime);

#endif
