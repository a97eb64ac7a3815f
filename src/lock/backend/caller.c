/*
 * caller.c
 *		A backend's side of a call.
 *
 * A token reaches a caller in one way only, which is take_replies. Every other way
 * out goes through give_up. The keeper then takes the call off its claim, and
 * withdraws the claim's grants if no other call can still report them.
 *
 * The keeper watches deadlines, so that it can withdraw a grant before the
 * caller hears of the failure. The caller's own timer runs a little later, for
 * when the keeper is stuck or gone.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/snapmgr.h"

#include "common/catalog_version.h"
#include "common/compat.h"
#include "common/stats.h"
#include "lock/backend/caller.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"
#include "lock/ipc/launch.h"
#include "lock/ipc/wait_events.h"

#define DEADLINE_MARGIN MILLISECONDS(100)
#define LAUNCH_POLL_INTERVAL MILLISECONDS(10)

/* An interrupt, or the keeper's exit, can go unnoticed for this long at most. */
#define BELL_PATIENCE MILLISECONDS(10)

/* A backend waits only so long for the keeper where no interrupt can end the wait. */
#define EXIT_PATIENCE MILLISECONDS(200)
#define BACKGROUND_PATIENCE MILLISECONDS(1000)

/* Calls that are posted together, and whose replies are taken together. */
typedef struct Pending
{
	Mailbox *mailbox;
	Call **calls;
	int count;	  /* 0 once they are no longer ours */
	int answered; /* the calls before this one are */
	bool is_posted;
} Pending;

/* The arrival of this session's latest background call. */
static uint64 last_in_background;

Mailbox *
call_mailbox(void)
{
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot use locks on a standby"),
				errhint("Connect to the primary: list every host, and add "
						"target_session_attrs=primary."));
	lf_require_current_catalog();
	return mailbox_of(lf_current_install());
}

static void
unlock_and_wake_keeper(Mailbox *mailbox)
{
	PGPROC *keeper = mailbox->keeper;

	LWLockRelease(&mailbox->lock);
	if (keeper != NULL)
		SetLatch(&keeper->procLatch);
}

static void
post(Pending *pending, Stage stage, PGPROC *caller, uint64 *visit)
{
	Mailbox *mailbox = pending->mailbox;
	Call *first = pending->calls[0];
	bool is_brief = first->arguments.wait == 0 && !call_is_background(first);

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	for (int i = 0; i < pending->count; i++)
	{
		Call *call = pending->calls[i];

		mailbox_post(mailbox, call, stage, caller);
		if (call_is_background(call))
			last_in_background = call->arrival;
		call->own_background = last_in_background;
		if (visit != NULL)
			call->visit = *visit = *visit != 0 ? *visit : call->arrival;

		/* The calls of one batch are usually answered together, so they share a tone. */
		if (is_brief && mailbox->keeper != NULL)
			call->tone = bell_tone(mailbox->batches);
	}
	pending->is_posted = true;
	if (gather_note_post(mailbox, first))
		unlock_and_wake_keeper(mailbox);
	else
		LWLockRelease(&mailbox->lock);
}

/* It needs no lock, because only the caller can move a call on from that stage. */
static bool
is_answered(Pending *pending)
{
	while (pending->answered < pending->count &&
		   ((volatile Call *) pending->calls[pending->answered])->stage == STAGE_ANSWERED)
		pending->answered++;
	return pending->answered == pending->count;
}

/* Most calls are answered by the end of this. The others go on to sleep on their latch. */
static void
listen_for_bell(Pending *pending)
{
	Bell *bell = &pending->mailbox->bell;
	int64 until = lf_monotonic_now() + BELL_PATIENCE;
	uint32 rings;

	do
		rings = bell_rings(bell);
	while (!is_answered(pending) && !InterruptPending &&
		   bell_sleep(bell, rings, pending->calls[0]->tone, until, lf_wait_event(LF_WAIT_REPLY)));

	LWLockAcquire(&pending->mailbox->lock, LW_EXCLUSIVE);
	for (int i = 0; i < pending->count; i++)
		pending->calls[i]->tone = NO_TONES;
	LWLockRelease(&pending->mailbox->lock);
}

