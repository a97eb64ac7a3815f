/*
 * confirm.c
 *		Answers decided requests, once the quorum has their commit.
 *
 * A request that runs out of time here, or whose caller has given up, may have
 * made a grant. If so it turns into an undo, which goes to the front of the
 * next batch. From that moment nobody may be told of the token, so any other
 * reply that names it is taken back too. This runs between batches and under
 * the mailbox's lock, under which callers also take their replies: a token is
 * either reported or withdrawn, never both.
 *
 * When there are few callers, WAL senders wake them directly, and each applies
 * the same test to its own request. That spares it a detour through the keeper,
 * which still does everything else, and looks in soon in any case.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/stats.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"
#include "lock/keeper/confirm.h"

/* For standbys beyond the configured quorum, whose progress sets no latch. */
#define STANDBY_POLL_INTERVAL MILLISECONDS(1)

#define CALLER_CONFIRM_PATIENCE MILLISECONDS(10)

typedef struct Pass
{
	Mailbox *mailbox;
	TimestampTz now;
	TimestampTz again_at;
	int quorum_failures;

	/* The requests of a batch share a position, so remember the last verdict. */
	XLogRecPtr judged;
	Quorum judged_quorum;
	bool reached;

	/* The earliest commit that is still awaited. */
	XLogRecPtr awaited;
	Quorum awaited_quorum;

	Tones tones;
	int wake_count;
} Pass;

/* Callers are woken after the mailbox is unlocked, since they need it at once. */
static PGPROC **to_wake;

static Pass
begin_pass(Mailbox *mailbox)
{
	if (to_wake == NULL)
		to_wake = (PGPROC **) MemoryContextAlloc(TopMemoryContext, sizeof(PGPROC *) * MaxBackends);
	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	return (Pass){.mailbox = mailbox, .now = lf_clock_now(), .again_at = NEVER};
}

static void
end_pass(const Pass *pass)
{
	LWLockRelease(&pass->mailbox->lock);
	if (pass->tones != NO_TONES)
		bell_ring(&pass->mailbox->bell, pass->tones);
	for (int i = 0; i < pass->wake_count; i++)
		SetLatch(&to_wake[i]->procLatch);
}

static void
answer(Pass *pass, Envelope *envelope)
{
	if (envelope->caller == NULL)
	{
		mailbox_remove(pass->mailbox, envelope);
		envelope_free(envelope);
		return;
	}
	mailbox_move(pass->mailbox, envelope, STAGE_ANSWERED);
	gather_note_answer(pass->mailbox, envelope, pass->now);
	if (envelope->tone != NO_TONES)
		pass->tones |= envelope->tone;
	else
		to_wake[pass->wake_count++] = envelope->caller;
}

/* A retry that is due to report the same token inherits the right to withdraw it. */
static bool
pass_grant_on(const Mailbox *mailbox, int64 token)
{
	for (Stage stage = STAGE_DECIDED; stage <= STAGE_ANSWERED; stage++)
	{
		foreach_envelope(other, mailbox, stage)
		{
			if (other->reply.token == token && other->request.operation == OP_ACQUIRE)
			{
				other->withdrawable = true;
				return true;
			}
		}
	}
	return false;
}

static void
decide_again(Pass *pass, Envelope *envelope)
{
	mailbox_move(pass->mailbox, envelope, STAGE_POSTED);
	pass->again_at = pass->now;
}

static void
recall_replies(Pass *pass, int64 token)
{
	for (Stage stage = STAGE_DECIDED; stage <= STAGE_ANSWERED; stage++)
	{
		foreach_envelope(other, pass->mailbox, stage)
		{
			if (other->reply.token == token)
				decide_again(pass, other);
		}
	}
}

static void
fail(Pass *pass, Envelope *envelope, Outcome outcome)
{
	int64 token = envelope->reply.token;

	pass->quorum_failures += !envelope->given_up;
	envelope->reply = (Reply){.outcome = outcome};
	if (envelope->withdrawable && pass_grant_on(pass->mailbox, token))
		envelope->withdrawable = false;
	if (token == 0 || !(envelope->withdrawable || envelope->moved_tie))
	{
		answer(pass, envelope);
		return;
	}

	envelope->request.operation = OP_UNDO;
	envelope->request.token = token;
	mailbox_move_to_front(pass->mailbox, envelope, STAGE_POSTED);
	pass->again_at = pass->now;
	if (envelope->withdrawable)
		recall_replies(pass, token);
}

