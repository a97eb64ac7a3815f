/*
 * queue.c
 *		Those who wait for a lock, and those who watch it.
 *
 * Every acquire joins the queue, even one that will not wait, and grants are
 * made only to its head: that is why nobody can jump it. A batch serves each
 * queue once, after all its other requests, so a release and the next grant
 * share a commit. Callers who stay in the queue are not woken.
 */
#include "postgres.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/guard_registry.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"

/* A guarded commit is normally over by then. */
#define GUARD_RECHECK_INTERVAL MILLISECONDS(2)

#define queued_envelope(node) dlist_container(Envelope, queue_link, node)

void
queue_add_waiter(Lock *lock, Envelope *envelope)
{
	dlist_node *successor = &lock->waiters.head;
	dlist_iter iter;

	if (envelope->request.claim.request_id[0] != '\0')
	{
		dlist_foreach(iter, &lock->waiters)
		{
			const Envelope *original = queued_envelope(iter.cur);

			if (claim_repeats(&envelope->request.claim, &original->request.claim))
			{
				envelope->place = original->place;
				envelope->request.ephemeral |= original->request.ephemeral;
				successor = iter.cur;
				break;
			}
		}
	}
	dlist_insert_before(successor, &envelope->queue_link);
	envelope->in_queue = true;
}

void
queue_add_watcher(Lock *lock, Envelope *envelope)
{
	dlist_push_tail(&lock->watchers, &envelope->queue_link);
	envelope->in_queue = true;
}

/* Those who have given up are on their way out, in a later batch. */
static Envelope *
next_in_line(Lock *lock)
{
	dlist_iter iter;

	dlist_foreach(iter, &lock->waiters)
	{
		if (!queued_envelope(iter.cur)->given_up)
			return queued_envelope(iter.cur);
	}
	return NULL;
}

static void
grant(Batch *batch, Lock *lock, Envelope *envelope)
{
	const Request *request = &envelope->request;
	Lease *lease = &lock->lease;

	lease_grant(lease, &request->claim, tokens_next(request->claim.durable, &batch->must_flush),
				batch->now);
	if (!request->ephemeral)
		lease->claim.session = 0;
	lock->changed = lock->granted = true;
	batch->counts[LF_STAT_GRANTS]++;
	envelope->withdrawable = true;
	batch_vouch(batch, envelope, lease, proof_of_change(lease));
}

/* The call that a retry replaced may still be there. It shares the grant. */
static void
share_grant(Batch *batch, Lock *lock, Envelope *envelope)
{
	const Claim *claim = &envelope->request.claim;

	lease_renew(&lock->lease, claim->ttl, batch->now);
	lock->lease.claim.durable |= claim->durable;
	batch_vouch(batch, envelope, &lock->lease, proof_of_change(&lock->lease));
}

static void
refuse(Batch *batch, Envelope *envelope, const Lease *lease)
{
	Reply *reply = &envelope->reply;

	reply->expires_at = lease->expires_at;
	reply->held_back = lease->released;
	strlcpy(reply->text, lease->claim.holder, sizeof(reply->text));
	batch->counts[LF_STAT_REFUSALS]++;
	batch_decide(batch, envelope, OUTCOME_NO, PROOF_NONE);
}

static void
serve_waiters(Batch *batch, Lock *lock)
{
	const Lease *lease = &lock->lease;
	dlist_mutable_iter iter;

	if (lease_is_free(lease, batch->now))
	{
		Envelope *next = next_in_line(lock);

		if (next != NULL && guards_permit_grant(batch->mailbox->install, lock->name))
			grant(batch, lock, next);
		else
			lock->alarm_at = batch->now + GUARD_RECHECK_INTERVAL;
	}

	dlist_foreach_modify(iter, &lock->waiters)
	{
		Envelope *envelope = queued_envelope(iter.cur);

		if (envelope->given_up)
			continue;
		if (lock->granted && claim_repeats(&envelope->request.claim, &lease->claim))
			share_grant(batch, lock, envelope);
		else if (batch->now < envelope->wait_until)
			lock->alarm_at = Min(lock->alarm_at, envelope->wait_until);
		else if (!lease_is_free(lease, batch->now))
			refuse(batch, envelope, lease);
		else if (batch->now >= envelope->wait_until + envelope->timeout)
			batch_decide(batch, envelope, OUTCOME_GUARDED, PROOF_NONE);
	}
}

static void
serve_watchers(Batch *batch, Lock *lock)
{
	const Lease *lease = &lock->lease;
	bool live = lease_is_live(lease, batch->now);
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &lock->watchers)
	{
		Envelope *envelope = queued_envelope(iter.cur);
		const Request *request = &envelope->request;
		bool as_known =
			live ? request->has_token && request->token == lease->token : !request->has_token;

		if (envelope->given_up)
			continue;
		if (as_known && batch->now < envelope->wait_until)
			lock->alarm_at = Min(lock->alarm_at, envelope->wait_until);
		else if (live)
			batch_vouch(batch, envelope, lease,
						lease->claim.durable ? PROOF_DURABLE_COMMITS : PROOF_ALL_COMMITS);
		else
			batch_decide(batch, envelope, OUTCOME_NO, PROOF_DURABLE_COMMITS);
	}
}

void
queue_serve(Batch *batch, Lock *lock)
{
	lock->alarm_at = NEVER;
	if (!dlist_is_empty(&lock->waiters))
		serve_waiters(batch, lock);
	serve_watchers(batch, lock);
	if (!lease_is_free(&lock->lease, batch->now))
		lock->alarm_at = Min(lock->alarm_at, lock->lease.expires_at);
}
