/*
 * claims.c
 *		Which calls share a claim, and when a claim ends.
 *
 * A claim is what someone wants: names, terms, a place in the queues, and then a
 * token. A call is a backend that waits to hear. Each acquire and each watch is
 * on one claim, and a retry is a second call on the claim of the first. The
 * claim has the terms of its first call, and ends with its last. But once an
 * enqueue has named it, it lasts until its place lapses.
 *
 * Once it is granted, a claim stays until each of its calls has taken the token
 * or failed.
 *
 * Call.claim and Claim.lasts are the keeper's working copies. The batch's commit
 * carries them over to Call.committed_claim and the roster, which are all that a
 * new keeper goes by.
 */
#include "postgres.h"

#include "lock/keeper/batch.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/visits.h"

static void
attach(Call *call, Claim *claim)
{
	call->claim = claim;
	dlist_push_tail(&claim->calls, &call->claim_link);
}

static void
detach(Call *call)
{
	dlist_delete(&call->claim_link);
	call->claim = NULL;
}

static void
enqueue(Keeper *keeper, Claim *claim)
{
	index_by_request(keeper, claim);
	claim->may_repeat = claim->key != 0;
	queue_join(keeper, claim);
}

static Claim *
create(Batch *batch, const Call *call, uint64 identity)
{
	Claim *claim;

	batch->risk = RISK_CALL;
	claim = claim_create(call);
	batch->risk = RISK_NONE;
	batch->new_claims = lappend(batch->new_claims, claim);
	claim->identity = identity;
	claim->policies_version = batch->keeper->policies_version;
	for (int i = 0; i < claim->count; i++)
		claim->places[i].lock = call->items[i].lock;
	enqueue(batch->keeper, claim);
	return claim;
}

static void
set_lasts(Batch *batch, Claim *claim, bool lasts)
{
	if (claim->lasts != lasts)
		batch->roster_changes = lappend(batch->roster_changes, claim);
	claim->lasts = lasts;
}

static void
leave_queues(Batch *batch, Claim *claim)
{
	if (claim->queued == QUEUED_NOT)
		return;
	queue_leave(batch, claim);
	visit_end(batch->keeper, claim->process, claim->visit);
	if (claim->is_on_roster)
		batch->roster_changes = lappend(batch->roster_changes, claim);
}

static void
end_claim(Batch *batch, Claim *claim)
{
	Assert(!claim_has_call(claim));
	leave_queues(batch, claim);
	index_remove(batch->keeper, claim);
	batch->ended_claims = lappend(batch->ended_claims, claim);
}

void
claim_give_up_place(Batch *batch, Claim *claim)
{
	if (claim->queued != QUEUED_NOT)
		end_claim(batch, claim);
}

bool
claim_is_wanted(Claim *claim, TimestampTz now)
{
	return claim_has_call(claim) || (claim->queued != QUEUED_NOT && claim->lasts &&
									 now < claim->lapses_at && !claim->has_caused_error);
}

/*
 * Since when batches have been missed, or NEVER. A keeper that runs has several a
 * second. One that was gone was not missed until an enqueue had to wait for it.
 */
static TimestampTz
missed_since(const Keeper *keeper)
{
	Mailbox *mailbox = keeper->mailbox;
	TimestampTz last_batch_at = mailbox->last_batch_at;
	TimestampTz since = NEVER;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	if (keeper->began_at <= last_batch_at || mailbox->unheard_at >= last_batch_at + SHORTEST_OUTAGE)
		since = last_batch_at;
	for (Stage stage = STAGE_POSTED; stage <= STAGE_OPEN; stage++)
	{
		foreach_call(call, mailbox, stage)
		{
			if (call_is_unheard(call))
				since = Min(since, call->posted_at);
		}
	}
	LWLockRelease(&mailbox->lock);
	return Max(since, last_batch_at);
}