static bool
is_confirmed(Pass *pass, const Envelope *envelope)
{
	if (XLogRecPtrIsInvalid(envelope->position))
		return true;
	if (envelope->position != pass->judged ||
		envelope->quorum.standbys != pass->judged_quorum.standbys ||
		envelope->quorum.configured != pass->judged_quorum.configured)
	{
		pass->judged = envelope->position;
		pass->judged_quorum = envelope->quorum;
		pass->reached = quorum_reached(envelope->quorum, envelope->position);
	}
	return pass->reached;
}

static TimestampTz
lease_end_of(const Envelope *envelope)
{
	return envelope->reply.token != 0 ? envelope->reply.expires_at : NEVER;
}

static bool
may_be_reported(Pass *pass, const Envelope *envelope)
{
	return !envelope->given_up && pass->now < lease_end_of(envelope) &&
		   is_confirmed(pass, envelope);
}

/* The caller has not given up, so it will cancel the alarm, under the lock that we hold. */
static bool
is_left_to_caller(const Pass *pass, Envelope *envelope)
{
	if (envelope->left_until == 0 && envelope->tone == NO_TONES &&
		!XLogRecPtrIsInvalid(envelope->caller_alarm) &&
		quorum_set_alarm(envelope->caller, envelope->quorum, envelope->caller_alarm))
		envelope->left_until = pass->now + CALLER_CONFIRM_PATIENCE;
	return pass->now < envelope->left_until;
}

static void
await_quorum(Pass *pass, Envelope *envelope)
{
	pass->again_at = Min(pass->again_at, Min(lease_end_of(envelope), envelope->confirm_by));
	if (is_left_to_caller(pass, envelope))
		pass->again_at = Min(pass->again_at, envelope->left_until);
	else if (XLogRecPtrIsInvalid(pass->awaited) || envelope->position < pass->awaited)
	{
		pass->awaited = envelope->position;
		pass->awaited_quorum = envelope->quorum;
	}
}

/* Returns false if the request has failed, which may have moved others on the list. */
static bool
review(Pass *pass, Envelope *envelope)
{
	Operation operation = envelope->request.operation;
	bool outdated = pass->now >= lease_end_of(envelope);
	bool in_time = pass->now < envelope->confirm_by;

	if (request_is_errand(&envelope->request) || may_be_reported(pass, envelope))
		answer(pass, envelope);
	else if (envelope->given_up || !in_time)
	{
		fail(pass, envelope, OUTCOME_UNCONFIRMED);
		return false;
	}
	else if (outdated && (operation == OP_IS_HELD || operation == OP_WATCH))
		decide_again(pass, envelope);
	else if (outdated)
	{
		fail(pass, envelope, OUTCOME_LEASE_TOO_SHORT);
		return false;
	}
	else
		await_quorum(pass, envelope);
	return true;
}

static bool
review_all(Pass *pass)
{
	foreach_envelope(envelope, pass->mailbox, STAGE_DECIDED)
	{
		if (!review(pass, envelope))
			return false;
	}
	return true;
}

TimestampTz
confirm_decided(Mailbox *mailbox)
{
	Pass pass = begin_pass(mailbox);

	while (!review_all(&pass))
		pass.awaited = InvalidXLogRecPtr;
	if (pass.quorum_failures > 0)
		lf_stats_add(mailbox->install, LF_STAT_QUORUM_FAILURES, pass.quorum_failures);
	end_pass(&pass);

	if (!XLogRecPtrIsInvalid(pass.awaited) &&
		!quorum_set_alarm(MyProc, pass.awaited_quorum, pass.awaited))
		return Min(pass.again_at, pass.now + STANDBY_POLL_INTERVAL);
	return pass.again_at;
}

void
confirm_own(Mailbox *mailbox, Envelope *envelope)
{
	Pass pass = {.mailbox = mailbox};

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	quorum_cancel_alarm();
	pass.now = lf_clock_now();
	if (envelope->stage == STAGE_DECIDED && !request_is_errand(&envelope->request) &&
		may_be_reported(&pass, envelope))
		mailbox_move(mailbox, envelope, STAGE_ANSWERED);
	LWLockRelease(&mailbox->lock);
}

void
fail_undecided(Mailbox *mailbox, const char *reason, bool all)
{
	Pass pass = begin_pass(mailbox);

	for (Stage stage = STAGE_POSTED; stage <= STAGE_OPEN; stage++)
	{
		foreach_envelope(envelope, mailbox, stage)
		{
			Reply *reply = &envelope->reply;

			if (!all && (envelope->seen || request_is_errand(&envelope->request)))
				continue;
			envelope_forget_decision(envelope);
			reply->outcome = OUTCOME_KEEPER_FAILED;
			memcpy(reply->text, reason,
				   pg_mbcliplen(reason, (int) strlen(reason), sizeof(reply->text) - 1));
			answer(&pass, envelope);
		}
	}
	end_pass(&pass);
}
