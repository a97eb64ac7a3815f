/*
 * confirm.c
 *		Answers decided calls, once the quorum has their commit.
 *
 * This runs between batches, and an answer is final. An acquire that fails here
 * is posted again instead, so that a batch takes it off its claim.
 *
 * A watch, an is_held, a renewal or a withdraw can name a token that is still on
 * its claim. Its answer then makes that grant stand. If the claim has gone since,
 * and a grant has been taken back, the call is decided again.
 */
#include "postgres.h"

#include "lock/ipc/gather.h"
#include "lock/keeper/claims.h"
#include "lock/keeper/confirm.h"

/* The progress of a standby that the server itself does not wait for sets no latch. */
#define STANDBY_POLL_INTERVAL MILLISECONDS(1)

typedef struct Pass
{
	Keeper *keeper;
	TimestampTz now;
	TimestampTz again_at;
	int quorum_failures;

	/* The calls of a batch share a position, so the last verdict is kept. */
	Confirmation judged;
	bool reached;

	Confirmation awaited; /* the earliest that the quorum has yet to reach */
	Tones tones;
	int wake_count;
} Pass;

static Pass
begin_pass(Keeper *keeper, TimestampTz now)
{
	LWLockAcquire(&keeper->mailbox->lock, LW_EXCLUSIVE);
	return (Pass){.keeper = keeper, .now = now, .again_at = NEVER};
}

/* The callers are woken after the mailbox is unlocked, because they need it at once. */
static void
end_pass(const Pass *pass)
{
	Mailbox *mailbox = pass->keeper->mailbox;

	LWLockRelease(&mailbox->lock);
	if (pass->tones != NO_TONES)
		bell_ring(&mailbox->bell, pass->tones);
	for (int i = 0; i < pass->wake_count; i++)
	{
		int process = pass->keeper->to_wake[i];

		pass->keeper->is_to_wake[process] = false;
		SetLatch(&GetPGProcByNumber(process)->procLatch);
	}
}

static void
answer(Pass *pass, Call *call)
{
	Mailbox *mailbox = pass->keeper->mailbox;

	if (call->caller == NULL)
	{
		Assert(!call_has_claim(call));
		mailbox_remove(mailbox, call);
		call_free(call);
		return;
	}
	mailbox_move(mailbox, call, STAGE_ANSWERED);
	gather_note_answer(mailbox, call, pass->now);
	if (call->tone != NO_TONES)
		pass->tones |= call->tone;
	else if (!pass->keeper->is_to_wake[call->process])
	{
		pass->keeper->is_to_wake[call->process] = true;
		pass->keeper->to_wake[pass->wake_count++] = call->process;
	}
}

static void
post_again(Pass *pass, Call *call)
{
	call->deadline = call_has_failed(call) ? call->deadline : call_last_moment(call);
	mailbox_move(pass->keeper->mailbox, call, STAGE_POSTED);
	pass->again_at = pass->now;
}

static void
fail(Pass *pass, Call *call, Outcome outcome)
{
	pass->quorum_failures += !call_has_failed(call);
	call->failure = outcome;
	call_forget_decision(call);
	call->reply.outcome = outcome;
	if (call_has_claim(call))
		post_again(pass, call);
	else
		answer(pass, call);
}

static bool
is_confirmed(Pass *pass, const Confirmation *confirmation)
{
	if (XLogRecPtrIsInvalid(confirmation->position))
		return true;
	if (confirmation->position != pass->judged.position ||
		!quorum_equals(confirmation->quorum, pass->judged.quorum))
	{
		pass->judged = *confirmation;
		pass->reached = quorum_reached(confirmation->quorum, confirmation->position);
	}
	return pass->reached;
}

static bool
may_be_withdrawn(Keeper *keeper, const Call *call)
{
	const Confirmation *confirmation = &call->confirmation;

	return confirmation->unreported > 0 &&
		   confirmation->withdrawals != keeper->mailbox->withdrawals &&
		   confirmation->unreported > claims_unreported_in(keeper, call, false);
}

/* From this time on, the call must fail or be decided again. */
static TimestampTz
good_until(const Call *call)
{
	/* The next batch must find a background call among the posted, or an acquire could pass it. */
	if (call->reply.outcome == OUTCOME_NONE)
		return call->confirmation.decided_at + (call_is_background(call) ? 0 : RECHECK_INTERVAL);
	return call->reply.token != 0 ? call->reply.expires_at : NEVER;
}

static void
await(Pass *pass, const Call *call)
{
	XLogRecPtr position = call->confirmation.position;

	pass->again_at = Min(pass->again_at, Min(good_until(call), call->deadline));
	if (!XLogRecPtrIsInvalid(position) &&
		(XLogRecPtrIsInvalid(pass->awaited.position) || position < pass->awaited.position))
		pass->awaited = call->confirmation;
}

static void
review(Pass *pass, Call *call)
{
	const Confirmation *confirmation = &call->confirmation;
	Operation operation = call->arguments.operation;
	bool is_stale = pass->now >= good_until(call) || may_be_withdrawn(pass->keeper, call);
	bool promises_lease =
		call->reply.token != 0 && (operation == OP_ACQUIRE || operation == OP_RENEW);

	if (call_has_failed(call))
		fail(pass, call, call->failure);
	else if (!is_stale && call->reply.outcome != OUTCOME_NONE && is_confirmed(pass, confirmation))
	{
		if (confirmation->unreported > 0)
			(void) claims_unreported_in(pass->keeper, call, true);
		answer(pass, call);
	}
	else if (pass->now >= call->deadline && !call_is_background(call))
		fail(pass, call, OUTCOME_UNCONFIRMED);
	else if (promises_lease && pass->now >= call->reply.expires_at)
		fail(pass, call, OUTCOME_LEASE_TOO_SHORT);
	else if (is_stale)
		post_again(pass, call);
	else
		await(pass, call);
}

TimestampTz
confirm_decided(Keeper *keeper, TimestampTz now)
{
	Pass pass = begin_pass(keeper, now);

	foreach_call(call, keeper->mailbox, STAGE_DECIDED)
		review(&pass, call);
	if (pass.quorum_failures > 0)
		lf_stats_add(keeper->mailbox->install, LF_STAT_QUORUM_FAILURES, pass.quorum_failures);
	end_pass(&pass);

	if (!XLogRecPtrIsInvalid(pass.awaited.position) &&
		!quorum_request_wakeup(pass.awaited.quorum, pass.awaited.position))
		return Min(pass.again_at, now + STANDBY_POLL_INTERVAL);
	return pass.again_at;
}

void
fail_undecided(Keeper *keeper, const char *reason, bool all, TimestampTz now)
{
	Pass pass = begin_pass(keeper, now);

	for (Stage stage = STAGE_BACKLOG; stage <= STAGE_OPEN; stage++)
	{
		foreach_call(call, keeper->mailbox, stage)
		{
			if (!all && (call_has_claim(call) || call_is_background(call)))
				continue;
			if (call_has_claim(call))
				claim_discard(keeper, call);
			call_forget_decision(call);
			call->reply.outcome = OUTCOME_KEEPER_FAILED;
			call_note_keeper_error(call, reason);
			answer(&pass, call);
		}
	}
	end_pass(&pass);
}
