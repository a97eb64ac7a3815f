/*
 * batch.c
 *		One transaction of the keeper, and the requests that share it.
 *
 * Requests change grants in memory, and each changed row is written once, at
 * the end. Nothing of a batch shows in the mailbox before its commit, so if the
 * keeper dies first, the next one simply decides the same requests again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "common/catalog_version.h"
#include "common/settings.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"
#include "lock/ipc/guard_registry.h"
#include "lock/keeper/batch.h"
#include "lock/keeper/outage.h"
#include "lock/keeper/retention.h"
#include "lock/keeper/standby_memory.h"
#include "lock/keeper/vacuum.h"
#include "lock/model/policies.h"

/* Holds a batch's lists, which are needed after its commit. */
static MemoryContext batch_context;

static XLogRecPtr last_commit;
static XLogRecPtr last_durable_commit;

/* Never waits for a table: whoever holds it may be waiting for us. */
static BatchStart
lock_tables(Oid leases)
{
	bool locked = ConditionalLockRelationOid(leases, RowExclusiveLock);

	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(leases)))
		return BATCH_TABLE_GONE;
	if (locked && !lf_catalog_is_current())
		return BATCH_OTHER_VERSION;
	locked = locked && ConditionalLockRelationOid(lf_relation_oid(LF_HISTORY), RowExclusiveLock) &&
			 ConditionalLockRelationOid(lf_relation_oid(LF_POLICIES), AccessShareLock);
	return locked ? BATCH_STARTED : BATCH_TABLE_BUSY;
}

BatchStart
batch_lock_tables(Mailbox *mailbox)
{
	BatchStart start;

	if (batch_context == NULL)
		batch_context =
			AllocSetContextCreate(TopMemoryContext, "lockfence batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(batch_context);

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	start = lock_tables(mailbox->install.leases);
	if (start == BATCH_STARTED)
		MemoryContextSwitchTo(batch_context);
	else
		CommitTransactionCommand();
	return start;
}

void
batch_begin(Batch *batch, Mailbox *mailbox)
{
	Oid leases = mailbox->install.leases;

	/* In this order, no change falls between the version and the snapshot unnoticed. */
	AcceptInvalidationMessages();
	*batch = (Batch){.mailbox = mailbox,
					 .version = lf_relation_version(LF_LEASES),
					 .history_rows = lf_history_rows(),
					 .invalidations = SharedInvalidMessageCounter};
	PushActiveSnapshot(GetTransactionSnapshot());
	batch->quorum = quorum_required(standby_memory_review(&batch->must_flush));
	store_open(&batch->store, leases, mailbox->epoch);
	dlist_init(&batch->changed);
	policies_refresh();
	batch->at = outage_begin_batch(batch->quorum);
}

bool
batch_refresh_rights(const Batch *batch)
{
	AcceptInvalidationMessages();
	if (SharedInvalidMessageCounter == batch->invalidations)
		return false;
	policies_refresh();
	return true;
}

void
batch_note_change(Batch *batch, Grant *grant)
{
	if (!grant->changed)
		dlist_push_tail(&batch->changed, &grant->changed_link);
	grant->changed = true;
	batch->changes_durable_grant |= grant->lease.terms.durable;
}

void
batch_decide(Batch *batch, Request *request, Outcome outcome)
{
	Assert(request->waiting == WAITING_NOT);
	request->reply.outcome = outcome;
	batch->decided = lappend(batch->decided, request);
	if (request->proof == PROOF_NEW_COMMIT)
	{
		/* With an id, even a transaction that changes nothing writes a commit record. */
		(void) GetTopTransactionId();
		batch->must_flush = true;
	}
}

static void
write_rows(Batch *batch)
{
	int appended = batch->history.appended;
	dlist_iter iter;

	dlist_foreach(iter, &batch->changed)
	{
		Grant *grant = dlist_container(Grant, changed_link, iter.cur);

		store_write(&batch->store, grant);
		grant->changed = false;
	}
	store_close(&batch->store);
	vacuum_note_dead_rows(LF_LEASES, batch->store.dead);

	history_close(&batch->history);
	if (appended > 0)
		retention_trim_history(batch->history_rows, appended);
}

static XLogRecPtr
position_to_confirm(Proof proof)
{
	if (proof == PROOF_NONE)
		return InvalidXLogRecPtr;
	return proof == PROOF_DURABLE_COMMITS ? last_durable_commit : last_commit;
}

static void
publish(const Batch *batch)
{
	Mailbox *mailbox = batch->mailbox;
	XLogRecPtr furthest = InvalidXLogRecPtr;
	ListCell *cell;

	foreach(cell, batch->decided)
	{
		Request *request = lfirst(cell);

		request->position = position_to_confirm(request->proof);
		request->quorum = batch->quorum;
		furthest = Max(furthest, request->position);
	}
	XLogFlush(furthest);

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	foreach(cell, batch->queued)
		((Request *) lfirst(cell))->seen = true;
	foreach(cell, batch->decided)
	{
		Request *request = lfirst(cell);

		request->seen = true;
		request->decided_at = batch->at.now;
		request->confirm_by = Min(batch->at.now, request->wait_until) + request->timeout;
		mailbox_move(mailbox, request, STAGE_DECIDED);
	}
	if (mailbox_first(mailbox, STAGE_POSTED) == NULL)
		pg_atomic_write_u64(&mailbox->unserved_since, NEVER);
	else if (batch->serves_callers)
		pg_atomic_write_u64(&mailbox->unserved_since, batch->at.now);
	if (batch->serves_callers)
	{
		mailbox->last_busy = batch->at.now;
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
		if (batch->must_flush)
			outage_note_flush(last_commit, batch->at.now);
		batch->counts[LF_STAT_COMMITS] = batch->serves_callers;

		/* Before the guards are looked at: one that comes too late for that must see this. */
		pg_atomic_fetch_add_u64(&batch->mailbox->generation, 1);
	}
	guards_remove_tombstones();
	foreach(cell, batch->locks)
	{
		Lock *lock = lfirst(cell);

		if (lock->granted)
			guards_note_grant(install, lock->name, &lock->holders, batch->at.now);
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
	ListCell *cell;
	bool wrote;

	write_rows(batch);
	PopActiveSnapshot();
	wrote = TransactionIdIsValid(GetTopTransactionIdIfAny());

	/* Never more than a local flush: the standbys are waited for on the side. */
	synchronous_commit =
		batch->must_flush ? SYNCHRONOUS_COMMIT_LOCAL_FLUSH : SYNCHRONOUS_COMMIT_OFF;

	/* What is committed must reach the mailbox, or the next keeper would do it again. */
	HOLD_INTERRUPTS();
	CommitTransactionCommand();
	after_commit(batch, wrote);
	publish(batch);
	RESUME_INTERRUPTS();

	foreach(cell, batch->locks)
		lock_check_in(lfirst(cell));
}
