/*
 * call.c
 *		A backend's side of a request.
 *
 * A token reaches a caller in one way only: take_reply finds its request
 * answered. Every other way out goes through give_up, after which the keeper
 * takes back whatever the request was granted.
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
#include "lock/backend/call.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"
#include "lock/ipc/launch.h"
#include "lock/ipc/wait_events.h"

#define DEADLINE_MARGIN MILLISECONDS(100)
#define LAUNCH_POLL_INTERVAL MILLISECONDS(10)

/* The longest that an interrupt, or the keeper's exit, can go unnoticed. */
#define BELL_PATIENCE MILLISECONDS(10)

/* How long we stay for the keeper where no interrupt can end the wait. */
#define EXIT_PATIENCE MILLISECONDS(200)
#define BACKGROUND_PATIENCE MILLISECONDS(1000)

typedef struct Pending
{
	Mailbox *mailbox;
	Request *request; /* NULL once it is no longer ours */
} Pending;

/* The arrival of this session's latest request in the backlog. */
static uint64 last_in_backlog;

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

/* A retry waits for whatever its original waits for, or the two would change roles. */
static uint64
backlog_ahead_of(const Mailbox *mailbox, const Request *request)
{
	uint64 follows = last_in_backlog < request->arrival ? last_in_backlog : 0;

	if (mailbox_first(mailbox, STAGE_BACKLOG) == NULL)
		return 0;
	foreach_request(other, mailbox, STAGE_POSTED)
	{
		if (terms_repeat(&request->arguments.terms, &other->arguments.terms))
			follows = Max(follows, other->follows);
	}
	return follows;
}

static void
post(const Pending *pending, Stage stage, PGPROC *caller)
{
	Mailbox *mailbox = pending->mailbox;
	Request *request = pending->request;
	bool is_brief = request->arguments.wait == 0 && !request_is_background(request);

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox_post(mailbox, request, stage, caller);
	if (stage == STAGE_BACKLOG)
		last_in_backlog = request->arrival;
	else if (request->arguments.operation == OP_ACQUIRE)
		request->follows = backlog_ahead_of(mailbox, request);

	/* Those who share a batch are usually answered together, so they share a tone. */
	if (is_brief && mailbox->keeper != NULL)
		request->tone = bell_tone(mailbox->batches);
	if (gather_note_post(mailbox, request))
		unlock_and_wake_keeper(mailbox);
	else
		LWLockRelease(&mailbox->lock);
}

/* Only a hint: the stage is read without the lock. */
static bool
seems_answered(const Pending *pending)
{
	return ((volatile Request *) pending->request)->stage == STAGE_ANSWERED;
}

/* Most calls are answered by the end of this. The others go on to sleep on their latch. */
static void
listen_for_bell(const Pending *pending)
{
	Bell *bell = &pending->mailbox->bell;
	int64 until = lf_monotonic_now() + BELL_PATIENCE;
	uint32 rings;

	do
		rings = bell_rings(bell);
	while (!seems_answered(pending) && !InterruptPending &&
		   bell_sleep(bell, rings, pending->request->tone, until, lf_wait_event(LF_WAIT_REPLY)));

	LWLockAcquire(&pending->mailbox->lock, LW_EXCLUSIVE);
	pending->request->tone = NO_TONES;
	LWLockRelease(&pending->mailbox->lock);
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
	else if (pending->request->stage == STAGE_OPEN && pending->request->seen)
		needed_at = mailbox->resume_at;
	LWLockRelease(&mailbox->lock);

	if (needed_at > now)
		return needed_at;
	launch_keeper(mailbox, now);
	return now + LAUNCH_POLL_INTERVAL;
}

/* Waits a little for the keeper to finish with the request, then leaves it behind. */
static void
detach(Pending *pending, int64 patience)
{
	TimestampTz now = lf_clock_now();
	TimestampTz deadline = now + patience;
	Request *request = pending->request;
	bool answered;

	while (!seems_answered(pending) && now < deadline)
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
	answered = request->stage == STAGE_ANSWERED;
	if (answered)
		mailbox_remove(pending->mailbox, request);
	request->caller = NULL;
	pending->request = NULL;
	LWLockRelease(&pending->mailbox->lock);
	if (answered)
		request_free(request);
}

static void
give_up(int code, Datum argument)
{
	Pending *pending = (Pending *) DatumGetPointer(argument);
	Request *request = pending->request;

	if (request == NULL)
		return;
	LWLockReleaseAll(); /* an error may have left us holding some */
	HOLD_INTERRUPTS();
	LWLockAcquire(&pending->mailbox->lock, LW_EXCLUSIVE);
	request->given_up = true;
	if (request->stage == STAGE_POSTED && !request->seen)
		mailbox_move(pending->mailbox, request, STAGE_ANSWERED); /* there is nothing to take back */
	else if (request->stage == STAGE_OPEN && request->arguments.operation != OP_UNDO)
		mailbox_move(pending->mailbox, request, STAGE_POSTED);
	else if (request->stage == STAGE_ANSWERED)
		mailbox_move(pending->mailbox, request, STAGE_DECIDED);
	unlock_and_wake_keeper(pending->mailbox);

	detach(pending, EXIT_PATIENCE);
	RESUME_INTERRUPTS();
}

/* Once we have been told of a token, the call that made its grants can no longer withdraw them. */
static void
pin_reported_grants(const Mailbox *mailbox, const Request *request)
{
	for (Stage stage = STAGE_DECIDED; stage <= STAGE_ANSWERED; stage++)
	{
		foreach_request(other, mailbox, stage)
		{
			if (other->withdrawable && request_reports(request, other->reply.token))
				other->withdrawable = false;
		}
	}
}

