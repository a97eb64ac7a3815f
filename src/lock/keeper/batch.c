/*
 * batch.c
 *		One transaction of the keeper, and the calls that share it.
 *
 * Calls change grants in memory, and each changed row is written once, at
 * the end. Nothing of a batch shows in the mailbox before its commit, so if the
 * keeper dies first, the next one simply decides the same calls again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "common/settings.h"
#include "lock/ipc/gather.h"
#include "lock/keeper/batch.h"
#include "lock/keeper/outage.h"
#include "lock/keeper/visits.h"
#include "lock/model/policies.h"

Batch *
batch_begin(Keeper *keeper, TimestampTz now, TimestampTz wall_time)
{
	const Mailbox *mailbox = keeper->mailbox;
	Batch *batch = &keeper->batch;

	/* In this order, no change falls between the version and the snapshot unnoticed. */
	AcceptInvalidationMessages();
	*batch = (Batch){.keeper = keeper,
					 .wall_time = wall_time,
					 .version = lf_relation_version(LF_LEASES),
					 .history_rows = lf_history_rows(),
					 .lacks_room = now < keeper->no_room_until,
					 .allowance = SLICE_ITEMS,
					 .invalidations = SharedInvalidMessageCounter};
	batch->writes_journals = now >= keeper->no_history_until;
	lock_cache_set_version(&keeper->cache, batch->version);
	PushActiveSnapshot(GetTransactionSnapshot());

	/* A keeper's first commit stands for all that earlier keepers may have left unconfirmed. */
	batch->must_flush = batch->changes_durable_grant = !keeper_has_served(keeper);
	batch->quorum =
		quorum_required(standby_memory_review(&keeper->standby_memory, &batch->must_flush));
	batch->at = outage_moment(batch, now);
	store_open(&batch->store, mailbox->install.leases, mailbox->epoch);
	dlist_init(&batch->changed_grants);

	policies_refresh();
	batch->has_new_policies = keeper->policies_version != policies_current_version();
	keeper->policies_version = policies_current_version();
	return batch;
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
batch_check_out(Batch *batch, Lock *lock)
{
	if (lock->checked_out)
		return;
	lock_check_out(&batch->keeper->cache, lock);
	batch->locks = lappend(batch->locks, lock);
}

void
batch_note_change(Batch *batch, Grant *grant)
{
	Sweep *sweep = &batch->keeper->sweep;

	if (!grant->changed)
		dlist_push_tail(&batch->changed_grants, &grant->changed_link);

	/* The first change would have failed alone, but on a full disk the last needs the room. */
	if (!grant->changed || batch->lacks_room)
		grant->changed_by = batch->working_for;
	grant->changed = true;
	batch->changes_durable_grant |= grant->lease.terms.durable;
	if (lease_has_grace(&grant->lease))
		sweep->table_has_grace = sweep->survey.has_grace = true;
}

void
batch_decide(Batch *batch, Call *call, Outcome outcome)
{
	call->reply.outcome = outcome;
	batch->decided_calls = lappend(batch->decided_calls, call);
	batch->must_flush |= call->confirmation.proof == PROOF_NEW_COMMIT;
	visit_note_decision(batch->keeper, call);
}

bool
batch_delete_spare_row(Batch *batch, Lock *lock)
{
	Grant *grant = llast(lock->spare_rows);

	if (!store_delete_unless_locked(&batch->store, grant))
		return false;
	if (grant->changed)
		dlist_delete(&grant->changed_link);
	lock->spare_rows = list_delete_last(lock->spare_rows);
	pfree(grant);
	return true;
}

/* A delete needs no room, which an update may. */
static void
delete_ended_rows(Batch *batch)
{
	const ListCell *cell;

	foreach(cell, batch->locks)
	{
		Lock *lock = lfirst(cell);
		bool goes_on = true;

		while (goes_on && lock->spare_rows != NIL && ((Grant *) llast(lock->spare_rows))->changed)
			goes_on = batch_delete_spare_row(batch, lock);
	}
}

static void
write_rows(Batch *batch)
{
	Keeper *keeper = batch->keeper;
	int ends = batch->history.appended;
	int attempts = batch->attempts.appended;
	dlist_iter iter;

	if (batch->lacks_room)
		delete_ended_rows(batch);
	batch->risk = RISK_CALL;
	dlist_foreach(iter, &batch->changed_grants)
	{
		Grant *grant = dlist_container(Grant, changed_link, iter.cur);

		batch->working_for = grant->changed_by;
		store_write(&batch->store, grant);
		grant->changed = false;
	}
	batch->risk = RISK_NONE;
	store_close(&batch->store);
	keeper->vacuum.dead_rows[LF_LEASES] += batch->store.dead;

	journal_close(&batch->history);
	journal_close(&batch->attempts);
	batch->risk = RISK_HISTORY;
	if (ends > 0)
		(void) retention_trim_history(&keeper->retention, &keeper->vacuum, batch->history_rows,
									  ends, batch->at.now);
	if (attempts > 0)
		(void) retention_trim_attempts(&keeper->retention, &keeper->vacuum, attempts,
									   batch->at.now);
	batch->risk = RISK_NONE;
}

