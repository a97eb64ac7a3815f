/*
 * batch.c
 *		One transaction of the keeper, and the requests that share it.
 *
 * Requests change leases in memory, and each changed row is written once, at
 * the end. Nothing of a batch shows in the mailbox before its commit, so if the
 * keeper dies first, the next one simply decides the same requests again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"
#include "lock/ipc/guard_registry.h"
#include "lock/keeper/batch.h"

StaticAssertDecl(CROWD <= MAXIMUM_ALIGNOF, "each caller of a small batch needs a spare position");

/* Holds a batch's lists, which are needed after its commit. */
static MemoryContext batch_context;

static XLogRecPtr last_commit;
static XLogRecPtr last_durable_commit;

BatchStart
batch_begin(Batch *batch, Mailbox *mailbox)
{
	Oid table = mailbox->install.leases;
	BatchStart start = BATCH_STARTED;

	if (batch_context == NULL)
		batch_context =
			AllocSetContextCreate(TopMemoryContext, "lockfence batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(batch_context);

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();

	/* Never wait for the table: whoever holds it may be waiting for us. */
	if (!ConditionalLockRelationOid(table, RowExclusiveLock))
		start = BATCH_TABLE_BUSY;
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(table)))
		start = BATCH_TABLE_GONE;
	if (start != BATCH_STARTED)
	{
		CommitTransactionCommand();
		return start;
	}

	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(batch_context);
	*batch = (Batch){.mailbox = mailbox, .now = lf_clock_now()};
	store_open(&batch->store, mailbox);
	return BATCH_STARTED;
}

Lock *
batch_lock(Batch *batch, const char *name)
{
	bool fresh;
	Lock *lock = lock_check_out(name, &fresh);

	if (fresh)
	{
		batch->locks = lappend(batch->locks, lock);
		(void) store_read(&batch->store, name, &lock->address, &lock->lease);
		lock->granted = false;
		lock->was_durable = lock->lease.claim.durable && lock->lease.expires_at != LEASE_ENDED;
		lock->changed = lease_record_end(&lock->lease, batch->now);
		batch->counts[LF_STAT_EXPIRATIONS] += lock->changed && !lock->lease.released;
	}
	return lock;
}

void
batch_decide(Batch *batch, Envelope *envelope, Outcome outcome, Proof proof)
{
	if (envelope->in_queue)
		dlist_delete(&envelope->queue_link);
	envelope->in_queue = false;
	envelope->reply.outcome = outcome;
	envelope->proof = proof;
	batch->decided = lappend(batch->decided, envelope);
	if (proof == PROOF_NEW_COMMIT)
	{
		/* With an id, even a transaction that changes nothing writes a commit record. */
		(void) GetTopTransactionId();
		batch->must_flush = true;
	}
}

void
batch_vouch(Batch *batch, Envelope *envelope, const Lease *lease, Proof proof)
{
	Reply *reply = &envelope->reply;

	reply->token = lease->token;
	reply->expires_at = lease->expires_at;
	reply->tied = lease->claim.session == envelope->request.claim.session;
	strlcpy(reply->text, lease->claim.holder, sizeof(reply->text));
	batch_decide(batch, envelope, OUTCOME_YES, proof);
}

static void
write_rows(Batch *batch)
{
	ListCell *cell;

	foreach(cell, batch->locks)
	{
		Lock *lock = lfirst(cell);

		if (!lock->changed)
			continue;
		store_write(&batch->store, lock->name, &lock->address, &lock->lease);
		batch->changes_durable_grant |= lock->was_durable || lock->lease.claim.durable;
	}
}

static XLogRecPtr
position_to_confirm(Proof proof)
{
	if (proof == PROOF_NONE)
		return InvalidXLogRecPtr;
	return proof == PROOF_DURABLE_COMMITS ? last_durable_commit : last_commit;
}

static void
mark_seen(dlist_head *queue)
{
	dlist_iter iter;

	dlist_foreach(iter, queue)
		dlist_container(Envelope, queue_link, iter.cur)->seen = true;
}

static void
publish(const Batch *batch, Quorum quorum)
{
	Mailbox *mailbox = batch->mailbox;
	XLogRecPtr furthest = InvalidXLogRecPtr;
	int alarms = 0;
	ListCell *cell;

	foreach(cell, batch->decided)
	{
		Envelope *envelope = lfirst(cell);

		envelope->position = position_to_confirm(envelope->proof);
		envelope->quorum = quorum;
		if (envelope->proof == PROOF_NEW_COMMIT && list_length(batch->decided) < CROWD &&
			quorum_is_all_configured(quorum))
			envelope->caller_alarm = quorum_spare_position(envelope->position, alarms++);
		furthest = Max(furthest, envelope->position);
	}
	XLogFlush(furthest);

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	foreach(cell, batch->decided)
	{
		Envelope *envelope = lfirst(cell);

		envelope->seen = true;
		envelope->confirm_by = Min(batch->now, envelope->wait_until) + envelope->timeout;
		mailbox_move(mailbox, envelope, STAGE_DECIDED);
	}
	foreach(cell, batch->locks)
	{
		Lock *lock = lfirst(cell);

		mark_seen(&lock->waiters);
		mark_seen(&lock->watchers);
	}
	if (batch->serves_callers)
	{
		mailbox->last_busy = batch->now;
		mailbox->callers_confirm = alarms > 0;
		gather_begin(mailbox, batch->decided, batch->must_flush);
	}
	LWLockRelease(&mailbox->lock);
}

static void
after_commit(Batch *batch, bool wrote)
{
	LfInstall install = batch->mailbox->install;
	ListCell *cell;

	if (wrote)
	{
		last_commit = XactLastCommitEnd;
		if (batch->changes_durable_grant)
			last_durable_commit = last_commit;
		pg_atomic_fetch_add_u64(&batch->mailbox->generation, 1);
		batch->counts[LF_STAT_COMMITS] = batch->serves_callers;
	}
	foreach(cell, batch->locks)
	{
		const Lock *lock = lfirst(cell);

		if (lock->granted)
			guards_finish_grant(install, lock->name, lock->lease.token, batch->now);
	}
	for (LfStat stat = 0; stat < LF_STAT_COUNT; stat++)
	{
		if (batch->counts[stat] != 0)
			lf_stats_add(install, stat, batch->counts[stat]);
	}
}

void
batch_commit(Batch *batch)
{
	Quorum quorum = quorum_required();
	ListCell *cell;
	bool wrote;

	write_rows(batch);
	store_close(&batch->store);
	PopActiveSnapshot();
	wrote = TransactionIdIsValid(GetTopTransactionIdIfAny());

	/* Never more than a local flush: the standbys are waited for on the side. */
	synchronous_commit =
		batch->must_flush ? SYNCHRONOUS_COMMIT_LOCAL_FLUSH : SYNCHRONOUS_COMMIT_OFF;

	/* What is committed must reach the mailbox, or the next keeper would do it again. */
	HOLD_INTERRUPTS();
	CommitTransactionCommand();
	after_commit(batch, wrote);
	publish(batch, quorum);
	RESUME_INTERRUPTS();

	foreach(cell, batch->locks)
		lock_check_in(lfirst(cell));
}