static void
copy_results(const Request *request, Call *call)
{
	call->reply = request->reply;
	call->untied = request->untied;
	call->quorum = request->quorum;
	for (int i = 0; i < call->count; i++)
	{
		call->items[i].succeeded = request->items[i].succeeded;
		call->items[i].token = request->items[i].token;
	}
}

static void
observe_times(const Call *call, TimestampTz posted_at, TimestampTz decided_at, Proof proof)
{
	bool may_wait = call->arguments.wait != 0;

	if (call->reply.outcome > OUTCOME_DONE)
		return;
	if (may_wait && call->arguments.operation == OP_ACQUIRE)
		lf_observe(LF_HISTOGRAM_WAIT, decided_at - posted_at);
	if (proof != PROOF_NONE)
		lf_observe(LF_HISTOGRAM_CONFIRM, lf_clock_now() - (may_wait ? decided_at : posted_at));
}

static bool
take_reply(Pending *pending, Call *call)
{
	Request *request = pending->request;
	TimestampTz posted_at = request->posted_at;
	TimestampTz decided_at;
	Proof proof;
	bool answered;

	LWLockAcquire(&pending->mailbox->lock, LW_EXCLUSIVE);
	answered = request->stage == STAGE_ANSWERED;
	if (answered)
	{
		mailbox_remove(pending->mailbox, request);
		gather_note_reply(request);
		pending->request = NULL;
		if (request->reply.token != 0 && !request->withdrawable)
			pin_reported_grants(pending->mailbox, request);
	}
	LWLockRelease(&pending->mailbox->lock);
	if (!answered)
		return false;

	copy_results(request, call);
	decided_at = request->decided_at;
	proof = request->proof;
	request_free(request);
	observe_times(call, posted_at, decided_at, proof);
	return true;
}

/* Returns when to give up, and what to say then. */
static TimestampTz
read_deadline(const Pending *pending, Call *call)
{
	const Request *request = pending->request;
	Outcome *outcome = &call->reply.outcome;
	TimestampTz deadline;

	LWLockAcquire(&pending->mailbox->lock, LW_SHARED);
	deadline = lf_time_after(request_deadline(request), DEADLINE_MARGIN);
	if (request->stage >= STAGE_DECIDED || request->arguments.operation == OP_UNDO)
	{
		*outcome = OUTCOME_UNCONFIRMED;
		call->quorum = request->quorum;
	}
	else if (pending->mailbox->keeper == NULL && pending->mailbox->lacks_slot)
		*outcome = OUTCOME_NO_WORKER_SLOT;
	else
		*outcome = OUTCOME_NO_ANSWER;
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

static void
await_reply(Pending *pending, Call *call)
{
	const Arguments *arguments = &call->arguments;
	LfWait wait = arguments->wait == 0				   ? LF_WAIT_REPLY
				  : arguments->operation == OP_ACQUIRE ? LF_WAIT_QUEUE
													   : LF_WAIT_WATCH;
	bool watch_client = arguments->wait != 0 && whereToSendOutput == DestRemote &&
						FeBeWaitSet != NULL && WaitEventSetCanReportClosed();

	for (;;)
	{
		bool answered;
		TimestampTz now;
		TimestampTz deadline;
		TimestampTz look_again;
		long timeout;

		answered = seems_answered(pending);

		/* The client may have died just as its turn came. */
		if (answered && watch_client && !pq_check_connection())
			note_client_gone();
		CHECK_FOR_INTERRUPTS();
		if (answered && take_reply(pending, call))
			return;

		now = lf_clock_now();
		deadline = read_deadline(pending, call);
		if (seems_answered(pending))
			continue;
		if (now >= deadline)
		{
			give_up(0, PointerGetDatum(pending));
			return;
		}

		look_again = ensure_keeper(pending, now);
		timeout = lf_milliseconds_until(Min(look_again, deadline), now);
		if (watch_client)
			sleep_watching_client(timeout, wait);
		else
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout,
							 lf_wait_event(wait));
		ResetLatch(MyLatch);
	}
}

static Request *
request_for(const Call *call)
{
	size_t name_bytes = 0;
	Request *request;

	for (int i = 0; i < call->count; i++)
		name_bytes += strlen(call->items[i].name) + 1;
	request = request_create(&call->arguments, call->count, name_bytes);
	for (int i = 0; i < call->count; i++)
		(void) request_add_item(request, call->items[i].name, call->items[i].token);
	Assert(request->count == call->count);
	return request;
}

void
call_keeper(Call *call)
{
	Pending pending = {.mailbox = call->mailbox};

	/* Where the caller has no snapshot, this one alone would hold vacuum back. */
	if (call->arguments.wait != 0)
		InvalidateCatalogSnapshot();

	/* Naming a wait event can fail, which must not happen while giving up. */
	(void) lf_wait_event(LF_WAIT_REPLY);

	PG_ENSURE_ERROR_CLEANUP(give_up, PointerGetDatum(&pending));
	{
		pending.request = request_for(call);
		post(&pending, STAGE_POSTED, MyProc);
		if (pending.request->tone != NO_TONES)
			listen_for_bell(&pending);
		await_reply(&pending, call);
	}
	PG_END_ENSURE_ERROR_CLEANUP(give_up, PointerGetDatum(&pending));
}

void
call_in_background(Mailbox *mailbox, Request *request, Stage stage, bool wait)
{
	Pending pending = {.mailbox = mailbox, .request = request};

	post(&pending, stage, wait ? MyProc : NULL);
	if (wait)
		detach(&pending, proc_exit_inprogress ? EXIT_PATIENCE : BACKGROUND_PATIENCE);
}
