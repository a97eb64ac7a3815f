/*
 * call.c
 *		A backend's side of a request.
 *
 * A token reaches a caller in one way only: take_reply finds its envelope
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

#include "common/compat.h"
#include "common/settings.h"
#include "lock/backend/call.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/gather.h"
#include "lock/ipc/launch.h"
#include "lock/ipc/wait_events.h"
#include "lock/keeper/confirm.h"

#define DEADLINE_GRACE MILLISECONDS(100)
#define LAUNCH_POLL_INTERVAL MILLISECONDS(10)

/* The longest that an interrupt, or the keeper's exit, can go unnoticed. */
#define BELL_PATIENCE MILLISECONDS(10)

/* How long we stay for the keeper where no interrupt can end the wait. */
#define EXIT_PATIENCE MILLISECONDS(200)
#define ERRAND_PATIENCE MILLISECONDS(1000)

typedef struct Call
{
	Mailbox *mailbox;
	Envelope *envelope; /* NULL once we have let go of it */
} Call;

Mailbox *
call_mailbox(void)
{
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot use locks on a standby"),
				errhint("Connect to the primary: list every host, and add "
						"target_session_attrs=primary."));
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
post(const Call *call, PGPROC *caller)
{
	Mailbox *mailbox = call->mailbox;
	Envelope *envelope = call->envelope;
	bool is_brief = envelope->request.wait == 0 && !request_is_errand(&envelope->request);

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox_post(mailbox, envelope, caller, MILLISECONDS(lf_timeout));

	/* Those who share a batch are usually answered together, so they share a tone. */
	if (is_brief && mailbox->keeper != NULL && !mailbox->callers_confirm)
		envelope->tone = bell_tone(mailbox->batches);
	if (gather_note_post(mailbox, envelope))
		unlock_and_wake_keeper(mailbox);
	else
		LWLockRelease(&mailbox->lock);
}

/* Only a hint: the stage is read without the lock. */
static bool
seems_answered(const Call *call)
{
	return ((volatile Envelope *) call->envelope)->stage == STAGE_ANSWERED;
}

/* Most calls are answered by the end of this. The others go on to sleep on their latch. */
static void
listen_for_bell(const Call *call)
{
	Bell *bell = &call->mailbox->bell;
	int64 until = lf_monotonic_now() + BELL_PATIENCE;
	uint32 rings;

	do
		rings = bell_rings(bell);
	while (!seems_answered(call) && !InterruptPending &&
		   bell_sleep(bell, rings, call->envelope->tone, until, lf_wait_event(LF_WAIT_REPLY)));

	LWLockAcquire(&call->mailbox->lock, LW_EXCLUSIVE);
	call->envelope->tone = NO_TONES;
	LWLockRelease(&call->mailbox->lock);
}

/* Sees to it that a keeper comes. Returns when to look again. */
static TimestampTz
mind_keeper(const Call *call, TimestampTz now)
{
	Mailbox *mailbox = call->mailbox;
	TimestampTz needed_at = now;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	if (mailbox->keeper != NULL)
		needed_at = NEVER; /* it wakes us if it exits */
	else if (call->envelope->stage == STAGE_OPEN && call->envelope->seen)
		needed_at = mailbox->resume_at;
	LWLockRelease(&mailbox->lock);

	if (needed_at > now)
		return needed_at;
	launch_keeper(mailbox, now);
	return now + LAUNCH_POLL_INTERVAL;
}

/* Waits a little for the keeper to finish with the envelope, then leaves it behind. */
static void
let_go(Call *call, int64 patience)
{
	TimestampTz now = lf_clock_now();
	TimestampTz deadline = now + patience;
	Envelope *envelope = call->envelope;
	bool answered;

	while (!seems_answered(call) && now < deadline)
	{
		TimestampTz look_again = mind_keeper(call, now);

		if (WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_POSTMASTER_DEATH,
					  lf_milliseconds_until(Min(look_again, deadline), now),
					  lf_wait_event(LF_WAIT_REPLY)) &
			WL_POSTMASTER_DEATH)
			break;
		ResetLatch(MyLatch);
		now = lf_clock_now();
	}
	SetLatch(MyLatch); /* the wake-ups may have been meant for others too */

	LWLockAcquire(&call->mailbox->lock, LW_EXCLUSIVE);
	answered = envelope->stage == STAGE_ANSWERED;
	if (answered)
		mailbox_remove(call->mailbox, envelope);
	envelope->caller = NULL;
	call->envelope = NULL;
	LWLockRelease(&call->mailbox->lock);
	if (answered)
		envelope_free(envelope);
}

