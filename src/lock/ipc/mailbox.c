/*
 * mailbox.c
 *		The shared memory through which backends and their keeper talk.
 *
 * Each call has memory of its own, so there is room for every connection at once.
 * The calls, the claims that they point to and those on the roster hold all that
 * is in progress. A new keeper goes on from them where the last one stopped.
 */
#include "postgres.h"

#include "common/settings.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/mailbox.h"

static void
initialize_mailbox(void *state)
{
	Mailbox *mailbox = state;

	mailbox->epoch = lf_clock_now();
	pg_atomic_init_u64(&mailbox->generation, 0);
	pg_atomic_init_u64(&mailbox->began_at, 0);
	pg_atomic_init_u64(&mailbox->worked_at, 0);
	pg_atomic_init_u64(&mailbox->failed_at, 0);
	bell_init(&mailbox->bell);
	mailbox->counter_rose_at = DT_NOBEGIN;
	SpinLockInit(&mailbox->service_mutex);
	mailbox->service = (Service){.well_at = DT_NOBEGIN,
								 .out_at = NEVER,
								 .last_outage = {.began = DT_NOBEGIN, .ended = DT_NOBEGIN}};
	lf_shared_init_lock(&mailbox->lock);
	mailbox->gathering.ends_at = DT_NOBEGIN;
}

Mailbox *
mailbox_of(LfInstall install)
{
	/* Starting the clock can fail, which must not leave half a mailbox. */
	(void) lf_shared_clock_offset();
	return lf_shared_state(LF_TABLE_MAILBOXES, install, sizeof(Mailbox), initialize_mailbox);
}

dshash_table *
mailbox_table(void)
{
	return lf_shared_table(LF_TABLE_MAILBOXES, sizeof(LfInstall), sizeof(Mailbox));
}

Service
mailbox_service(Mailbox *mailbox)
{
	Service service;

	SpinLockAcquire(&mailbox->service_mutex);
	service = mailbox->service;
	SpinLockRelease(&mailbox->service_mutex);
	return service;
}

Moment
mailbox_moment(Mailbox *mailbox)
{
	Service service = mailbox_service(mailbox);

	/* This is a guess, until the first keeper has found out when the server really came back. */
	if (service.well_at == DT_NOBEGIN)
		service.last_outage.ended = Max(service.last_outage.ended, mailbox->epoch);
	return service_moment(service, lf_clock_now());
}

void
mailbox_note_out_until(Mailbox *mailbox, TimestampTz time)
{
	SpinLockAcquire(&mailbox->service_mutex);
	mailbox->service.last_outage.ended = Max(mailbox->service.last_outage.ended, time);
	SpinLockRelease(&mailbox->service_mutex);
}

void
mailbox_expect_service_by(Mailbox *mailbox, TimestampTz time)
{
	SpinLockAcquire(&mailbox->service_mutex);
	mailbox->service.out_at = Min(mailbox->service.out_at, time);
	SpinLockRelease(&mailbox->service_mutex);
}

static Call *
call_at(dsa_pointer address)
{
	return dsa_get_address(lf_shared_area(), address);
}

static void
append(Mailbox *mailbox, Call *call, Stage stage)
{
	CallList *list = &mailbox->stages[stage];

	Assert(LWLockHeldByMeInMode(&mailbox->lock, LW_EXCLUSIVE));
	call->stage = stage;
	call->previous = list->last;
	call->next = InvalidDsaPointer;
	*(DsaPointerIsValid(list->last) ? &call_at(list->last)->next : &list->first) = call->self;
	list->last = call->self;
}

void
mailbox_remove(Mailbox *mailbox, Call *call)
{
	CallList *list = &mailbox->stages[call->stage];
	dsa_pointer previous = call->previous;
	dsa_pointer next = call->next;

	Assert(LWLockHeldByMeInMode(&mailbox->lock, LW_EXCLUSIVE));
	*(DsaPointerIsValid(previous) ? &call_at(previous)->next : &list->first) = next;
	*(DsaPointerIsValid(next) ? &call_at(next)->previous : &list->last) = previous;
}

void
mailbox_post(Mailbox *mailbox, Call *call, Stage stage, PGPROC *caller)
{
	int64 wait = call->arguments.wait;

	Assert(stage == STAGE_POSTED || (stage == STAGE_BACKLOG && call_is_background(call)));
	call->caller = caller;
	call->process = (int32) (MyProc - ProcGlobal->allProcs);
	call->arrival = ++mailbox->arrivals;
	call->posted_at = lf_clock_now();
	call->wait_until = wait == WAIT_FOREVER ? NEVER : call->posted_at + wait;
	call->timeout = MILLISECONDS(lf_timeout);
	call->deadline = call->posted_at + call->timeout;
	append(mailbox, call, stage);
}

void
mailbox_move(Mailbox *mailbox, Call *call, Stage stage)
{
	mailbox_remove(mailbox, call);
	append(mailbox, call, stage);
}

Call *
mailbox_first(const Mailbox *mailbox, Stage stage)
{
	return call_at(mailbox->stages[stage].first);
}

Call *
mailbox_take_all(Mailbox *mailbox, Stage stage)
{
	Call *first = mailbox_first(mailbox, stage);

	mailbox->stages[stage] = (CallList){0};
	return first;
}

void
mailbox_post_open_calls_again(Mailbox *mailbox)
{
	Call *later = mailbox_take_all(mailbox, STAGE_POSTED);

	foreach_call(call, mailbox, STAGE_OPEN)
	{
		if (!call_is_queued(call))
			mailbox_move(mailbox, call, STAGE_POSTED);
	}
	while (later != NULL)
	{
		Call *call = later;

		later = mailbox_next(call);
		append(mailbox, call, STAGE_POSTED);
	}
}

Call *
mailbox_next(const Call *call)
{
	return call_at(call->next);
}
