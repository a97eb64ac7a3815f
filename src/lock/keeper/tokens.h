/*
 * tokens.h
 *		The token counter. These functions work inside a batch.
 */
#ifndef LOCKFENCE_TOKENS_H
#define LOCKFENCE_TOKENS_H

#include "lock/keeper/state.h"

/* Raises the counter if that is due. Call it at the start of every batch. */
extern void tokens_review(Batch *batch);

/* What the quorum must have before any token is reported, even one that is not durable. */
extern Proof tokens_proof(const Batch *batch);

extern int64 tokens_next(Batch *batch, bool durable);

/* Gives the counter in *counter. Returns false, and does nothing, if a table is locked. */
extern bool tokens_advance(Batch *batch, int64 above, int64 *counter);

#endif
