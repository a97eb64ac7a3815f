/*
 * admission.h
 *		Examines an acquire's claim: grants it, refuses its calls, or lets it wait.
 */
#ifndef LOCKFENCE_ADMISSION_H
#define LOCKFENCE_ADMISSION_H

#include "lock/keeper/state.h"

/* The claim must come from queue_next_due. */
extern void examine_acquire(Batch *batch, Claim *claim);

#endif
