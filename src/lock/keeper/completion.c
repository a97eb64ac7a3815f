/*
 * completion.c
 *		The keeper's part in completing a run.
 *
 * A wrapper calls finish once its work has returned. But work that calls complete
 * itself can roll back and still return normally, and that run must stay open. So
 * complete has its call noted on the grant, where no rollback reaches, and finish
 * records nothing under such a token. The keeper does both, which orders them.
 */
#include "postgres.h"

#include "utils/acl.h"

#include "lock/keeper/completion.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/queue.h"
#include "lock/model/policies.h"

/* Anyone can read a token, but who may not take a lock must not decide whether its runs happen. */
static Outcome
may_complete(const Call *call, const Grant *grant)
{
	Oid role = call->arguments.terms.owner;

	if (grant->lease.terms.shared)
		return OUTCOME_RUN_ON_SHARED;
	if (!has_privs_of_role(role, grant->lease.terms.owner) &&
		!policy_admits_role(policy_for(grant->name), role))
		return OUTCOME_ROLE_NOT_ADMITTED;
	return OUTCOME_YES;
}

static void
note_on_grant(Batch *batch, Grant *grant)
{
	if (grant->lease.complete_was_called)
		return;
	grant->lease.complete_was_called = true;
	batch_note_change(batch, grant);
	batch->must_flush = true;
}

/* A lease that is in doubt gets its note too, because grace may save it. */
Outcome
note_complete(Batch *batch, Call *call)
{
	CallItem *item = &call->items[0];
	Grant *grant = holders_find_live(&item->lock->holders, item->token);
	Outcome outcome = grant != NULL ? may_complete(call, grant) : OUTCOME_NO;

	if (outcome != OUTCOME_YES)
		return outcome;
	note_on_grant(batch, grant);
	require_proof(call, PROOF_ALL_COMMITS);
	item->succeeded = lease_is_live(&grant->lease, batch->at);
	if (item->succeeded)
		grant_report(batch, call, item->lock, grant, PROOF_ALL_COMMITS);
	return OUTCOME_YES;
}

static void
note_news_for_waiters(Batch *batch, Lock *lock)
{
	lock->has_completion = true;
	batch->has_completion |= queue_head(lock) != NULL;
}

/* Waiters between calls can be many, and find the record at their next call or their turn. */
void
wake_waiters_for_runs(Batch *batch)
{
	Keeper *keeper = batch->keeper;

	if (!batch->has_completion)
		return;
	LWLockAcquire(&keeper->mailbox->lock, LW_SHARED);
	foreach_call(call, keeper->mailbox, STAGE_OPEN)
	{
		if (call->claim != NULL && call->claim->queued != QUEUED_NOT &&
			call->arguments.run[0] != '\0' && call->claim->places[0].lock->has_completion)
			queue_wake(keeper, call->claim);
	}
	LWLockRelease(&keeper->mailbox->lock);
}

static Outcome
record_run(Batch *batch, Call *call, RunRecord *outdated)
{
	CallItem *item = &call->items[0];
	Grant *grant = holders_find_live(&item->lock->holders, item->token);
	RunRecord record = {.name = item->lock->name,
						.run = call->arguments.run,
						.token = item->token,
						.owner = call->arguments.terms.owner,
						.completed_at = batch->at.now,
						.keep_until = batch->at.now + DEFAULT_KEEP};
	Outcome permission;

	if (grant == NULL)
		return OUTCOME_STALE_TOKEN;
	if (lease_is_over(&grant->lease, batch->at))
		return OUTCOME_NONE; /* it is in doubt, which a later batch will settle */
	permission = may_complete(call, grant);
	if (permission != OUTCOME_YES)
		return permission;
	if (grant->lease.complete_was_called)
		return OUTCOME_NO;

	record.holder = grant->lease.terms.holder;
	if ((outdated != NULL && !runs_delete(outdated, false)) || !runs_insert(&record, false))
		return OUTCOME_NONE;
	look_for_completion(grant);
	note_news_for_waiters(batch, item->lock);
	item->succeeded = true;
	grant_report(batch, call, item->lock, grant, PROOF_NEW_COMMIT);
	return OUTCOME_YES;
}

/* A transaction that is at the same record decides the answer, and no batch may wait for it. */
Outcome
finish_run(Batch *batch, Call *call)
{
	const char *name = call->items[0].lock->name;
	RunRecord record;
	Outcome outcome;

	batch->risk = RISK_CALL;
	if (!try_to_lock_runs() || runs_are_changing(name, call->arguments.run))
		outcome = OUTCOME_NONE;
	else if (!runs_find(name, call->arguments.run, &record))
		outcome = record_run(batch, call, NULL);
	else if (record.keep_until <= batch->at.now)
		outcome = record_run(batch, call, &record);
	else if (record.token == call->items[0].token)
		outcome = OUTCOME_YES;
	else
	{
		outcome = OUTCOME_COMPLETED_BY_OTHER;
		strlcpy(call->reply.holder, record.holder, sizeof(call->reply.holder));
	}
	batch->risk = RISK_NONE;

	/* A record may be unconfirmed, but not once a later commit is confirmed. */
	if (outcome != OUTCOME_NONE)
		require_proof(call, PROOF_NEW_COMMIT);
	return outcome;
}

void
review_completion(Batch *batch, const Call *call, const CallItem *item)
{
	Grant *grant = holders_find_live(&item->lock->holders, item->token);

	if (grant != NULL && may_complete(call, grant) == OUTCOME_YES)
	{
		note_on_grant(batch, grant);

		/* The record may be forgotten before the grant ends. */
		batch->risk = RISK_CALL;
		look_for_completion(grant);
		batch->risk = RISK_NONE;
	}
	note_news_for_waiters(batch, item->lock);
}