static void
give_up(int code, Datum argument)
{
	Call *call = (Call *) DatumGetPointer(argument);
	Envelope *envelope = call->envelope;

	if (envelope == NULL)
		return;
	LWLockReleaseAll(); /* an error may have left us holding some */
	HOLD_INTERRUPTS();
	LWLockAcquire(&call->mailbox->lock, LW_EXCLUSIVE);
	envelope->given_up = true;
	quorum_cancel_alarm();
	if (envelope->stage == STAGE_POSTED && !envelope->seen)
		mailbox_move(call->mailbox, envelope, STAGE_ANSWERED); /* there is nothing to take back */
	else if (envelope->stage == STAGE_OPEN && envelope->request.operation != OP_UNDO)
		mailbox_move(call->mailbox, envelope, STAGE_POSTED);
	else if (envelope->stage == STAGE_ANSWERED)
		mailbox_move(call->mailbox, envelope, STAGE_DECIDED);
	unlock_and_wake_keeper(call->mailbox);

	let_go(call, EXIT_PATIENCE);
	RESUME_INTERRUPTS();
}

/* Once we have been told of a token, the call that made its grant can no longer withdraw it. */
static void
pin_grant(const Mailbox *mailbox, int64 token)
{
	for (Stage stage = STAGE_DECIDED; stage <= STAGE_ANSWERED; stage++)
	{
		foreach_envelope(other, mailbox, stage)
		{
			if (other->reply.token == token)
				other->withdrawable = false;
		}
	}
}

static bool
take_reply(Call *call, Reply *reply)
{
	Envelope *envelope = call->envelope;
	bool answered;

	LWLockAcquire(&call->mailbox->lock, LW_EXCLUSIVE);
	answered = envelope->stage == STAGE_ANSWERED;
	if (answered)
	{
		mailbox_remove(call->mailbox, envelope);
		quorum_cancel_alarm();
		gather_note_reply(envelope);
		call->envelope = NULL;
		if (envelope->reply.token != 0 && !envelope->withdrawable)
			pin_grant(call->mailbox, envelope->reply.token);
	}
	LWLockRelease(&call->mailbox->lock);

	if (answered)
	{
		*reply = envelope->reply;
		envelope_free(envelope);
	}
	return answered;
}

/* Returns when to give up, and what to say then. */
static TimestampTz
read_deadline(const Call *call, Outcome *outcome)
{
	const Envelope *envelope = call->envelope;
	TimestampTz deadline;

	LWLockAcquire(&call->mailbox->lock, LW_SHARED);
	deadline = lf_time_after(envelope_deadline(envelope), DEADLINE_GRACE);
	if (envelope->stage >= STAGE_DECIDED || envelope->request.operation == OP_UNDO)
		*outcome = OUTCOME_UNCONFIRMED;
	else if (call->mailbox->keeper == NULL && call->mailbox->lacks_slot)
		*outcome = OUTCOME_NO_WORKER_SLOT;
	else
		*outcome = OUTCOME_NO_ANSWER;
	LWLockRelease(&call->mailbox->lock);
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
await_reply(Call *call, const Request *request, Reply *reply)
{
	LfWait wait = request->wait == 0				 ? LF_WAIT_REPLY
				  : request->operation == OP_ACQUIRE ? LF_WAIT_QUEUE
													 : LF_WAIT_WATCH;
	bool watch_client = request->wait != 0 && whereToSendOutput == DestRemote &&
						FeBeWaitSet != NULL && WaitEventSetCanReportClosed();

	for (;;)
	{
		bool answered;
		TimestampTz now;
		TimestampTz deadline;
		TimestampTz look_again;
		long timeout;

		if (quorum_alarm_has_rung())
			confirm_own(call->mailbox, call->envelope);
		answered = seems_answered(call);

		/* The client may have died just as its turn came. */
		if (answered && watch_client && !pq_check_connection())
			note_client_gone();
		CHECK_FOR_INTERRUPTS();
		if (answered && take_reply(call, reply))
			return;

		now = lf_clock_now();
		deadline = read_deadline(call, &reply->outcome);
		if (seems_answered(call))
			continue;
		if (now >= deadline)
		{
			give_up(0, PointerGetDatum(call));
			return;
		}

		look_again = mind_keeper(call, now);
		timeout = lf_milliseconds_until(Min(look_again, deadline), now);
		if (watch_client)
			sleep_watching_client(timeout, wait);
		else
			(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout,
							 lf_wait_event(wait));
		ResetLatch(MyLatch);
	}
}

void
call_keeper(Mailbox *mailbox, const Request *request, Reply *reply)
{
	Call call = {.mailbox = mailbox};

	/* Where the caller has no snapshot, this one alone would hold vacuum back. */
	if (request->wait != 0)
		InvalidateCatalogSnapshot();

	/* Naming a wait event can fail, which must not happen while giving up. */
	(void) lf_wait_event(LF_WAIT_REPLY);

	PG_ENSURE_ERROR_CLEANUP(give_up, PointerGetDatum(&call));
	{
		call.envelope = envelope_new(request);
		post(&call, MyProc);
		if (call.envelope->tone != NO_TONES)
			listen_for_bell(&call);
		await_reply(&call, request, reply);
	}
	PG_END_ENSURE_ERROR_CLEANUP(give_up, PointerGetDatum(&call));
}

void
call_errand(Mailbox *mailbox, Envelope *envelope, bool wait)
{
	Call call = {.mailbox = mailbox, .envelope = envelope};

	post(&call, wait ? MyProc : NULL);
	if (wait)
		let_go(&call, proc_exit_inprogress ? EXIT_PATIENCE : ERRAND_PATIENCE);
}
