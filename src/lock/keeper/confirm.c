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
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/stats.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"
#include "lock/keeper/confirm.h"

/* For standbys that the server itself does not wait for, whose progress sets no latch. */
#define STANDBY_POLL_INTERVAL MILLISECONDS(1)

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
answer(Pass *pass, Request *request)
{
	if (request->caller == NULL)
	{
		mailbox_remove(pass->mailbox, request);
		request_free(request);
		return;
	}
	mailbox_move(pass->mailbox, request, STAGE_ANSWERED);
	gather_note_answer(pass->mailbox, request, pass->now);
	if (request->tone != NO_TONES)
		pass->tones |= request->tone;
	else
		to_wake[pass->wake_count++] = request->caller;
}

/* A retry that is due to report the same grants inherits the right to withdraw them. */
static bool
pass_grants_on(const Mailbox *mailbox, const Request *request, int64 token)
{
	for (Stage stage = STAGE_DECIDED; stage <= STAGE_ANSWERED; stage++)
	{
		foreach_request(other, mailbox, stage)
		{
			if (other->reply.token == token && other->arguments.operation == OP_ACQUIRE &&
				request_successes(other) == request_successes(request))
			{
				other->withdrawable = true;
				return true;
			}
		}
	}
	return false;
}

static void
decide_again(Pass *pass, Request *request)
{
	mailbox_move(pass->mailbox, request, STAGE_POSTED);
	pass->again_at = pass->now;
}

static void
recall_replies(Pass *pass, int64 token)
{
	for (Stage stage = STAGE_DECIDED; stage <= STAGE_ANSWERED; stage++)
	{
		foreach_request(other, pass->mailbox, stage)
		{
			if (request_reports(other, token))
				decide_again(pass, other);
		}
	}
}

static void
fail(Pass *pass, Request *request, Outcome outcome)
{
	int64 token = request->reply.token;

	pass->quorum_failures += !request->given_up;
	request->reply = (Reply){.outcome = outcome};
	if (token == 0 || !request->withdrawable || pass_grants_on(pass->mailbox, request, token))
	{
		request->withdrawable = false;
		answer(pass, request);
		return;
	}

	request->arguments.operation = OP_UNDO;
	mailbox_move_to_front(pass->mailbox, request, STAGE_POSTED);
	pass->again_at = pass->now;
	recall_replies(pass, token);
}

static bool
is_confirmed(Pass *pass, const Request *request)
{
	if (XLogRecPtrIsInvalid(request->position))
		return true;
	if (request->position != pass->judged || !quorum_equals(request->quorum, pass->judged_quorum))
	{
		pass->judged = request->position;
		pass->judged_quorum = request->quorum;
		pass->reached = quorum_reached(request->quorum, request->position);
	}
	return pass->reached;
}

static TimestampTz
lease_end_of(const Request *request)
{
	return request->reply.token != 0 ? request->reply.expires_at : NEVER;
}

static bool
may_be_reported(Pass *pass, const Request *request)
{
	return !request->given_up && pass->now < lease_end_of(request) && is_confirmed(pass, request);
}

static void
await_quorum(Pass *pass, Request *request)
{
	pass->again_at = Min(pass->again_at, Min(lease_end_of(request), request->confirm_by));
	if (XLogRecPtrIsInvalid(pass->awaited) || request->position < pass->awaited)
	{
		pass->awaited = request->position;
		pass->awaited_quorum = request->quorum;
	}
}

/* Returns false if the request has failed, which may have moved others on the list. */
static bool
review(Pass *pass, Request *request)
{
	Operation operation = request->arguments.operation;
	bool outdated = pass->now >= lease_end_of(request);
	bool in_time = pass->now < request->confirm_by;

	if (request_is_background(request) || may_be_reported(pass, request))
		answer(pass, request);
	else if (request->given_up || !in_time)
	{
		fail(pass, request, OUTCOME_UNCONFIRMED);
		return false;
	}
	else if (outdated && (operation == OP_IS_HELD || operation == OP_WATCH))
		decide_again(pass, request);
	else if (outdated)
	{
		fail(pass, request, OUTCOME_LEASE_TOO_SHORT);
		return false;
	}
	else
		await_quorum(pass, request);
	return true;
}

static bool
review_all(Pass *pass)
{
	foreach_request(request, pass->mailbox, STAGE_DECIDED)
	{
		if (!review(pass, request))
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
		!quorum_request_wakeup(pass.awaited_quorum, pass.awaited))
		return Min(pass.again_at, pass.now + STANDBY_POLL_INTERVAL);
	return pass.again_at;
}

void
fail_undecided(Mailbox *mailbox, const char *reason, bool all)
{
	Pass pass = begin_pass(mailbox);

	for (Stage stage = STAGE_BACKLOG; stage <= STAGE_OPEN; stage++)
	{
		foreach_request(request, mailbox, stage)
		{
			Reply *reply = &request->reply;

			if (!all && (request->seen || request_is_background(request)))
				continue;
			request_forget_decision(request);
			reply->outcome = OUTCOME_KEEPER_FAILED;
			memcpy(reply->text, reason,
				   pg_mbcliplen(reason, (int) strlen(reason), sizeof(reply->text) - 1));
			answer(&pass, request);
		}
	}
	end_pass(&pass);
}
