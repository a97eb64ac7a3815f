/*
 * operations.c
 *		What the keeper does with each kind of call.
 */
#include "postgres.h"

#include "utils/acl.h"

#include "lock/keeper/admission.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/completion.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/operations.h"
#include "lock/keeper/policy_checks.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"
#include "lock/keeper/withdrawal.h"
#include "lock/model/policies.h"

/* Has a later batch decide the call. No acquire may get ahead of a release meanwhile. */
static void
put_off(Batch *batch, Call *call)
{
	Keeper *keeper = batch->keeper;

	if (call_is_background(call))
		keeper->background_front = Min(keeper->background_front, call->arrival);
	batch_decide(batch, call, OUTCOME_NONE);
}

/* Returns false if a later batch must read the rest. */
static bool
find_locks(Batch *batch, Call *call)
{
	/* In a pass of its own, so that the row hints have arrived when they are needed. */
	foreach_item(item, call)
	{
		item->lock = lock_find(&batch->keeper->cache, item_name(item));
		batch_check_out(batch, item->lock);
	}
	foreach_item(item, call)
	{
		if (!batch_try_lock(batch, item->lock))
			return false;
	}
	return true;
}

static Grant *
live_grant_of(const CallItem *item)
{
	return holders_find_live(&item->lock->holders, item->token);
}

/* The answer "no" reports an end, which no failover may take back afterwards. */
static void
deny(Call *call, const CallItem *item)
{
	const Lock *lock = item->lock;
	const Grant *grant = holders_find(&lock->holders, item->token);

	if (grant == NULL && lock->spare_rows != NIL)
		grant = llast(lock->spare_rows);
	if (grant == NULL || grant->lease.token != item->token || grant->lease.terms.durable)
		require_proof(call, PROOF_DURABLE_COMMITS);
}

/* The call may be the first to report a token. confirm.c must see if that has been withdrawn. */
static void
note_unreported(const Batch *batch, Call *call)
{
	call->confirmation.withdrawals = batch->keeper->mailbox->withdrawals;
	call->confirmation.unreported = claims_unreported_in(batch->keeper, call, false);
}

/* Whether the caller may renew or release the grant. If not, the call has been decided. */
static bool
may_change(Batch *batch, Call *call, const CallItem *item, const Lease *lease)
{
	const Arguments *arguments = &call->arguments;
	const Terms *terms = &lease->terms;
	int64 ttl = arguments->terms.ttl != 0 ? arguments->terms.ttl : terms->ttl;
	Outcome outcome;

	if (!has_privs_of_role(arguments->terms.owner, terms->owner))
		outcome = OUTCOME_NOT_OWNER;
	else if (arguments->min_hold > 0 && terms->shared)
		outcome = OUTCOME_MIN_HOLD_ON_SHARED;
	else if (arguments->is_failure && lease->run[0] != '\0' &&
			 strcmp(lease->run, arguments->run) != 0)
		outcome = OUTCOME_OTHER_RUN;
	else
		return passes_policy(batch, call, item,
							 arguments->operation == OP_RENEW ? ttl : arguments->min_hold);
	call->reply.item = (int32) (item - call->items);
	batch_decide(batch, call, outcome);
	return false;
}

static void
act_on_live_grant(Batch *batch, Call *call, Lock *lock, Grant *grant)
{
	switch (call->arguments.operation)
	{
		case OP_RENEW:
			grant_renew(batch, grant, call->arguments.terms.ttl);
			grant_report(batch, call, lock, grant, proof_of_change(grant));
			break;
		case OP_RELEASE:
			require_proof(call, proof_of_change(grant));
			grant_end(batch, lock, grant, END_RELEASED, call);
			break;
		case OP_IS_HELD:
			grant_report(batch, call, lock, grant, PROOF_NEW_COMMIT);
			break;
		default:
			Assert(call->arguments.operation == OP_MAY_RELEASE);
			break;
	}
}

