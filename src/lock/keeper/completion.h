/*
 * completion.h
 *		The keeper's part in completing a run.
 */
#ifndef LOCKFENCE_COMPLETION_H
#define LOCKFENCE_COMPLETION_H

#include "lock/keeper/state.h"

/* Each does what its call asks, and fills in the reply. The caller decides the call. */
extern Outcome note_complete(Batch *batch, Call *call);
extern Outcome finish_run(Batch *batch, Call *call);

/* A transaction that has called complete with the item's token is over. */
extern void review_completion(Batch *batch, const Call *call, const CallItem *item);

/* Call it once the batch has applied its calls. */
extern void wake_waiters_for_runs(Batch *batch);

#endif
