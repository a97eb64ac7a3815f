/*
 * sweep.h
 *		Ends the leases that nobody asks about, and removes spare rows, in small steps.
 */
#ifndef LOCKFENCE_SWEEP_H
#define LOCKFENCE_SWEEP_H

#include "lock/keeper/state.h"

/* It needs a batch of its own. */
extern void sweep_step(Batch *batch);

/* Call it after each batch's commit. */
extern void sweep_note_writes(const Batch *batch);

#endif
