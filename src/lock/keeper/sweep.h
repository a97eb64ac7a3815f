/*
 * sweep.h
 *		Removes the rows of free locks, in small steps.
 */
#ifndef LOCKFENCE_SWEEP_H
#define LOCKFENCE_SWEEP_H

#include "lock/keeper/batch.h"

extern void sweep_start(TimestampTz now);
extern TimestampTz sweep_due_at(void);
extern bool sweep_is_under_way(void);

/* What the rows would fill, as of the last pass and the inserts since. Huge before the first. */
extern int64 sweep_blocks_in_use(void);

/* In a batch of its own. */
extern void sweep_step(Batch *batch);

/* Takes note of what another batch has written. */
extern void sweep_note_writes(const Batch *batch);

#endif