static bool
are_all_queued(const Pending *pending)
{
	for (int i = 0; i < pending->count; i++)
	{
		if (!call_is_queued(pending->calls[i]))
			return false;
	}
	return true;
}

/* Sees to it that a keeper comes. Returns when to look again. */
static TimestampTz
ensure_keeper(const Pending *pending, TimestampTz now)
{
	Mailbox *mailbox = pending->mailbox;
	TimestampTz needed_at = now;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	if (mailbox->keeper != NULL)
		needed_at = NEVER; /* it wakes us if it exits */
	else if (are_all_queued(pending))
		needed_at = mailbox->resume_at;
	LWLockRelease(&mailbox->lock);

	if (needed_at > now)
		return needed_at;
	launch_keeper(mailbox, now);
	return now + LAUNCH_POLL_INTERVAL;
}

/* Unlocks the mailbox. The keeper frees a call that it has yet to answer, or that has a claim. */
static void
unlock_and_let_go(Pending *pending)
{
	int finished = 0;

	for (int i = 0; i < pending->count; i++)
	{
		Call *call = pending->calls[i];

		if (call->stage == STAGE_ANSWERED && !call_has_claim(call))
		{
			mailbox_remove(pending->mailbox, call);
			pending->calls[finished++] = call;
		}
		else if (call->stage == STAGE_ANSWERED)
			mailbox_move(pending->mailbox, call, STAGE_TAKEN);
		call->caller = NULL;
	}
	pending->count = 0;
	LWLockRelease(&pending->mailbox->lock);
	for (int i = 0; i < finished; i++)
		call_free(pending->calls[i]);
}

/* Waits a little for the keeper to finish with the calls, then leaves them behind. */
static void
detach(Pending *pending, int64 patience)
{
	TimestampTz now = lf_clock_now();
	TimestampTz deadline = now + patience;

	while (!is_answered(pending) && now < deadline)
	{
		TimestampTz look_again = ensure_keeper(pending, now);

		if (WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_POSTMASTER_DEATH,
					  lf_milliseconds_until(Min(look_again, deadline), now),
					  lf_wait_event(LF_WAIT_REPLY)) &
			WL_POSTMASTER_DEATH)
			break;
		ResetLatch(MyLatch);
		now = lf_clock_now();
	}
	SetLatch(MyLatch); /* the wake-ups may have been meant for others too */

	LWLockAcquire(&pending->mailbox->lock, LW_EXCLUSIVE);
	unlock_and_let_go(pending);
}

static void
take_back(Mailbox *mailbox, Call *call)
{
	if (!call_has_failed(call))
		call->failure = OUTCOME_NO_ANSWER;
	if (call_is_unheard(call))
		mailbox->unheard_at = lf_clock_now();

	/* The keeper must hear of it only if the call is in its hands, or has a claim to leave. */
	if (call->stage != STAGE_OPEN && !call_has_claim(call))
		mailbox_move(mailbox, call, STAGE_ANSWERED);
	else if (call->stage != STAGE_POSTED)
		mailbox_move(mailbox, call, STAGE_POSTED);
}

static void
give_up(int code, Datum argument)
{
	Pending *pending = (Pending *) DatumGetPointer(argument);

	if (pending->count == 0)
		return;
	LWLockReleaseAll(); /* an error may have left us holding some */
	if (!pending->is_posted)
	{
		while (pending->count > 0)
			call_free(pending->calls[--pending->count]);
		return;
	}

	HOLD_INTERRUPTS();
	LWLockAcquire(&pending->mailbox->lock, LW_EXCLUSIVE);
	for (int i = 0; i < pending->count; i++)
		take_back(pending->mailbox, pending->calls[i]);
	pending->answered = 0;
	unlock_and_wake_keeper(pending->mailbox);

	detach(pending, EXIT_PATIENCE);
	RESUME_INTERRUPTS();
}

