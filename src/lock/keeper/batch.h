/*
 * batch.h
 *		One transaction of the keeper, and the requests that share it.
 */
#ifndef LOCKFENCE_BATCH_H
#define LOCKFENCE_BATCH_H

#include "nodes/pg_list.h"

#include "common/stats.h"
#include "lock/keeper/lock_cache.h"

typedef struct Batch
{
	Mailbox *mailbox;
	Store store;
	TimestampTz now; /* the moment at which all of it happens */
	List *locks;	 /* checked out */
	List *decided;	 /* envelopes */
	bool must_flush;
	bool changes_durable_grant;
	bool serves_callers;
	int64 counts[LF_STAT_COUNT];
} Batch;

typedef enum BatchStart
{
	BATCH_STARTED,
	BATCH_TABLE_BUSY,
	BATCH_TABLE_GONE
} BatchStart;

extern BatchStart batch_begin(Batch *batch, Mailbox *mailbox);

/* The lock, with its lease as it stands in this batch. Set "changed" to have it written. */
extern Lock *batch_lock(Batch *batch, const char *name);

extern void batch_decide(Batch *batch, Envelope *envelope, Outcome outcome, Proof proof);

/* A yes that tells the caller of the lock's live grant. */
extern void batch_vouch(Batch *batch, Envelope *envelope, const Lease *lease, Proof proof);

/* Writes, commits, and passes the decided envelopes on for confirmation. */
extern void batch_commit(Batch *batch);

static inline Proof
proof_of_change(const Lease *lease)
{
	return lease->claim.durable ? PROOF_NEW_COMMIT : PROOF_NONE;
}

#endif
