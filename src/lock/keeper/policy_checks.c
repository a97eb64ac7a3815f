/*
 * policy_checks.c
 *		Holds calls and claims to the policies of their locks.
 */
#include "postgres.h"

#include "lock/keeper/claims.h"
#include "lock/keeper/policy_checks.h"
#include "lock/model/policies.h"

bool
passes_policy(Batch *batch, Call *call, const CallItem *item, int64 duration)
{
	const Policy *policy = policy_for(item_name(item));
	Operation operation = call->arguments.operation;
	Outcome outcome;

	if ((operation == OP_ACQUIRE || operation == OP_RENEW) &&
		!policy_admits_role(policy, call->arguments.terms.owner))
		outcome = OUTCOME_ROLE_NOT_ADMITTED;
	else if (policy->max_ttl > 0 && duration > policy->max_ttl)
		outcome = OUTCOME_OVER_MAX_TTL;
	else
	{
		/* A grant that a crash forgot would leave no delay behind. */
		call->arguments.terms.durable |= policy->delay > 0;
		return true;
	}

	call->reply.item = (int32) (item - call->items);
	call->reply.max_ttl = policy->max_ttl;
	claim_leave(batch, call, outcome);
	return false;
}

bool
passes_policies(Batch *batch, Call *call)
{
	int64 ttl = Max(call->arguments.terms.ttl, call->claim != NULL ? call->claim->wish.ttl : 0);

	foreach_item(item, call)
	{
		if (!passes_policy(batch, call, item, ttl))
			return false;
	}
	return true;
}

static bool
policies_admit(Claim *claim)
{
	foreach_place(place, claim)
	{
		const Policy *policy = policy_for(place->lock->name);

		if (!policy_admits_role(policy, claim->wish.owner) ||
			(policy->max_ttl > 0 && claim->wish.ttl > policy->max_ttl))
			return false;
	}
	return true;
}

bool
claim_passes_policies(Batch *batch, Claim *claim)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &claim->calls)
		(void) passes_policies(batch, call_of_link(iter.cur));
	if (claim->queued != QUEUED_NOT && !claim_has_call(claim) && !policies_admit(claim))
		claim_give_up_place(batch, claim);
	return claim->queued != QUEUED_NOT;
}
