/*
 * waiting.c
 *		What becomes of an acquire's claim that cannot be granted now.
 */
#include "postgres.h"

#include "lock/ipc/clock.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/waiting.h"

/* A request of enqueue that takes no place holds up the others of its visit this long at most. */
#define VISIT_PATIENCE MILLISECONDS(250)

/* A grant that is held back bars everyone, so that is the obstacle. Otherwise it is the newest. */
static const Lease *
obstacle_among(Holders *holders)
{
	const ListCell *cell;

	if (holders_capacity(holders) == 0)
	{
		foreach(cell, holders->grants)
		{
			if (((const Grant *) lfirst(cell))->lease.released)
				return &((const Grant *) lfirst(cell))->lease;
		}
	}
	return &((const Grant *) llast(holders->grants))->lease;
}

/* Names a lock that is held if there is one, and otherwise one that others are waiting for. */
static void
explain_refusal(Batch *batch, Call *call)
{
	Reply *reply = &call->reply;

	reply->obstacle = OBSTACLE_QUEUE;
	foreach_item(item, call)
	{
		if (!lock_admits(batch, item->lock, &batch->terms))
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

/* A repeat has its grant, so it must never be told that the lock is held. */
static bool
is_impatient(const Call *call)
{
	return call->visit != 0 && !call->claim->may_repeat;
}

/* A call that has only something brief in its way stays for its timeout on top of its wait. */
static TimestampTz
stays_until(const Call *call)
{
	if (call->claim->prospect == PROSPECT_BLOCKED || call->arguments.keeps_place)
		return call->wait_until;
	if (is_impatient(call))
		return call->wait_until + Min(VISIT_PATIENCE, call->timeout);
	return call_last_moment(call);
}

static void
refuse(Batch *batch, Call *call)
{
	static const Outcome outcomes[] = {[PROSPECT_BLOCKED] = OUTCOME_NO,
									   [PROSPECT_RUNS_LOCKED] = OUTCOME_NO_ANSWER,
									   [PROSPECT_STALLED] = OUTCOME_NO_ANSWER,
									   [PROSPECT_IN_DOUBT] = OUTCOME_UNCONFIRMED,
									   [PROSPECT_GUARDED] = OUTCOME_GUARDED};
	Prospect prospect = call->claim->prospect;
	Outcome outcome = is_impatient(call) ? OUTCOME_NO : outcomes[prospect];

	if (prospect == PROSPECT_BLOCKED)
		explain_refusal(batch, call);
	else
		call->reply.obstacle = OBSTACLE_BRIEF;
	batch->counts[LF_STAT_REFUSALS] += outcome == OUTCOME_NO;
	claim_leave(batch, call, outcome);
}

static bool
is_enqueued_otherwise(Claim *maker, const Claim *claim)
{
	dlist_iter iter;

	dlist_foreach(iter, &maker->calls)
	{
		const Call *call = call_of_link(iter.cur);

		if (call->visit != 0 &&
			(call->count != claim->count || call->arguments.wanted != claim->wish.wanted ||
			 identity_of(call) != claim->identity))
			return true;
	}
	return false;
}

/* The maker reports its set only with its whole visit, which may be waiting for these calls. */
void
refuse_reused_id(Batch *batch, Claim *claim, Claim *maker)
{
	dlist_mutable_iter iter;

	if (!is_enqueued_otherwise(maker, claim))
		return;
	dlist_foreach_modify(iter, &claim->calls)
	{
		Call *call = call_of_link(iter.cur);

		if (call->visit != 0 && !call->arguments.keeps_place)
			claim_leave(batch, call, OUTCOME_QUEUED_OTHERWISE);
	}
}

static bool
heads_a_queue(Claim *claim)
{
	foreach_place(place, claim)
	{
		if (queue_head(place->lock) == claim)
			return true;
	}
	return false;
}

void
wait_or_refuse(Batch *batch, Claim *claim, TimestampTz wake_at)
{
	bool is_blocked = claim->prospect == PROSPECT_BLOCKED;
	bool has_deadline = false;
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &claim->calls)
	{
		Call *call = call_of_link(iter.cur);
		TimestampTz until = stays_until(call);

		/* sleepers.c decides a call that keeps its place. */
		if (batch->at.now < until)
		{
			wake_at = Min(wake_at, until);
			has_deadline |= !call->arguments.keeps_place;
		}
		else if (!call->arguments.keeps_place)
			refuse(batch, call);
	}
	if (claim->queued != QUEUED_NOT && (is_blocked || claim->lasts) && !claim->has_slept &&
		batch->keeper->places > LF_MAX_PLACES)
		claim_decide(batch, claim, OUTCOME_QUEUES_FULL, PROOF_NONE);
	if (claim->queued == QUEUED_NOT)
		return;

	/* Those that only keep a place can be many, and are woken when they reach the head. */
	if (!is_blocked && (has_deadline || claim->may_repeat || heads_a_queue(claim)))
		wake_at = batch->at.now + RECHECK_INTERVAL;
	queue_sleep(batch->keeper, claim, wake_at);
}