static void
observe_times(const Request *request, TimestampTz posted_at)
{
	const Arguments *arguments = &request->arguments;
	bool may_wait = arguments->wait != 0;
	TimestampTz decided_at = request->confirmation.decided_at;

	if (request->reply.outcome > OUTCOME_DONE)
		return;
	if (may_wait && arguments->operation == OP_ACQUIRE && !arguments->keeps_place)
		lf_observe(LF_HISTOGRAM_WAIT, decided_at - posted_at);
	if (request->confirmation.proof != PROOF_NONE)
		lf_observe(LF_HISTOGRAM_CONFIRM, lf_clock_now() - (may_wait ? decided_at : posted_at));
}

static void
copy_reply(const Call *call, Request *request)
{
	request->reply = call->reply;
	request->confirmation = call->confirmation;
	request->untied = call->untied;
	strlcpy(request->keeper_error, call->keeper_error, KEEPER_ERROR_SIZE);
	for (int i = 0; i < request->count; i++)
		request->items[i].succeeded = call->items[i].succeeded;
}

static void
take_replies(Pending *pending, Request **requests)
{
	TimestampTz posted_at = pending->calls[0]->posted_at;
	int count = pending->count;

	LWLockAcquire(&pending->mailbox->lock, LW_EXCLUSIVE);
	for (int i = 0; i < count; i++)
		copy_reply(pending->calls[i], requests[i]);
	gather_note_reply(pending->calls[0]);
	unlock_and_let_go(pending);
	for (int i = 0; i < count; i++)
		observe_times(requests[i], posted_at);
}

/* When to give up, and what to say then. */
typedef struct Deadline
{
	TimestampTz at;
	Outcome outcome;
	Quorum quorum;
} Deadline;

static Deadline
read_deadline(const Pending *pending)
{
	Deadline deadline = {.at = NEVER};

	LWLockAcquire(&pending->mailbox->lock, LW_SHARED);
	for (int i = 0; i < pending->count; i++)
	{
		const Call *call = pending->calls[i];
		TimestampTz at = lf_time_after(call->deadline, DEADLINE_MARGIN);

		if (call->stage == STAGE_ANSWERED || at >= deadline.at)
			continue;
		deadline = (Deadline){.at = at, .outcome = OUTCOME_NO_ANSWER};
		if (call->stage == STAGE_DECIDED || call_has_failed(call))
		{
			deadline.outcome = OUTCOME_UNCONFIRMED;
			deadline.quorum = call->confirmation.quorum;
		}
		else if (pending->mailbox->keeper == NULL && pending->mailbox->lacks_slot)
			deadline.outcome = OUTCOME_NO_WORKER_SLOT;
	}
	LWLockRelease(&pending->mailbox->lock);
	return deadline;
}

static void
note_client_gone(void)
{
	ClientConnectionLost = true;
	InterruptPending = true;
}

/* A backend does not otherwise notice, while it waits, that its client has died. */
static void
sleep_watching_client(long timeout, LfWait wait)
{
	WaitEvent event;

	ModifyWaitEvent(FeBeWaitSet, CLIENT_SOCKET_POSITION, WL_SOCKET_CLOSED, NULL);
	if (WaitEventSetWait(FeBeWaitSet, timeout, &event, 1, lf_wait_event(wait)) == 0)
		return;
	if (event.events & WL_POSTMASTER_DEATH)
		proc_exit(1);
	if (event.events & WL_SOCKET_CLOSED)
		note_client_gone();
}

/* Gives every request that reply, and takes the calls back. */
static void
fail_together(Pending *pending, Request **requests, Outcome outcome, Quorum quorum)
{
	for (int i = 0; i < pending->count; i++)
	{
		requests[i]->reply = (Reply){.outcome = outcome};
		requests[i]->confirmation.quorum = quorum;
		requests[i]->is_unserved = true;
	}
	give_up(0, PointerGetDatum(pending));
}

/*
 * Finds a call that has lacked the keeper or the quorum, and not merely been at fault
 * itself. It fails its whole visit, so no token of the others would reach the client.
 */
static const Call *
find_unserved(const Pending *pending)
{
	for (int i = 0; pending->calls[0]->visit != 0 && i < pending->count; i++)
	{
		const Call *call = pending->calls[i];
		Outcome outcome = call->reply.outcome;

		if (outcome == OUTCOME_UNCONFIRMED || outcome == OUTCOME_NO_ANSWER ||
			(outcome == OUTCOME_KEEPER_FAILED && call->failure != outcome))
			return call;
	}
	return NULL;
}

