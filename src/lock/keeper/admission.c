/*
 * admission.c
 *		Examines an acquire's claim: grants it, refuses its calls, or lets it wait.
 *
 * A claim wants so many of its locks, whether it is for one lock, a set or any of
 * a list. Every claim joins the queues, even one whose call will not wait, and
 * only a queue's head can be granted the lock. That is why nobody can jump it.
 *
 * A claim's locks are judged by what the keeper remembers of them, so examining
 * a long list again reads no rows.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "lock/keeper/admission.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"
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
	int64 ttl =
		Max(call->arguments.terms.ttl, call->claim != NULL ? call->claim->wish.terms.ttl : 0);

	foreach_item(item, call)
	{
		if (!passes_policy(batch, call, item, ttl))
			return false;
	}
	return true;
}

/* Decides the calls that a policy now bars. Returns whether any is left. */
static bool
keep_admitted_calls(Batch *batch, Claim *claim)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &claim->calls)
		(void) passes_policies(batch, call_of_link(iter.cur));
	return !dlist_is_empty(&claim->calls);
}

static int
most_wanted(const Claim *claim)
{
	return claim->wish.wanted == ALL_ITEMS ? claim->count : claim->wish.wanted;
}

/* Returns the token that an earlier claim with this request_id got for these locks, or 0. */
static int64
find_repeated(Batch *batch, Claim *claim)
{
	int64 token = 0;

	foreach_place(place, claim)
	{
		const Lock *lock = batch_lock(batch, place->lock);
		const Grant *grant = holders_find_repeated(&lock->holders, &claim->wish.terms);

		if (claim->wish.wanted == ALL_ITEMS &&
			(grant == NULL || (token != 0 && token != grant->lease.token)))
			return 0;
		if (grant != NULL && token == 0)
			token = grant->lease.token;
	}
	return token;
}

/*
 * A session has been told that its releases are done, even if the keeper has yet
 * to reach them. They must not refuse it a lock, nor end a grant that is repeated.
 */
static bool
is_behind_background(const Keeper *keeper, Claim *claim, bool repeats)
{
	dlist_iter iter;

	dlist_foreach(iter, &claim->calls)
	{
		const Call *call = call_of_link(iter.cur);

		if (keeper->background_front <= (repeats ? call->arrival : call->own_background))
			return true;
	}
	return false;
}

/* A repeat of part of an unreported set waits, or nobody might ever be told of the rest. */
static Prospect
prospect_of_repeat(Keeper *keeper, Claim *claim, int64 token)
{
	const Claim *maker = claim_with_token(keeper, token);
	int found = 0;

	foreach_place(place, claim)
	{
		if (place->lock->has_doubt)
			return PROSPECT_IN_DOUBT;
		found += holders_find_live(&place->lock->holders, token) != NULL;
	}
	if (maker != NULL && !maker->reported && Min(found, most_wanted(claim)) < maker->granted)
		return PROSPECT_STALLED;
	return PROSPECT_READY;
}

static bool
is_held(Batch *batch, Lock *lock, const Claim *claim)
{
	if (!lock_is_current(batch, lock))
		(void) batch_lock(batch, lock);
	return !holders_admit(&lock->holders, &claim->wish.terms);
}

/* Leaves the guards aside. Brings *wake_at forward to when the answer may change by itself. */
static Prospect
prospect_at(Batch *batch, const Place *place, TimestampTz *wake_at)
{
	Lock *lock = place->lock;
	Claim *head = queue_head(lock);

	if (is_held(batch, lock, place->claim))
	{
		/* The others are woken when they reach the head. */
		if (head == place->claim)
			*wake_at = Min(*wake_at, lock->next_end);
		return lock->has_doubt ? PROSPECT_IN_DOUBT : PROSPECT_BLOCKED;
	}
	if (head == place->claim)
		return PROSPECT_READY;

	/* The head may leave in a moment, and without this lock. */
	if (call_has_failed(call_of_link(dlist_head_node(&head->calls))))
		return PROSPECT_STALLED;
	return head->prospect >= PROSPECT_STALLED ? head->prospect : PROSPECT_BLOCKED;
}

static Prospect
select_if_permitted(Batch *batch, Place *place)
{
	place->selected =
		grant_is_permitted(batch, batch_lock(batch, place->lock), &place->claim->wish.terms);
	return place->selected ? PROSPECT_READY : PROSPECT_GUARDED;
}

