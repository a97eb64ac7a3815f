/*
 * sweep.h
 *		Ends the leases that nobody asks about, and removes spare rows, in small steps.
 */
#ifndef LOCKFENCE_SWEEP_H
#define LOCKFENCE_SWEEP_H

#include "lock/keeper/batch.h"

extern void sweep_start(TimestampTz now);
extern TimestampTz sweep_due_at(void);

/* In a batch of its own. */
extern void sweep_step(Batch *batch);

/* Call after each batch's commit. */
extern void sweep_note_writes(const Batch *batch);

#endif