/* An error for one item leaves all of them unchanged. A lost lock is no error. */
static void
act_on_tokens(Batch *batch, Call *call)
{
	Outcome outcome = OUTCOME_NO;

	foreach_item(item, call)
	{
		const Grant *grant = live_grant_of(item);

		if (grant == NULL)
			continue;
		if (lease_is_over(&grant->lease, batch->at))
		{
			/* The lease is in doubt, which a later batch will settle. */
			put_off(batch, call);
			return;
		}
		if (call->arguments.operation != OP_IS_HELD &&
			!may_change(batch, call, item, &grant->lease))
			return;
	}
	foreach_item(item, call)
	{
		Grant *grant = live_grant_of(item);

		item->succeeded = grant != NULL;
		if (item->succeeded)
		{
			act_on_live_grant(batch, call, item->lock, grant);
			outcome = OUTCOME_YES;
		}
		else
			deny(call, item);
	}
	note_unreported(batch, call);
	batch_decide(batch, call, outcome);
}

static void
force_release(Batch *batch, Call *call)
{
	CallItem *item = &call->items[0];
	Lock *lock = item->lock;

	/* It ends all the holders in one batch, which then has no allowance left for another. */
	if (lock->has_doubt || batch->allowance <= 0)
	{
		put_off(batch, call);
		return;
	}
	batch->allowance -= list_length(lock->holders.grants);

	for (int position = list_length(lock->holders.grants) - 1; position >= 0; position--)
	{
		Grant *grant = list_nth(lock->holders.grants, position);

		/* Otherwise a force_release that is sent twice would defeat the delay. */
		if ((call->arguments.has_token && grant->lease.token != item->token) ||
			(grant->lease.delayed && policy_for(lock->name)->delay > 0))
			continue;
		item->succeeded = true;
		require_proof(call, proof_of_change(grant));
		if (grant->lease.released)
			grant_lift_hold(batch, lock, grant);
		else
			grant_end(batch, lock, grant, END_FORCED, call);
	}
	if (!item->succeeded)
		deny(call, item);
	batch_decide(batch, call, item->succeeded ? OUTCOME_YES : OUTCOME_NO);
}

static void
advance_tokens(Batch *batch, Call *call)
{
	bool advanced = tokens_advance(batch, call->arguments.above, &call->reply.counter);

	if (advanced)
		require_proof(call, PROOF_NEW_COMMIT);
	batch_decide(batch, call, advanced ? OUTCOME_YES : OUTCOME_NO_ANSWER);
}

/* A session can have any number of shared grants. Returns false if a later batch must go on. */
static bool
end_session(Batch *batch, const Call *call, Lock *lock)
{
	bool is_first = true;

	for (int position = list_length(lock->holders.grants) - 1; position >= 0; position--)
	{
		Grant *grant = list_nth(lock->holders.grants, position);

		if (grant->lease.released || grant->lease.terms.session != call->arguments.terms.session)
			continue;
		if (!is_first && batch->allowance-- <= 0)
			return false;
		grant_end_in_background(batch, lock, grant, END_DISCONNECTED, call);
		is_first = false;
	}
	return true;
}

static void
run_in_background(Batch *batch, Call *call)
{
	Operation operation = call->arguments.operation;
	bool is_finished = true;

	foreach_item(item, call)
	{
		Grant *grant = live_grant_of(item);

		if (operation == OP_REVIEW_COMPLETION)
			review_completion(batch, call, item);
		else if (operation == OP_END_SESSION)
			is_finished = is_finished && end_session(batch, call, item->lock);
		else if (grant != NULL)
			grant_end_in_background(batch, item->lock, grant, END_RELEASED, call);
	}
	if (is_finished)
		batch_decide(batch, call, OUTCOME_YES);
	else
		put_off(batch, call);
}

/* For the calls that another module works out, and whose reply may have a token. */
static void
decide_reporting(Batch *batch, Call *call, Outcome outcome)
{
	note_unreported(batch, call);
	batch_decide(batch, call, outcome);
}