static Prospect
select_all(Batch *batch, Claim *claim, TimestampTz *wake_at)
{
	Prospect worst = PROSPECT_READY;

	foreach_place(place, claim)
	{
		Prospect prospect = prospect_at(batch, place, wake_at);

		if (prospect == PROSPECT_BLOCKED)
			return prospect;
		worst = Min(worst, prospect);
	}
	foreach_place(place, claim)
	{
		if (worst == PROSPECT_READY)
			worst = select_if_permitted(batch, place);
	}
	return worst;
}

static Prospect
select_any(Batch *batch, Claim *claim, TimestampTz *wake_at)
{
	Prospect best = PROSPECT_BLOCKED;
	int selected = 0;

	foreach_place(place, claim)
	{
		Prospect prospect =
			selected < most_wanted(claim) ? prospect_at(batch, place, wake_at) : PROSPECT_BLOCKED;

		place->selected = false;
		if (prospect == PROSPECT_READY)
			prospect = select_if_permitted(batch, place);
		best = Max(best, prospect);
		selected += place->selected;
	}
	return best;
}

static void
decide_all(Batch *batch, Claim *claim, Outcome outcome, Proof proof)
{
	while (!dlist_is_empty(&claim->calls))
	{
		Call *call = call_of_link(dlist_head_node(&claim->calls));

		require_proof(call, proof);
		claim_leave(batch, call, outcome);
	}
}

/* If not, the claim's calls are decided. */
static bool
has_room_for_rows(Batch *batch, Claim *claim)
{
	foreach_place(place, claim)
	{
		if (!place->selected || place->lock->spare_rows != NIL)
			continue;
		if (batch->lacks_room || lock_is_at_limit(&batch->keeper->cache, place->lock))
		{
			decide_all(batch, claim, batch->lacks_room ? OUTCOME_NO_ROOM : OUTCOME_TOO_MANY_SHARED,
					   PROOF_NONE);
			return false;
		}
	}
	return true;
}

static int64
grant_selected(Batch *batch, Claim *claim)
{
	int64 token = tokens_next(batch, claim->wish.terms.durable);

	claim->granted = 0;
	foreach_place(place, claim)
	{
		claim->granted += place->selected;
		if (place->selected)
			grant_make(batch, place->lock, &claim->wish.terms, token);
	}
	return token;
}

/* The grants keep their terms, but each call gets the lease and durability that it asked for. */
static void
report_grants(Batch *batch, Call *call, int64 token)
{
	const Terms *asked = &call->arguments.terms;
	int missing = most_wanted(call->claim);

	foreach_item(item, call)
	{
		Grant *grant =
			item->lock->checked_out ? holders_find_live(&item->lock->holders, token) : NULL;

		if (grant == NULL || missing-- <= 0)
			continue;
		item->succeeded = true;
		grant->lease.terms.durable |= asked->durable;
		untie(&grant->lease.terms, call);
		grant_renew(batch, grant, asked->ttl);
		grant_report(batch, call, grant, proof_of_change(grant));
	}
	require_proof(call, tokens_proof(batch));
	batch_decide(batch, call, OUTCOME_YES);
}

/* A grant that is held back bars everyone, so that is the obstacle. Otherwise it is the newest. */
static const Lease *
obstacle_among(const Holders *holders)
{
	const Grant *grant = NULL;
	const ListCell *cell;

	foreach(cell, holders->grants)
	{
		if (grant == NULL || !grant->lease.released)
			grant = lfirst(cell);
	}
	return &grant->lease;
}

/* Names a lock that is held if there is one, and otherwise one that others are waiting for. */
static void
explain_refusal(Batch *batch, Call *call)
{
	Reply *reply = &call->reply;

	reply->obstacle = OBSTACLE_QUEUE;
	foreach_item(item, call)
	{
		if (is_held(batch, item->lock, call->claim))
		{
			const Lease *lease = obstacle_among(&item->lock->holders);

			reply->item = (int32) (item - call->items);
			reply->obstacle = !lease->released ? OBSTACLE_GRANT
							  : lease->delayed ? OBSTACLE_DELAY
											   : OBSTACLE_MIN_HOLD;
			reply->holders = list_length(item->lock->holders.grants);
			reply->held_until = lease_end(lease, batch->at);
			strlcpy(reply->holder, lease->terms.holder, sizeof(reply->holder));
			return;
		}
		if (queue_head(item->lock) != call->claim)
			reply->item = (int32) (item - call->items);
	}
}

