/*
 * operations.c
 *		What the keeper does with each kind of request.
 */
#include "postgres.h"

#include "utils/acl.h"

#include "lock/keeper/admission.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/operations.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"
#include "lock/model/policies.h"

static void
find_locks(Batch *batch, Request *request)
{
	foreach_item(item, request)
		item->lock = batch_lock(batch, lock_find(item_name(item)));
}

static Grant *
live_grant_of(const RequestItem *item)
{
	return holders_find_live(&item->lock->holders, item->token);
}

/* A no reports an end, which no failover may take back afterwards. */
static void
deny(Request *request, const RequestItem *item)
{
	const Lock *lock = item->lock;
	const Grant *grant = holders_find(&lock->holders, item->token);

	if (grant == NULL && lock->spare_rows != NIL)
		grant = llast(lock->spare_rows);
	if (grant == NULL || grant->lease.token != item->token || grant->lease.terms.durable)
		require_proof(request, PROOF_DURABLE_COMMITS);
}

/* Whether the caller may renew or release the grant. If not, the request has been decided. */
static bool
may_change(Batch *batch, Request *request, const RequestItem *item, const Terms *terms)
{
	const Arguments *arguments = &request->arguments;
	int64 ttl = arguments->terms.ttl != 0 ? arguments->terms.ttl : terms->ttl;
	Outcome outcome;

	if (!has_privs_of_role(arguments->terms.owner, terms->owner))
		outcome = OUTCOME_NOT_OWNER;
	else if (arguments->min_hold > 0 && terms->shared)
		outcome = OUTCOME_MIN_HOLD_ON_SHARED;
	else
		return passes_policy(batch, request, item,
							 arguments->operation == OP_RENEW ? ttl : arguments->min_hold);
	request->reply.item = (int32) (item - request->items);
	batch_decide(batch, request, outcome);
	return false;
}

static void
act_on_live_grant(Batch *batch, Request *request, Lock *lock, Grant *grant)
{
	switch (request->arguments.operation)
	{
		case OP_RENEW:
			grant_renew(batch, grant, request->arguments.terms.ttl);
			grant_report(batch, request, grant, proof_of_change(grant));
			break;
		case OP_RELEASE:
			require_proof(request, proof_of_change(grant));
			grant_end(batch, lock, grant, END_RELEASED, request);
			break;
		case OP_IS_HELD:
			grant_report(batch, request, grant, PROOF_NEW_COMMIT);
			break;
		default:
			Assert(request->arguments.operation == OP_MAY_RELEASE);
			break;
	}
}

/* An error for one item leaves all of them unchanged. A lost lock is no error. */
static void
act_on_tokens(Batch *batch, Request *request)
{
	Outcome outcome = OUTCOME_NO;

	foreach_item(item, request)
	{
		const Grant *grant = live_grant_of(item);

		if (grant != NULL && request->arguments.operation != OP_IS_HELD &&
			!may_change(batch, request, item, &grant->lease.terms))
			return;
	}
	foreach_item(item, request)
	{
		Grant *grant = live_grant_of(item);

		item->succeeded = grant != NULL;
		if (item->succeeded)
		{
			act_on_live_grant(batch, request, item->lock, grant);
			outcome = OUTCOME_YES;
		}
		else
			deny(request, item);
	}
	batch_decide(batch, request, outcome);
}

static void
force_release(Batch *batch, Request *request)
{
	RequestItem *item = &request->items[0];
	Lock *lock = item->lock;

	for (int position = list_length(lock->holders.grants) - 1; position >= 0; position--)
	{
		Grant *grant = list_nth(lock->holders.grants, position);

		/* Otherwise a force_release that is sent twice would defeat the delay. */
		if ((request->arguments.has_token && grant->lease.token != item->token) ||
			(grant->lease.delayed && policy_for(lock->name)->delay > 0))
			continue;
		item->succeeded = true;
		require_proof(request, proof_of_change(grant));
		if (grant->lease.released)
			grant_lift_hold(batch, lock, grant);
		else
			grant_end(batch, lock, grant, END_FORCED, request);
	}
	if (!item->succeeded)
		deny(request, item);
	batch_decide(batch, request, item->succeeded ? OUTCOME_YES : OUTCOME_NO);
}

