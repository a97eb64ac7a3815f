/*
 * withdrawal.c
 *		Takes back places, and grants that nobody has been told of.
 *
 * A grant's row loses its "unclaimed" in the commit that a reply with its token
 * waits for. So a grant that is unclaimed has never been reported, and withdraw may
 * end it. For a durable grant that also holds on this server's successors.
 */
#include "postgres.h"

#include "lock/keeper/claims.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/withdrawal.h"

void
take_back_grants(Batch *batch, const Call *call)
{
	Claim *claim = call->claim;

	batch->keeper->mailbox->withdrawals++;
	claim_find_locks(batch->keeper, claim);
	foreach_place(place, claim)
	{
		Grant *grant = holders_find_live(&batch_lock(batch, place->lock)->holders, claim->token);

		if (grant == NULL)
			continue;
		if (claim->lasts)
		{
			batch->must_flush |= grant->lease.terms.durable;
			grant_unclaim(batch, place->lock, grant, batch->at.now + PLACE_LIFETIME);
		}
		else
			grant_end_in_background(batch, place->lock, grant, END_WITHDRAWN, call);
	}
}

static void
withdraw_claim(Batch *batch, Claim *claim)
{
	while (claim_has_call(claim))
	{
		Call *call = call_of_link(dlist_head_node(&claim->calls));

		call->reply.obstacle = OBSTACLE_WITHDRAWAL;
		claim_leave(batch, call, call->visit != 0 ? OUTCOME_WITHDRAWN : OUTCOME_NO);
	}
	claim_give_up_place(batch, claim);
}

static void
withdraw_claims(Batch *batch, const Call *call)
{
	const List *blocking = claims_with_request_id(batch->keeper, &call->arguments.terms);
	Claim *enqueued = claim_with_identity(batch->keeper, call);
	const ListCell *cell;

	if (enqueued != NULL && enqueued->wish.operation == OP_ACQUIRE)
		withdraw_claim(batch, enqueued);
	foreach(cell, blocking)
	{
		if (claim_has_names_of(batch->keeper, lfirst(cell), call))
			withdraw_claim(batch, lfirst(cell));
	}
}

/* A withdraw need not say whether its request was for a shared grant. */
static Grant *
grant_of_request(Call *call, const CallItem *item)
{
	const Holders *holders = &item->lock->holders;
	Terms *terms = &call->arguments.terms;

	if (holders->grants == NIL)
		return NULL;
	terms->shared = ((const Grant *) llast(holders->grants))->lease.terms.shared;
	return holders_find_repeated(holders, terms);
}

Outcome
withdraw_request(Batch *batch, Call *call)
{
	Grant **grants = palloc(call->count * sizeof(Grant *));
	int64 standing = 0; /* the token that somebody may have been told */
	bool is_remembered;

	withdraw_claims(batch, call);
	is_remembered = claim_remember_withdrawn(batch, call);
	for (int i = 0; i < call->count; i++)
	{
		grants[i] = grant_of_request(call, &call->items[i]);
		if (grants[i] != NULL && lease_is_over(&grants[i]->lease, batch->at))
			return OUTCOME_NONE; /* it is in doubt, which a later batch will settle */
		if (grants[i] != NULL && !grants[i]->lease.unclaimed)
			standing = Max(standing, grants[i]->lease.token);
	}

	/* A deposed primary must not say that there is no grant, since its successor may have one. */
	require_proof(call, PROOF_NEW_COMMIT);
	for (int i = 0; i < call->count; i++)
	{
		CallItem *item = &call->items[i];

		if (grants[i] != NULL && grants[i]->lease.token == standing)
		{
			item->token = grants[i]->lease.token;
			item->succeeded = true;
			grant_report(batch, call, item->lock, grants[i], PROOF_NEW_COMMIT);
		}
		else if (grants[i] != NULL && grants[i]->lease.unclaimed)
			grant_end(batch, item->lock, grants[i], END_WITHDRAWN, call);
	}
	if (standing != 0)
		return OUTCOME_NO;
	return is_remembered ? OUTCOME_YES : OUTCOME_TOO_MANY_WITHDRAWN;
}