static void
apply_new_call(Batch *batch, Call *call)
{
	switch (call->arguments.operation)
	{
		case OP_ACQUIRE:
			if (passes_policies(batch, call))
				claim_join(batch, call);
			break;
		case OP_WITHDRAW:
			decide_reporting(batch, call, withdraw_request(batch, call));
			break;
		case OP_NOTE_COMPLETE:
			decide_reporting(batch, call, note_complete(batch, call));
			break;
		case OP_FINISH:
			decide_reporting(batch, call, finish_run(batch, call));
			break;
		case OP_WATCH:
			claim_join(batch, call);
			break;
		case OP_RENEW:
		case OP_RELEASE:
		case OP_MAY_RELEASE:
		case OP_IS_HELD:
			act_on_tokens(batch, call);
			break;
		case OP_FORCE_RELEASE:
			force_release(batch, call);
			break;
		case OP_ADVANCE_TOKENS:
			advance_tokens(batch, call);
			break;
		case OP_PING:
			require_proof(call, PROOF_NEW_COMMIT);
			batch_decide(batch, call, OUTCOME_YES);
			break;
		case OP_DEFERRED_RELEASE:
		case OP_END_SESSION:
		case OP_REVIEW_COMPLETION:
			run_in_background(batch, call);
			break;
	}
}

void
apply_call(Batch *batch, Call *call)
{
	batch->working_for = (Culprit){.call = call};
	call_forget_decision(call);
	if (call_has_failed(call))
	{
		if (claim_is_abandoned_by(call))
			take_back_grants(batch, call);
		claim_leave(batch, call, call->failure);
	}
	else if (batch->at.now > call->deadline && !call_is_background(call))
		batch_decide(batch, call, OUTCOME_NO_ANSWER);
	else if (!find_locks(batch, call))
		put_off(batch, call);
	else
		apply_new_call(batch, call);
}

static void
examine_watch(Batch *batch, Claim *claim)
{
	Call *call = batch->working_for.call;
	Lock *lock = batch_lock(batch, claim->places[0].lock);
	Grant *grant = holders_newest_known(&lock->holders, call->items[0].token);
	bool as_known = call->arguments.has_token
						? grant != NULL && grant->lease.token == call->items[0].token
						: grant == NULL;

	if (lock->has_doubt)
		queue_sleep(batch->keeper, claim, batch->at.now + RECHECK_INTERVAL);
	else if (as_known && batch->at.now < call->wait_until)
		queue_sleep(batch->keeper, claim, Min(call->wait_until, lock->next_end));
	else
	{
		require_proof(call, PROOF_DURABLE_COMMITS);
		if (grant != NULL)
			grant_report(batch, call, lock, grant,
						 grant->lease.terms.durable ? PROOF_DURABLE_COMMITS : PROOF_ALL_COMMITS);
		note_unreported(batch, call);
		claim_leave(batch, call, grant != NULL ? OUTCOME_YES : OUTCOME_NO);
	}
}

/* This must come first, or an error could be put down to the same failed call for ever. */
static void
drop_failed_calls(Batch *batch, Claim *claim)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &claim->calls)
	{
		Call *call = call_of_link(iter.cur);

		if (call_has_failed(call))
			claim_leave(batch, call, call->failure);
	}
}

/* A claim's locks are unread after an error, a restore or a change of keeper. */
static bool
read_locks(Batch *batch, Claim *claim)
{
	foreach_place(place, claim)
	{
		if (place->lock->version != batch->version && !batch_try_lock(batch, place->lock))
			return false;
	}
	return true;
}

void
serve_queues(Batch *batch)
{
	Claim *claim;

	queue_wake_for_batch(batch);
	wake_waiters_for_runs(batch);
	while ((claim = queue_next_due(batch->keeper)) != NULL)
	{
		drop_failed_calls(batch, claim);
		batch->working_for = (Culprit){
			.call = claim_has_call(claim) ? call_of_link(dlist_head_node(&claim->calls)) : NULL,
			.claim = claim};
		if (!claim_is_wanted(claim, batch->at.now))
			claim_give_up_place(batch, claim);
		else if (claim->wish.operation == OP_WITHDRAW)
			queue_sleep(batch->keeper, claim, NEVER);
		else if (!read_locks(batch, claim))
			queue_sleep(batch->keeper, claim, batch->at.now + RECHECK_INTERVAL);
		else if (claim->wish.operation == OP_WATCH)
			examine_watch(batch, claim);
		else
			examine_acquire(batch, claim);
	}
}