static void
advance_tokens(Batch *batch, Request *request)
{
	bool advanced = tokens_advance(batch, request->arguments.above, &request->reply.number);

	if (advanced)
		require_proof(request, PROOF_NEW_COMMIT);
	batch_decide(batch, request, advanced ? OUTCOME_YES : OUTCOME_NO_ANSWER);
}

/* Nobody waits for the quorum to have this, but a crash should not bring the grant back. */
static void
end_in_background(Batch *batch, const Request *request, Lock *lock, Grant *grant, EndReason reason)
{
	batch->must_flush |= grant->lease.terms.durable;
	grant_end(batch, lock, grant, reason, request);
}

static void
end_session(Batch *batch, const Request *request, Lock *lock)
{
	for (int position = list_length(lock->holders.grants) - 1; position >= 0; position--)
	{
		Grant *grant = list_nth(lock->holders.grants, position);

		if (!grant->lease.released &&
			grant->lease.terms.session == request->arguments.terms.session)
			end_in_background(batch, request, lock, grant, END_DISCONNECTED);
	}
}

static void
run_in_background(Batch *batch, Request *request)
{
	Operation operation = request->arguments.operation;

	foreach_item(item, request)
	{
		Grant *grant = live_grant_of(item);

		if (operation == OP_WAKE_WAITERS)
			item->lock->has_news = true;
		else if (operation == OP_END_SESSION)
			end_session(batch, request, item->lock);
		else if (operation == OP_DEFERRED_RELEASE && grant != NULL)
			end_in_background(batch, request, item->lock, grant, END_RELEASED);
		else if (operation == OP_UNDO && grant != NULL && item->succeeded)
			end_in_background(batch, request, item->lock, grant, END_WITHDRAWN);
	}

	/* An undo keeps the outcome of the call that it cleans up after. */
	request->proof = PROOF_NONE;
	batch_decide(batch, request, request->reply.outcome);
}

void
apply_request(Batch *batch, Request *request)
{
	if (request_is_background(request))
	{
		find_locks(batch, request);
		run_in_background(batch, request);
		return;
	}

	request_forget_decision(request);
	if (request->given_up ||
		(!request->seen && batch->at.now > request->posted_at + request->timeout))
	{
		queue_decide(batch, request, OUTCOME_NO_ANSWER);
		return;
	}

	switch (request->arguments.operation)
	{
		case OP_ACQUIRE:
		case OP_WATCH:
			queue_join(batch, request);
			break;
		case OP_FORCE_RELEASE:
			find_locks(batch, request);
			force_release(batch, request);
			break;
		case OP_ADVANCE_TOKENS:
			advance_tokens(batch, request);
			break;
		case OP_PING:
			require_proof(request, PROOF_NEW_COMMIT);
			batch_decide(batch, request, OUTCOME_YES);
			break;
		default:
			find_locks(batch, request);
			act_on_tokens(batch, request);
			break;
	}
}

static void
examine_watch(Batch *batch, Request *request)
{
	const RequestItem *item = &request->items[0];
	const Lock *lock = batch_lock(batch, item->lock);
	const Grant *grant = holders_newest_live(&lock->holders);
	bool as_known = request->arguments.has_token
						? grant != NULL && grant->lease.token == item->token
						: grant == NULL;

	if (as_known && batch->at.now < request->wait_until)
	{
		queue_sleep(request, Min(request->wait_until, lock->next_end));
		return;
	}
	require_proof(request, PROOF_DURABLE_COMMITS);
	if (grant != NULL)
		grant_report(batch, request, grant,
					 grant->lease.terms.durable ? PROOF_DURABLE_COMMITS : PROOF_ALL_COMMITS);
	queue_decide(batch, request, grant != NULL ? OUTCOME_YES : OUTCOME_NO);
}

void
serve_queues(Batch *batch)
{
	int locks_seen = 0;
	Request *request;

	while ((request = queue_next_due(batch, &locks_seen)) != NULL)
	{
		if (request->given_up)
			queue_sleep(request, NEVER); /* it has been posted again, to be taken out */
		else if (request->arguments.operation == OP_WATCH)
			examine_watch(batch, request);
		else
			examine_acquire(batch, request);
	}
}
