/*
 * admission.c
 *		Decides an acquire: grants it, refuses it, or lets it wait.
 *
 * One lock, a set, any of a list, shared or exclusive, with a run or without:
 * each is a request that wants so many of its items. Every acquire joins the
 * queues, even one that will not wait, and only a queue's head can be granted
 * the lock. That is why nobody can jump it.
 *
 * A waiter is examined whenever a batch touches one of its locks. Its other
 * locks are judged by what is remembered of them, so that a long list costs no
 * reading of rows.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "lock/ipc/clock.h"
#include "lock/keeper/admission.h"
#include "lock/keeper/grants.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"
#include "lock/model/policies.h"

/* A guarded commit is normally over by then. */
#define IMMINENT_RECHECK_INTERVAL MILLISECONDS(2)

/* How near a request is to being granted; worst first. */
typedef enum Prospect
{
	PROSPECT_BLOCKED,  /* by a holder, or by an earlier waiter */
	PROSPECT_IMMINENT, /* but for a guarded commit, or a waiter who has only that in the way */
	PROSPECT_READY
} Prospect;

bool
passes_policy(Batch *batch, Request *request, const RequestItem *item, int64 duration)
{
	const Policy *policy = policy_for(item_name(item));
	Operation operation = request->arguments.operation;
	Outcome outcome;

	if ((operation == OP_ACQUIRE || operation == OP_RENEW) &&
		!policy_admits_role(policy, request->arguments.terms.owner))
		outcome = OUTCOME_ROLE_NOT_ADMITTED;
	else if (policy->max_ttl > 0 && duration > policy->max_ttl)
		outcome = OUTCOME_OVER_MAX_TTL;
	else
		return true;

	request_forget_decision(request);
	request->reply.item = (int32) (item - request->items);
	request->reply.number = policy->max_ttl;
	queue_decide(batch, request, outcome);
	return false;
}

static bool
passes_policies(Batch *batch, Request *request)
{
	foreach_item(item, request)
	{
		if (!passes_policy(batch, request, item, request->arguments.terms.ttl))
			return false;

		/* A grant that a crash forgot would leave no delay behind. */
		request->arguments.terms.durable |= policy_for(item_name(item))->delay > 0;
	}
	return true;
}

static int
most_wanted(const Request *request)
{
	return request->arguments.wanted == ALL_ITEMS ? request->count : request->arguments.wanted;
}

static void
unselect_all(Request *request)
{
	foreach_item(item, request)
		item->succeeded = false;
}

/*
 * Selects the items that the call which this one repeats was granted, all under
 * one token. A waiter has found none before, so only this batch's can be new.
 */
static bool
select_repeated(const Batch *batch, Request *request)
{
	TimestampTz since = request->has_slept ? batch->at.now : DT_NOBEGIN;
	int64 token = 0;
	int selected = 0;

	if (request->arguments.terms.request_id[0] == '\0')
		return false;
	foreach_item(item, request)
	{
		const Grant *grant = NULL;

		if (item->lock->checked_out)
			grant = holders_find_repeated(&item->lock->holders, &request->arguments.terms, since);
		if (grant != NULL && (token == 0 || token == grant->lease.token))
		{
			token = item->token = grant->lease.token;
			item->succeeded = true;
			if (++selected == most_wanted(request))
				return true;
		}
		else if (request->arguments.wanted == ALL_ITEMS)
		{
			unselect_all(request);
			return false;
		}
	}
	return selected > 0;
}

static bool
is_held(Batch *batch, const RequestItem *item)
{
	Lock *lock = item->lock;

	if (!lock_is_current(batch, lock))
		(void) batch_lock(batch, lock);
	return !holders_admit(&lock->holders, &item->request->arguments.terms);
}

/* Leaves the guards aside. Brings *wake_at forward to when the answer may change by itself. */
static Prospect
prospect_of(Batch *batch, const RequestItem *item, TimestampTz *wake_at)
{
	const Request *head;

	if (is_held(batch, item))
	{
		*wake_at = Min(*wake_at, item->lock->next_end);
		return PROSPECT_BLOCKED;
	}
	head = queue_head(item->lock);
	if (head == item->request)
		return PROSPECT_READY;
	return head != NULL && head->imminent ? PROSPECT_IMMINENT : PROSPECT_BLOCKED;
}

static Prospect
select_if_permitted(Batch *batch, RequestItem *item)
{
	item->succeeded =
		grant_is_permitted(batch, batch_lock(batch, item->lock), &item->request->arguments.terms);
	return item->succeeded ? PROSPECT_READY : PROSPECT_IMMINENT;
}

static Prospect
select_all(Batch *batch, Request *request, TimestampTz *wake_at)
{
	Prospect worst = PROSPECT_READY;

	foreach_item(item, request)
	{
		Prospect prospect = prospect_of(batch, item, wake_at);

		if (prospect == PROSPECT_BLOCKED)
			return prospect;
		worst = Min(worst, prospect);
	}
	foreach_item(item, request)
	{
		if (worst == PROSPECT_READY)
			worst = select_if_permitted(batch, item);
	}
	if (worst != PROSPECT_READY)
		unselect_all(request);
	return worst;
}

static Prospect
select_any(Batch *batch, Request *request, TimestampTz *wake_at)
{
	Prospect best = PROSPECT_BLOCKED;
	int selected = 0;

	foreach_item(item, request)
	{
		Prospect prospect = prospect_of(batch, item, wake_at);

		if (prospect == PROSPECT_READY)
			prospect = select_if_permitted(batch, item);
		best = Max(best, prospect);
		selected += item->succeeded;
		if (selected == most_wanted(request))
			break;
	}
	return best;
}

