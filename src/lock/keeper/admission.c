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

#include "lock/keeper/admission.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/policy_checks.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"
#include "lock/keeper/waiting.h"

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
		const Grant *grant = holders_find_repeated(&lock->holders, &batch->terms);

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
		const Grant *grant = holders_find_live(&place->lock->holders, token);

		if (place->lock->has_doubt)
			return PROSPECT_IN_DOUBT;

		/* The maker has taken over only a part of the set, and could not take this one back. */
		if (grant != NULL && grant->lease.unclaimed && maker != NULL && !maker->reported)
			return PROSPECT_STALLED;
		found += grant != NULL;
	}
	if (maker != NULL && !maker->reported && Min(found, most_wanted(claim)) < maker->granted)
		return PROSPECT_STALLED;
	return PROSPECT_READY;
}

/* Leaves the guards aside. Brings *wake_at forward to when the answer may change by itself. */
static Prospect
prospect_at(Batch *batch, const Place *place, TimestampTz *wake_at)
{
	Lock *lock = place->lock;
	Claim *head = queue_head(lock);

	if (!lock_admits(batch, lock, &batch->terms))
	{
		/* The others are woken when they reach the head. */
		if (head == place->claim)
			*wake_at = Min(*wake_at, lock->next_end);
		return lock->has_doubt ? PROSPECT_IN_DOUBT : PROSPECT_BLOCKED;
	}
	if (head == place->claim)
		return PROSPECT_READY;

	/* The head may leave in a moment, and without this lock. */
	if (claim_has_call(head) ? call_has_failed(call_of_link(dlist_head_node(&head->calls)))
							 : !claim_is_wanted(head, batch->at.now))
		return PROSPECT_STALLED;
	return head->prospect >= PROSPECT_STALLED ? head->prospect : PROSPECT_BLOCKED;
}

static Prospect
select_if_permitted(Batch *batch, Place *place)
{
	place->selected = grant_is_permitted(batch, batch_lock(batch, place->lock), &batch->terms);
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

/* If not, the claim ends. */
static bool
has_room_for_rows(Batch *batch, Claim *claim)
{
	foreach_place(place, claim)
	{
		if (!place->selected || place->lock->spare_rows != NIL)
			continue;
		if (batch->lacks_room || lock_is_at_limit(&batch->keeper->cache, place->lock))
		{
			claim_decide(batch, claim,
						 batch->lacks_room ? OUTCOME_NO_ROOM : OUTCOME_TOO_MANY_SHARED, PROOF_NONE);
			return false;
		}
	}
	return true;
}

static int64
grant_selected(Batch *batch, Claim *claim)
{
	int64 token = tokens_next(batch, claim->wish.durable);

	claim->granted = 0;
	foreach_place(place, claim)
	{
		Grant *grant;

		if (!place->selected)
			continue;
		claim->granted++;
		grant = grant_make(batch, place->lock, &batch->terms, token);
		strlcpy(grant->lease.run, claim_run(claim), sizeof(grant->lease.run));
		if (!claim_has_call(claim))
			grant_unclaim(batch, place->lock, grant, claim->lapses_at);
	}
	return token;
}

/* Whether a repeat is the first to report its grants, and so stands for their maker. */
static bool
takes_over_grants(Batch *batch, Claim *claim, int64 token)
{
	int found = 0;

	foreach_place(place, claim)
	{
		const Grant *grant = holders_find_live(&place->lock->holders, token);

		if (grant != NULL && !grant->lease.unclaimed)
			return false;
		found += grant != NULL;
	}
	if (claim_with_token(batch->keeper, token) != NULL)
		return false;
	claim->granted = Min(found, most_wanted(claim));
	claim->lasts = true;
	return true;
}

/* The grants keep their terms, but each call gets the lease and durability that it asked for. */
static void
report_grants(Batch *batch, Call *call, int64 token)
{
	const Terms *asked = &call->arguments.terms;
	int missing = most_wanted(call->claim);

	call->claim->lasts |= call->visit != 0;
	foreach_item(item, call)
	{
		Grant *grant =
			item->lock->checked_out ? holders_find_live(&item->lock->holders, token) : NULL;

		if (grant == NULL || missing-- <= 0)
			continue;
		item->succeeded = true;
		grant->lease.terms.durable |= asked->durable;
		untie(&grant->lease.terms.session, call);
		if (grant->lease.unclaimed)
			grant_claim(batch, item->lock, grant, asked->ttl);
		grant_renew(batch, grant, asked->ttl);
		grant_report(batch, call, item->lock, grant, proof_of_change(grant));
	}
	batch_decide(batch, call, OUTCOME_YES);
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
	if (!try_to_lock_runs())
	{
		/* The table may be locked for long. A repeat has its grant, and no place to lose. */
		claim->prospect = PROSPECT_RUNS_LOCKED;
		if (repeats)
			claim_decide(batch, claim, OUTCOME_NO_ANSWER, PROOF_NONE);
	}
	else if (runs_find(claim->places[0].lock->name, claim_run(claim), &record) &&
			 record.keep_until > batch->at.now)
	{
		/* The completion may be unconfirmed, but not once a later commit is confirmed. */
		claim_decide(batch, claim, OUTCOME_DONE, PROOF_NEW_COMMIT);
	}
	batch->risk = RISK_NONE;
	return claim->queued != QUEUED_NOT;
}

void
examine_acquire(Batch *batch, Claim *claim)
{
	TimestampTz wake_at = NEVER;
	dlist_iter iter;
	int64 token;
	bool repeats;
	bool is_new;

	claim_get_terms(claim, &batch->terms);
	if (claim->policies_version != batch->keeper->policies_version &&
		!claim_passes_policies(batch, claim))
		return;
	claim->policies_version = batch->keeper->policies_version;
	token = claim->may_repeat ? find_repeated(batch, claim) : 0;
	claim->may_repeat = repeats = token != 0;
	if (repeats && !claim_has_call(claim))
	{
		/* The request's next call will find that grant by itself. */
		claim_give_up_place(batch, claim);
		return;
	}

	if (is_behind_background(batch->keeper, claim, repeats))
		claim->prospect = PROSPECT_STALLED;
	else if (repeats)
	{
		claim->prospect = prospect_of_repeat(batch->keeper, claim, token);
		if (claim->prospect == PROSPECT_STALLED)
			refuse_reused_id(batch, claim, claim_with_token(batch->keeper, token));
	}
	else if (claim->wish.wanted == ALL_ITEMS)
		claim->prospect = select_all(batch, claim, &wake_at);
	else
		claim->prospect = select_any(batch, claim, &wake_at);

	if (claim_run(claim)[0] != '\0' && !check_run(batch, claim, repeats))
		return;
	if (claim->prospect != PROSPECT_READY)
	{
		wait_or_refuse(batch, claim, wake_at);
		return;
	}

	/* A caller may have lost a role during its wait, or by a guarded commit just now. */
	if ((batch_refresh_rights(batch) || claim->has_slept) && !claim_passes_policies(batch, claim))
		return;
	if (!repeats && !has_room_for_rows(batch, claim))
		return;

	/* A caller of enqueue cannot time its own wait, which may span many calls. */
	if (!repeats && claim->lasts)
		lf_observe(LF_HISTOGRAM_WAIT, batch->at.now - claim->since);
	is_new = !repeats || takes_over_grants(batch, claim, token);
	if (!repeats)
		token = grant_selected(batch, claim);
	dlist_foreach(iter, &claim->calls)
		report_grants(batch, call_of_link(iter.cur), token);
	claim_note_token(batch, claim, token, is_new);
}
