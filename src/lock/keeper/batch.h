/*
 * batch.h
 *		One transaction of the keeper, and the requests that share it.
 */
#ifndef LOCKFENCE_BATCH_H
#define LOCKFENCE_BATCH_H

#include "common/stats.h"
#include "lock/ipc/mailbox.h"
#include "lock/keeper/lock_cache.h"
#include "lock/model/history.h"

typedef struct Batch
{
	Mailbox *mailbox;
	Moment at; /* at which all of it happens */
	Quorum quorum;
	Store store;
	uint64 version;		  /* of the lock table */
	uint64 invalidations; /* how many this process had received when the batch began */
	int history_rows;
	History history;

	List *locks;		/* checked out */
	dlist_head changed; /* grants */
	List *queued;		/* requests that have joined queues */
	List *decided;		/* requests */
	bool must_flush;
	bool changes_durable_grant;
	bool serves_callers;
	int64 counts[LF_STAT_COUNT];
} Batch;

typedef enum BatchStart
{
	BATCH_STARTED,
	BATCH_TABLE_BUSY,
	BATCH_OTHER_VERSION, /* the extension has yet to be updated */
	BATCH_TABLE_GONE
} BatchStart;

/* Starts a transaction and locks the tables. After a success, batch_begin must follow. */
extern BatchStart batch_lock_tables(Mailbox *mailbox);

/* Sees all that was committed until now, so collect the requests first. */
extern void batch_begin(Batch *batch, Mailbox *mailbox);

/* Takes in changes to policies and roles since the batch began. False if there can be none. */
extern bool batch_refresh_rights(const Batch *batch);

/* Has the grant's row written. */
extern void batch_note_change(Batch *batch, Grant *grant);

/* For a request that is in no queue. Its proof and the rest of its reply are filled in. */
extern void batch_decide(Batch *batch, Request *request, Outcome outcome);

/* Writes, commits, and passes the decided requests on for confirmation. */
extern void batch_commit(Batch *batch);

static inline void
require_proof(Request *request, Proof proof)
{
	request->proof = Max(request->proof, proof);
}

#endif