/* The keeper cannot tell whom a stall has held up, so that time counts against no place. */
void
claims_allow_for_stall(Batch *batch)
{
	Keeper *keeper = batch->keeper;
	TimestampTz long_ago = batch->at.now - SHORTEST_OUTAGE;
	bool may_have_stalled = keeper->places > 0 && keeper->mailbox->last_batch_at <= long_ago;
	TimestampTz stalled_at = may_have_stalled ? missed_since(keeper) : NEVER;

	keeper->mailbox->last_batch_at = batch->at.now;
	for (int part = 0; stalled_at <= long_ago && part < ROSTER_PARTS; part++)
	{
		foreach_on_roster(claim, keeper->mailbox, part)
		{
			if (claim->wish.operation == OP_ACQUIRE && claim->lapses_at > stalled_at)
				claim->lapses_at += batch->at.now - stalled_at;
		}
	}
}

static void
renew_place(const Batch *batch, Claim *claim)
{
	claim->lapses_at = batch->at.now + PLACE_LIFETIME;
}

void
claim_find_locks(Keeper *keeper, Claim *claim)
{
	const char *name = claim_first_name(claim);

	foreach_place(place, claim)
	{
		place->lock = lock_find(&keeper->cache, name);
		name += strlen(name) + 1;
	}
}

static bool
asks_the_same(const Call *call, const Claim *claim)
{
	const Arguments *arguments = &call->arguments;

	return arguments->operation == claim->wish.operation &&
		   arguments->terms.shared == claim->wish.shared &&
		   arguments->wanted == claim->wish.wanted && strcmp(arguments->run, claim_run(claim)) == 0;
}

static Claim *
find_blocking_original(Keeper *keeper, const Call *call)
{
	const List *claims = claims_with_request_id(keeper, &call->arguments.terms);
	const ListCell *cell;

	foreach(cell, claims)
	{
		if (asks_the_same(call, lfirst(cell)) && claim_has_names_of(keeper, lfirst(cell), call))
			return lfirst(cell);
	}
	return NULL;
}

/* A claim that has lapsed may be waiting for its slice. Its request is a new one by now. */
static Claim *
find_enqueued(Batch *batch, const Call *call)
{
	Claim *claim = claim_with_identity(batch->keeper, call);

	if (claim == NULL || claim_is_wanted(claim, call->posted_at))
		return claim;
	end_claim(batch, claim);
	return NULL;
}

static void
note_visit(Batch *batch, Claim *claim, Call *call)
{
	dlist_iter iter;

	/* A batch that was rolled back may have noted this visit already, so ask the calls too. */
	dlist_foreach(iter, &claim->calls)
	{
		const Call *other = call_of_link(iter.cur);

		if (other->visit != call->visit)
			visit_end(batch->keeper, other->process, other->visit);
	}
	if (claim->visit != call->visit)
		visit_end(batch->keeper, claim->process, claim->visit);
	claim->visit = call->visit;
	claim->process = call->process;
	if (call->visit != 0 && claim->identity == 0)
	{
		claim->identity = identity_of(call);
		index_by_request(batch->keeper, claim);
	}
	if (call->arguments.keeps_place)
	{
		set_lasts(batch, claim, true);
		renew_place(batch, claim);
		visit_add(batch->keeper, call);
	}
}

void
claim_join(Batch *batch, Call *call)
{
	Claim *claim = find_enqueued(batch, call);

	if (claim != NULL && !asks_the_same(call, claim))
	{
		if (call->visit != 0)
		{
			batch_decide(batch, call,
						 claim->wish.operation == OP_WITHDRAW ? OUTCOME_WITHDRAWN
															  : OUTCOME_QUEUED_OTHERWISE);
			return;
		}
		claim = NULL;
	}
	if (claim == NULL)
		claim = find_blocking_original(batch->keeper, call);
	if (claim == NULL)
		claim = create(batch, call, call->visit != 0 ? identity_of(call) : 0);
	attach(call, claim);
	untie(&claim->wish.session, call);
	note_visit(batch, claim, call);
	queue_wake(batch->keeper, claim);
	batch->queued_calls = lappend(batch->queued_calls, call);
}

