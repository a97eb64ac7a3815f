/*
 * admission.h
 *		Examines an acquire's claim: grants it, refuses its calls, or lets it wait.
 */
#ifndef LOCKFENCE_ADMISSION_H
#define LOCKFENCE_ADMISSION_H

#include "lock/keeper/state.h"

/* The claim must come from queue_next_due. */
extern void examine_acquire(Batch *batch, Claim *claim);

/* Whether the lock's policy lets the caller hold it so long. If not, the call is decided. */
extern bool passes_policy(Batch *batch, Call *call, const CallItem *item, int64 duration);

/* The same for all the locks of an acquire. */
extern bool passes_policies(Batch *batch, Call *call);

#endif