static void
note_commit(Batch *batch)
{
	Keeper *keeper = batch->keeper;

	keeper->last_commit = XactLastCommitEnd;
	if (batch->changes_durable_grant)
		keeper->last_durable_commit = keeper->last_commit;
	if (batch->must_flush)
		keeper->last_flush = keeper->last_commit;
	batch->counts[LF_STAT_COMMITS] = batch->serves_callers;

	/* A guard that registers too late for guards_note_grant must see this. */
	pg_atomic_fetch_add_u64(&keeper->mailbox->generation, 1);
}

static void
tell_guards_and_statistics(const Batch *batch)
{
	Keeper *keeper = batch->keeper;
	const ListCell *cell;

	guards_remove_tombstones(&keeper->guards);
	foreach(cell, batch->locks)
	{
		Lock *lock = lfirst(cell);

		if (lock->granted)
			guards_note_grant(&keeper->guards, lock->name, &lock->holders, batch->at.now);
	}
	for (LfStat stat = 0; stat < LF_STAT_COUNT; stat++)
	{
		if (batch->counts[stat] != 0)
			lf_stats_add(keeper->mailbox->install, stat, batch->counts[stat]);
	}
}

static XLogRecPtr
position_of(const Keeper *keeper, Proof proof)
{
	if (proof == PROOF_NONE)
		return InvalidXLogRecPtr;
	return proof == PROOF_DURABLE_COMMITS ? keeper->last_durable_commit : keeper->last_commit;
}

/* A commit that has written nothing else is not flushed by itself. */
static void
flush_proofs(const Batch *batch)
{
	XLogRecPtr furthest = batch->keeper->last_flush;
	const ListCell *cell;

	foreach(cell, batch->decided_calls)
	{
		XLogRecPtr position =
			position_of(batch->keeper, ((Call *) lfirst(cell))->confirmation.proof);

		furthest = Max(furthest, position);
	}
	XLogFlush(furthest);
}

static void
publish_claim(Call *call)
{
	Claim *claim = call->claim;

	call->committed_claim = claim != NULL ? claim->self : InvalidDsaPointer;
	if (claim != NULL)
	{
		claim->token = call->reply.token;
		call->place = claim->place;
	}
}

static void
publish(Batch *batch)
{
	Mailbox *mailbox = batch->keeper->mailbox;
	const ListCell *cell;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	foreach(cell, batch->queued_calls)
	{
		Call *call = lfirst(cell);

		publish_claim(call);
		call->deadline = call_last_moment(call);
	}
	foreach(cell, batch->decided_calls)
	{
		Call *call = lfirst(cell);

		publish_claim(call);
		call->confirmation.position = position_of(batch->keeper, call->confirmation.proof);
		call->confirmation.quorum = batch->quorum;
		call->confirmation.decided_at = batch->at.now;
		call->deadline = Min(batch->at.now, call->wait_until) + call->timeout;
		mailbox_move(mailbox, call, STAGE_DECIDED);
	}
	foreach(cell, batch->roster_changes)
	{
		Claim *claim = lfirst(cell);

		roster_set(mailbox, claim, claim->lasts && claim->queued != QUEUED_NOT);
	}
	if (batch->serves_callers)
	{
		mailbox->last_busy = batch->at.now;
		gather_begin(mailbox, batch->decided_calls, batch->must_flush);
	}
	LWLockRelease(&mailbox->lock);
	pg_atomic_write_u64(&mailbox->worked_at, batch->at.now);
	pg_atomic_write_u64(&mailbox->failed_at, 0);

	batch->new_claims = NIL;
	foreach(cell, batch->ended_claims)
		claim_free(lfirst(cell));
}

void
batch_discard(Keeper *keeper)
{
	const ListCell *cell;

	guards_remove_tombstones(&keeper->guards);
	foreach(cell, keeper->batch.new_claims)
		claim_free(lfirst(cell));
	keeper->batch.new_claims = NIL;
}

void
batch_commit(Batch *batch)
{
	const ListCell *cell;
	bool writes;

	write_rows(batch);
	PopActiveSnapshot();

	/* With an id, even a transaction that changes nothing writes a commit record. */
	batch->must_flush |= outage_needs_flush(batch);
	if (batch->must_flush)
		(void) GetTopTransactionId();
	writes = TransactionIdIsValid(GetTopTransactionIdIfAny());

	/* The commit waits for a local flush at most. confirm.c waits for the standbys. */
	synchronous_commit =
		batch->must_flush ? SYNCHRONOUS_COMMIT_LOCAL_FLUSH : SYNCHRONOUS_COMMIT_OFF;

	/* What is committed must reach the mailbox, or the next keeper would do it again. */
	HOLD_INTERRUPTS();
	CommitTransactionCommand();
	if (writes)
		note_commit(batch);
	tell_guards_and_statistics(batch);
	flush_proofs(batch);
	publish(batch);
	outage_note_commit(batch);
	RESUME_INTERRUPTS();

	foreach(cell, batch->locks)
		lock_check_in(&batch->keeper->cache, lfirst(cell));
	lock_cache_trim(&batch->keeper->cache);
}