void
claim_leave(Batch *batch, Call *call, Outcome outcome)
{
	Claim *claim = call->claim;

	if (claim != NULL)
	{
		/* After any other outcome, the caller of enqueue has its answer and will not be back. */
		bool is_undecided = outcome == OUTCOME_WAITING || outcome == OUTCOME_NO_ANSWER;

		if (call->visit != 0 && claim->queued != QUEUED_NOT)
		{
			renew_place(batch, claim);
			set_lasts(batch, claim, claim->lasts && is_undecided);
		}
		detach(call);
		if (!claim_is_wanted(claim, batch->at.now))
			end_claim(batch, claim);
	}
	batch_decide(batch, call, outcome);
}

void
claim_decide(Batch *batch, Claim *claim, Outcome outcome, Proof proof)
{
	while (claim_has_call(claim))
	{
		Call *call = call_of_link(dlist_head_node(&claim->calls));

		require_proof(call, proof);
		claim_leave(batch, call, outcome);
	}
	claim_give_up_place(batch, claim);
}

bool
claim_remember_withdrawn(Batch *batch, const Call *call)
{
	Claim *claim = claim_with_identity(batch->keeper, call);

	if (claim == NULL && batch->keeper->withdrawn >= LF_MAX_WITHDRAWN)
		return false;
	if (claim == NULL)
		claim = create(batch, call, identity_of(call));
	Assert(claim->wish.operation == OP_WITHDRAW);
	set_lasts(batch, claim, true);
	claim->lapses_at = batch->at.now + WITHDRAWN_SECONDS * USECS_PER_SEC;
	return true;
}

/* Claims that share a request_id, but not all their names or their kind, may be repeats of a new
 * grant. */
static void
wake_possible_repeats(Batch *batch, Claim *claim)
{
	List *claims = claims_with_request_id(batch->keeper, &batch->terms);
	const ListCell *cell;

	if (claim->identity == 0 && claim_has_call(claim))
	{
		Claim *enqueued =
			claim_with_identity(batch->keeper, call_of_link(dlist_head_node(&claim->calls)));

		if (enqueued != NULL)
			claims = lappend(claims, enqueued);
	}
	foreach(cell, claims)
	{
		Claim *other = lfirst(cell);

		other->may_repeat = true;
		queue_wake(batch->keeper, other);
	}
}

void
claim_note_token(Batch *batch, Claim *claim, int64 token, bool is_new)
{
	Claim *maker = claim_with_token(batch->keeper, token);

	leave_queues(batch, claim);
	if (is_new)
		wake_possible_repeats(batch, claim);
	if (is_new && claim_has_call(claim))
	{
		claim->withdrawals = batch->keeper->mailbox->withdrawals;
		index_by_token(batch->keeper, claim, token);
		return;
	}

	/* The claim that made the grant must not withdraw it while these calls may report it. */
	while (claim_has_call(claim))
	{
		Call *call = call_of_link(dlist_head_node(&claim->calls));

		detach(call);
		if (maker != NULL)
		{
			attach(call, maker);
			maker->lasts |= claim->lasts;
		}
	}
	end_claim(batch, claim);
}

bool
claim_is_abandoned_by(const Call *call)
{
	const Claim *claim = call->claim;

	return claim != NULL && claim->token != 0 && !claim->reported &&
		   claim->calls.head.next == claim->calls.head.prev;
}

void
claim_discard(Keeper *keeper, Call *call)
{
	Claim *claim = call->claim;

	call->committed_claim = InvalidDsaPointer;
	detach(call);
	if (claim_has_call(claim) || claim->is_on_roster)
		return;
	index_remove(keeper, claim);
	claim_free(claim);
}

void
claims_note_taken(Keeper *keeper)
{
	Mailbox *mailbox = keeper->mailbox;
	Call *call;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	call = mailbox_take_all(mailbox, STAGE_TAKEN);
	LWLockRelease(&mailbox->lock);

	while (call != NULL)
	{
		Call *next = mailbox_next(call);

		call->claim->reported = true;
		claim_discard(keeper, call);
		call_free(call);
		call = next;
	}
}

