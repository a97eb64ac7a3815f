/*
 * operations.c
 *		What the keeper does with each kind of request.
 */
#include "postgres.h"

#include "utils/acl.h"

#include "lock/keeper/operations.h"
#include "lock/keeper/queue.h"
#include "lock/keeper/tokens.h"

/* A no reports an end, which no failover may take back afterwards. */
static void
deny(Batch *batch, Envelope *envelope, const Lease *lease)
{
	bool forgettable =
		lease->token != 0 && lease->token == envelope->request.token && !lease->claim.durable;

	batch_decide(batch, envelope, OUTCOME_NO, forgettable ? PROOF_NONE : PROOF_DURABLE_COMMITS);
}

/* Whether the caller may act on the grant. If not, the request has been decided. */
static bool
admit_holder(Batch *batch, Envelope *envelope, const Lease *lease)
{
	if (!lease_is_grant(lease, envelope->request.token, batch->now))
		deny(batch, envelope, lease);
	else if (!has_privs_of_role(envelope->request.claim.owner, lease->claim.owner))
		batch_decide(batch, envelope, OUTCOME_NOT_OWNER, PROOF_NONE);
	else
		return true;
	return false;
}

static void
end_grant(Batch *batch, Lock *lock, int64 min_hold)
{
	batch->counts[LF_STAT_RELEASES] += !lock->lease.released;
	lease_release(&lock->lease, min_hold, batch->now);
	lock->changed = true;
}

static void
retry_acquire(Batch *batch, Envelope *envelope, Lock *lock)
{
	const Request *request = &envelope->request;
	Claim *claim = &lock->lease.claim;

	lease_renew(&lock->lease, request->claim.ttl, batch->now);
	claim->durable |= request->claim.durable;
	if (request->ephemeral || claim->session != 0)
	{
		envelope->moved_tie = claim->session != request->claim.session;
		envelope->former_session = claim->session;
		claim->session = request->claim.session;
	}
	lock->changed = true;
	batch->counts[LF_STAT_RENEWALS]++;
	batch_vouch(batch, envelope, &lock->lease, proof_of_change(&lock->lease));
}

static void
force_release(Batch *batch, Envelope *envelope, Lock *lock)
{
	const Request *request = &envelope->request;

	if (lease_is_free(&lock->lease, batch->now) ||
		(request->has_token && request->token != lock->lease.token))
	{
		deny(batch, envelope, &lock->lease);
		return;
	}
	end_grant(batch, lock, 0);
	batch_decide(batch, envelope, OUTCOME_YES, proof_of_change(&lock->lease));
}

static void
run_errand(Batch *batch, Envelope *envelope, Lock *lock)
{
	const Request *request = &envelope->request;
	Lease *lease = &lock->lease;
	bool tied = lease->claim.session == request->claim.session;
	bool by_session = request->operation == OP_END_SESSION;

	if (lease_is_live(lease, batch->now) && (by_session ? tied : lease->token == request->token))
	{
		if (request->operation != OP_UNDO || envelope->withdrawable)
			end_grant(batch, lock, request->min_hold);
		else if (envelope->moved_tie && tied)
		{
			/* A retry that failed must not take the grant down with its session. */
			lease->claim.session = envelope->former_session;
			lock->changed = true;
		}
		batch->must_flush |= lock->changed && lease->claim.durable;
	}

	/* An undo keeps the outcome of the call that it cleans up after. */
	batch_decide(batch, envelope, envelope->reply.outcome, PROOF_NONE);
}

static void
apply_to_lock(Batch *batch, Envelope *envelope, Lock *lock)
{
	const Request *request = &envelope->request;
	Lease *lease = &lock->lease;

	switch (request->operation)
	{
		case OP_ACQUIRE:
			if (lease_is_live(lease, batch->now) && claim_repeats(&request->claim, &lease->claim))
				retry_acquire(batch, envelope, lock);
			else
				queue_add_waiter(lock, envelope);
			break;
		case OP_WATCH:
			queue_add_watcher(lock, envelope);
			break;
		case OP_RENEW:
			if (!admit_holder(batch, envelope, lease))
				break;
			lease_renew(lease, request->claim.ttl, batch->now);
			lock->changed = true;
			batch->counts[LF_STAT_RENEWALS]++;
			batch_vouch(batch, envelope, lease, proof_of_change(lease));
			break;
		case OP_RELEASE:
			if (!admit_holder(batch, envelope, lease))
				break;
			end_grant(batch, lock, request->min_hold);
			batch_decide(batch, envelope, OUTCOME_YES, proof_of_change(lease));
			break;
		case OP_MAY_RELEASE:
			if (admit_holder(batch, envelope, lease))
				batch_decide(batch, envelope, OUTCOME_YES, PROOF_NONE);
			break;
		case OP_FORCE_RELEASE:
			force_release(batch, envelope, lock);
			break;
		case OP_IS_HELD:
			if (lease_is_grant(lease, request->token, batch->now))
				batch_vouch(batch, envelope, lease, PROOF_NEW_COMMIT);
			else
				deny(batch, envelope, lease);
			break;
		default:
			run_errand(batch, envelope, lock);
			break;
	}
}

void
apply_request(Batch *batch, Envelope *envelope)
{
	const Request *request = &envelope->request;

	if (!request_is_errand(request))
	{
		envelope_forget_decision(envelope);
		if (envelope->given_up ||
			(!envelope->seen && batch->now > envelope->posted_at + envelope->timeout))
		{
			if (envelope->in_queue)
				(void) batch_lock(batch, request->name);
			batch_decide(batch, envelope, OUTCOME_NO_ANSWER, PROOF_NONE);
			return;
		}
	}

	if (request->operation == OP_ADVANCE_TOKENS)
		envelope->reply.counter = tokens_advance(request->token);
	if (request->operation == OP_ADVANCE_TOKENS || request->operation == OP_PING)
		batch_decide(batch, envelope, OUTCOME_YES, PROOF_NEW_COMMIT);
	else
		apply_to_lock(batch, envelope, batch_lock(batch, request->name));
}