static void
grant_selected(Batch *batch, Request *request)
{
	Terms terms = request->arguments.terms;
	int64 token = tokens_next(batch, terms.durable);

	if (!request->arguments.ephemeral)
		terms.session = 0;
	foreach_item(item, request)
	{
		const Grant *grant;

		if (!item->succeeded)
			continue;
		grant = grant_make(batch, item->lock, &terms, token);
		item->token = token;
		grant_report(batch, request, grant, proof_of_change(grant));
	}
	request->withdrawable = true;
}

static void
repeat_selected(Batch *batch, Request *request)
{
	const Terms *asked = &request->arguments.terms;

	foreach_item(item, request)
	{
		Grant *grant;
		Terms *terms;

		if (!item->succeeded)
			continue;
		grant = holders_find_live(&item->lock->holders, item->token);
		terms = &grant->lease.terms;
		terms->durable |= asked->durable;

		/* Among calls that queued together, the latest chooses the default of renewals. */
		if (grant->lease.acquired_at == batch->at.now)
			terms->ttl = asked->ttl;
		grant_renew(batch, grant, asked->ttl);

		/* Nobody can tell which of the two connections has the holder, so neither may end it. */
		if (terms->session != 0 && terms->session != asked->session)
		{
			terms->session = 0;
			request->untied = true;
		}
		grant_report(batch, request, grant, proof_of_change(grant));
	}
}

/* A grant that is held back, since that bars everyone; else the newest. */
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
explain_refusal(Batch *batch, Request *request)
{
	Reply *reply = &request->reply;

	reply->obstacle = OBSTACLE_QUEUE;
	foreach_item(item, request)
	{
		if (is_held(batch, item))
		{
			const Lease *lease = obstacle_among(&item->lock->holders);

			reply->item = (int32) (item - request->items);
			reply->obstacle = !lease->released ? OBSTACLE_GRANT
							  : lease->delayed ? OBSTACLE_DELAY
											   : OBSTACLE_MIN_HOLD;
			reply->holders = list_length(item->lock->holders.grants);
			reply->expires_at = lease_end(lease, batch->at);
			strlcpy(reply->text, lease->terms.holder, sizeof(reply->text));
			return;
		}
		if (queue_head(item->lock) != request)
			reply->item = (int32) (item - request->items);
	}
}

static void
wait_or_refuse(Batch *batch, Request *request, TimestampTz wake_at)
{
	TimestampTz now = batch->at.now;

	if (request->imminent && now < lf_time_after(request->wait_until, request->timeout))
		queue_sleep(request, now + IMMINENT_RECHECK_INTERVAL);
	else if (request->imminent)
		queue_decide(batch, request, OUTCOME_GUARDED);
	else if (now < request->wait_until)
		queue_sleep(request, Min(wake_at, request->wait_until));
	else
	{
		explain_refusal(batch, request);
		batch->counts[LF_STAT_REFUSALS]++;
		queue_decide(batch, request, OUTCOME_NO);
	}
}

/*
 * Whether the request may go on. Call it after the guards have been asked: by
 * then a completion under an earlier grant is visible, or can never commit.
 */
static bool
run_is_open(Batch *batch, Request *request, bool repeats)
{
	RunRecord record;

	if (!ConditionalLockRelationOid(lf_relation_oid(LF_RUNS), RowExclusiveLock))
	{
		/*
		 * It could be locked for long, so wait like a call that the keeper has yet to reach. But
		 * not a retry that has found its grant: a sweep could report that ahead of its undo.
		 */
		unselect_all(request);
		request->imminent = false;
		if (!repeats && batch->at.now < lf_time_after(request->wait_until, request->timeout))
			queue_sleep(request, batch->at.now + IMMINENT_RECHECK_INTERVAL);
		else
			queue_decide(batch, request, OUTCOME_NO_ANSWER);
		return false;
	}
	if (!runs_find(item_name(&request->items[0]), request->arguments.run, &record) ||
		record.keep_until <= batch->at.now)
		return true;

	/* The completion may be unconfirmed, but not once a later commit is confirmed. */
	unselect_all(request);
	require_proof(request, PROOF_NEW_COMMIT);
	queue_decide(batch, request, OUTCOME_DONE);
	return false;
}

void
examine_acquire(Batch *batch, Request *request)
{
	TimestampTz wake_at = NEVER;
	Prospect prospect = PROSPECT_READY;
	bool repeats;

	if (!request->has_slept && !passes_policies(batch, request))
		return;
	repeats = select_repeated(batch, request);
	if (!repeats)
		prospect = request->arguments.wanted == ALL_ITEMS ? select_all(batch, request, &wake_at)
														  : select_any(batch, request, &wake_at);
	if (request->arguments.run[0] != '\0' && !run_is_open(batch, request, repeats))
		return;

	request->imminent = prospect == PROSPECT_IMMINENT;
	if (prospect != PROSPECT_READY)
	{
		wait_or_refuse(batch, request, wake_at);
		return;
	}

	/* The caller may have lost a role during the wait, or by a guarded commit just now. */
	if ((batch_refresh_rights(batch) || request->has_slept) && !passes_policies(batch, request))
		return;
	if (repeats)
		repeat_selected(batch, request);
	else
		grant_selected(batch, request);
	require_proof(request, tokens_proof(batch));
	queue_decide(batch, request, OUTCOME_YES);
}