/* Only the keeper answers a call, so it needs no lock to see that it has not. */
bool
claims_are_silent_on(Keeper *keeper, int64 token)
{
	Claim *claim = claim_with_token(keeper, token);
	dlist_iter iter;

	if (claim == NULL || claim->reported)
		return false;
	dlist_foreach(iter, &claim->calls)
	{
		const Call *call = call_of_link(iter.cur);

		if (call->stage >= STAGE_ANSWERED && !call_has_failed(call))
			return false;
	}
	return true;
}

/* A grant that has been taken back since the decision may be on a later claim by now. */
static bool
is_unreported(Keeper *keeper, const Call *call, int64 token, bool report)
{
	Claim *claim = claim_with_token(keeper, token);

	if (claim != NULL && report)
		claim->reported = true;
	return claim != NULL && claim->withdrawals <= call->confirmation.withdrawals;
}

int
claims_unreported_in(Keeper *keeper, const Call *call, bool report)
{
	int count = 0;

	if (call->reply.token == 0)
		return 0;
	if (call->arguments.operation == OP_WATCH)
		return is_unreported(keeper, call, call->reply.token, report);
	foreach_item(item, call)
		count += item->succeeded && is_unreported(keeper, call, item->token, report);
	return count;
}

/* A caller never frees a call that has a claim, so the list stays good without the lock. */
static List *
calls_with_claims(Keeper *keeper)
{
	Mailbox *mailbox = keeper->mailbox;
	List *calls = NIL;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox_post_open_calls_again(mailbox);
	for (Stage stage = 0; stage < STAGE_COUNT; stage++)
	{
		foreach_call(call, mailbox, stage)
		{
			call->claim = claim_at(call->committed_claim);
			call->visit_link.next = NULL;
			if (call->claim != NULL)
				calls = lappend(calls, call);
			if (stage >= STAGE_DECIDED && call->reply.outcome != OUTCOME_NONE)
				visit_end(keeper, call->process, call->visit);
		}
	}
	LWLockRelease(&mailbox->lock);
	return calls;
}

static void
adopt_call(Keeper *keeper, Call *call)
{
	attach(call, call->claim);
	if (call->claim->token != 0)
		return;
	call_forget_decision(call);
	foreach_item(item, call)
		item->lock = lock_find(&keeper->cache, item_name(item));
	if (call->arguments.keeps_place)
		visit_add(keeper, call);
}

static void
adopt_claim(Keeper *keeper, Claim *claim)
{
	if (claim->token != 0)
		index_by_token(keeper, claim, claim->token);
	else if (claim->queued == QUEUED_NOT)
	{
		claim->lasts = claim->is_on_roster;
		claim->has_slept = true;
		claim_find_locks(keeper, claim);
		enqueue(keeper, claim);
	}
}

static int
earlier_place_first(const ListCell *a, const ListCell *b)
{
	uint64 first = ((const Claim *) lfirst(a))->place;
	uint64 second = ((const Claim *) lfirst(b))->place;

	return (first > second) - (first < second);
}

/* Only a mailbox's keeper changes its roster, so it needs no lock to read that. */
void
claims_adopt(Keeper *keeper)
{
	List *calls = calls_with_claims(keeper);
	List *claims = NIL;
	const ListCell *cell;

	foreach(cell, calls)
		claims = lappend(claims, ((Call *) lfirst(cell))->claim);
	for (int part = 0; part < ROSTER_PARTS; part++)
	{
		foreach_on_roster(claim, keeper->mailbox, part) claims = lappend(claims, claim);
	}
	list_sort(claims, earlier_place_first);

	index_start(keeper);
	foreach(cell, claims)
		memset(&((Claim *) lfirst(cell))->calls, 0,
			   offsetof(Claim, places) - offsetof(Claim, calls));
	foreach(cell, calls)
		adopt_call(keeper, lfirst(cell));
	foreach(cell, claims)
		adopt_claim(keeper, lfirst(cell));
	list_free(calls);
	list_free(claims);
}
