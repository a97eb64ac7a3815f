/*
 * eviction.h
 *		Ends transactions that keep a higher token waiting.
 */
#ifndef LOCKFENCE_EVICTION_H
#define LOCKFENCE_EVICTION_H

#include "fence/writers.h"

/* For _PG_init. */
extern void lf_register_eviction(void);

/*
 * For a session that is about to wait for a mark, and has no keeper: evicts, when
 * due, those who brought a lower token there before "began". False if there is none.
 */
extern bool lf_evict_at_mark(const PendingWrite *write, int64 began);

#endif