static void
take_replies_or_fail(Pending *pending, Request **requests)
{
	const Call *unserved = find_unserved(pending);

	if (unserved == NULL)
	{
		take_replies(pending, requests);
		return;
	}
	strlcpy(requests[0]->keeper_error, unserved->keeper_error, KEEPER_ERROR_SIZE);
	fail_together(pending, requests, unserved->reply.outcome, unserved->confirmation.quorum);
}

static void
await_replies(Pending *pending, Request **requests)
{
	const Arguments *arguments = &requests[0]->arguments;
	LfWait wait = arguments->wait == 0				   ? LF_WAIT_REPLY
				  : arguments->operation == OP_ACQUIRE ? LF_WAIT_QUEUE
													   : LF_WAIT_WATCH;
	bool watch_client = arguments->wait != 0 && whereToSendOutput == DestRemote &&
						FeBeWaitSet != NULL && WaitEventSetCanReportClosed();

	for (;;)
	{
		bool answered = is_answered(pending);
		TimestampTz now;
		Deadline deadline;
		TimestampTz look_again;
		long timeout;

		/* The client may have died just as its turn came. */
		if (answered && watch_client && !pq_check_connection())
			note_client_gone();
		CHECK_FOR_INTERRUPTS();
		if (answered)
		{
			take_replies_or_fail(pending, requests);
			return;
		}

		now = lf_clock_now();
		deadline = read_deadline(pending);
		if (is_answered(pending))
			continue;
		if (now >= deadline.at)
		{
			fail_together(pending, requests, deadline.outcome, deadline.quorum);
			return;
		}

		look_again = ensure_keeper(pending, now);
		timeout = lf_milliseconds_until(Min(look_again, deadline.at), now);
		if (watch_client)
			sleep_watching_client(timeout, wait);
		else
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout,
							 lf_wait_event(wait));
		ResetLatch(MyLatch);
	}
}

Call *
call_for(const Request *request)
{
	size_t name_bytes = request->detail != NULL ? strlen(request->detail) + 1 : 0;
	Call *call;

	for (int i = 0; i < request->count; i++)
		name_bytes += strlen(request->items[i].name) + 1;
	call = call_create(&request->arguments, request->count, name_bytes);
	for (int i = 0; i < request->count; i++)
		(void) call_add_item(call, request->items[i].name, request->items[i].token);
	Assert(call->count == request->count);
	if (request->detail != NULL)
		call_add_detail(call, request->detail);
	return call;
}

void
call_keeper_together(Request **requests, int count, uint64 *visit)
{
	Call *calls[MOST_CALLS_TOGETHER];
	Pending pending = {.mailbox = requests[0]->mailbox, .calls = calls};

	Assert(count <= MOST_CALLS_TOGETHER);

	/* The catalog snapshot would hold vacuum back, even where the caller has no other. */
	if (requests[0]->arguments.wait != 0)
		InvalidateCatalogSnapshot();

	/* Naming a wait event can fail, which must not happen while giving up. */
	(void) lf_wait_event(LF_WAIT_REPLY);

	PG_ENSURE_ERROR_CLEANUP(give_up, PointerGetDatum(&pending));
	{
		for (; pending.count < count; pending.count++)
			calls[pending.count] = call_for(requests[pending.count]);
		post(&pending, STAGE_POSTED, MyProc, visit);
		if (calls[0]->tone != NO_TONES)
			listen_for_bell(&pending);
		await_replies(&pending, requests);
	}
	PG_END_ENSURE_ERROR_CLEANUP(give_up, PointerGetDatum(&pending));
}

void
call_keeper(Request *request)
{
	call_keeper_together(&request, 1, NULL);
}

void
call_in_background(Mailbox *mailbox, Call *call, Stage stage, bool wait)
{
	Pending pending = {.mailbox = mailbox, .calls = &call, .count = 1};

	post(&pending, stage, wait ? MyProc : NULL, NULL);
	if (wait)
		detach(&pending, proc_exit_inprogress ? EXIT_PATIENCE : BACKGROUND_PATIENCE);
}