/* A call that has only something brief in its way stays for its timeout on top of its wait. */
static void
wait_or_refuse(Batch *batch, Claim *claim, TimestampTz wake_at)
{
	static const Outcome outcomes[] = {[PROSPECT_BLOCKED] = OUTCOME_NO,
									   [PROSPECT_RUNS_LOCKED] = OUTCOME_NO_ANSWER,
									   [PROSPECT_STALLED] = OUTCOME_NO_ANSWER,
									   [PROSPECT_IN_DOUBT] = OUTCOME_UNCONFIRMED,
									   [PROSPECT_GUARDED] = OUTCOME_GUARDED};
	bool is_blocked = claim->prospect == PROSPECT_BLOCKED;
	dlist_mutable_iter iter;

	if (!is_blocked)
		wake_at = batch->at.now + RECHECK_INTERVAL;
	dlist_foreach_modify(iter, &claim->calls)
	{
		Call *call = call_of_link(iter.cur);
		TimestampTz until = is_blocked ? call->wait_until : call_last_moment(call);

		if (batch->at.now < until)
		{
			wake_at = Min(wake_at, until);
			continue;
		}
		if (is_blocked)
			explain_refusal(batch, call);
		batch->counts[LF_STAT_REFUSALS] += is_blocked;
		claim_leave(batch, call, outcomes[claim->prospect]);
	}
	if (is_blocked && !claim->has_slept && batch->keeper->places > LF_MAX_PLACES)
		decide_all(batch, claim, OUTCOME_QUEUES_FULL, PROOF_NONE);
	if (!dlist_is_empty(&claim->calls))
		queue_sleep(batch->keeper, claim, wake_at);
}

/*
 * Returns whether the claim goes on. Call it after the guards have been asked: by
 * then a completion under an earlier grant is visible, or can never commit.
 */
static bool
check_run(Batch *batch, Claim *claim, bool repeats)
{
	RunRecord record;

	batch->risk = RISK_CALL;
	if (!ConditionalLockRelationOid(lf_relation_oid(LF_RUNS), RowExclusiveLock))
	{
		/* The table may be locked for long. A repeat has its grant, and no place to lose. */
		claim->prospect = PROSPECT_RUNS_LOCKED;
		if (repeats)
			decide_all(batch, claim, OUTCOME_NO_ANSWER, PROOF_NONE);
	}
	else if (runs_find(claim->places[0].lock->name, claim->wish.run, &record) &&
			 record.keep_until > batch->at.now)
	{
		/* The completion may be unconfirmed, but not once a later commit is confirmed. */
		decide_all(batch, claim, OUTCOME_DONE, PROOF_NEW_COMMIT);
	}
	batch->risk = RISK_NONE;
	return !dlist_is_empty(&claim->calls);
}

void
examine_acquire(Batch *batch, Claim *claim)
{
	TimestampTz wake_at = NEVER;
	dlist_iter iter;
	int64 token;
	bool repeats;

	if (claim->policies_version != batch->keeper->policies_version &&
		!keep_admitted_calls(batch, claim))
		return;
	claim->policies_version = batch->keeper->policies_version;
	token = claim->may_repeat ? find_repeated(batch, claim) : 0;
	claim->may_repeat = repeats = token != 0;

	if (is_behind_background(batch->keeper, claim, repeats))
		claim->prospect = PROSPECT_STALLED;
	else if (repeats)
		claim->prospect = prospect_of_repeat(batch->keeper, claim, token);
	else if (claim->wish.wanted == ALL_ITEMS)
		claim->prospect = select_all(batch, claim, &wake_at);
	else
		claim->prospect = select_any(batch, claim, &wake_at);

	if (claim->wish.run[0] != '\0' && !check_run(batch, claim, repeats))
		return;
	if (claim->prospect != PROSPECT_READY)
	{
		wait_or_refuse(batch, claim, wake_at);
		return;
	}

	/* A caller may have lost a role during its wait, or by a guarded commit just now. */
	if ((batch_refresh_rights(batch) || claim->has_slept) && !keep_admitted_calls(batch, claim))
		return;
	if (!repeats && !has_room_for_rows(batch, claim))
		return;
	if (!repeats)
		token = grant_selected(batch, claim);
	dlist_foreach(iter, &claim->calls)
		report_grants(batch, call_of_link(iter.cur), token);
	claim_note_token(batch, claim, token, !repeats);
}
