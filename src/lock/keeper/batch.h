/*
 * batch.h
 *		One transaction of the keeper, and the calls that share it.
 */
#ifndef LOCKFENCE_BATCH_H
#define LOCKFENCE_BATCH_H

#include "lock/keeper/state.h"

/* The tables must be locked. The batch sees all that is committed, so collect its calls first. */
extern Batch *batch_begin(Keeper *keeper, TimestampTz now, TimestampTz wall_time);

/* Takes in changes to policies and roles since the batch began. False if there can be none. */
extern bool batch_refresh_rights(const Batch *batch);

/* Keeps the lock in memory until the batch ends. A lock may change only after this. */
extern void batch_check_out(Batch *batch, Lock *lock);

/* Has the grant's row written. */
extern void batch_note_change(Batch *batch, Grant *grant);

/* The call's proof and the rest of its reply must be filled in by now. */
extern void batch_decide(Batch *batch, Call *call, Outcome outcome);

/* Deletes the lock's latest spare row. Returns false if an administrator has locked it. */
extern bool batch_delete_spare_row(Batch *batch, Lock *lock);

/* Frees what an aborted batch has left in shared memory. */
extern void batch_discard(Keeper *keeper);

/* Writes, commits, and passes the decided calls on for confirmation. */
extern void batch_commit(Batch *batch);

static inline void
require_proof(Call *call, Proof proof)
{
	call->confirmation.proof = Max(call->confirmation.proof, proof);
}

#endif
