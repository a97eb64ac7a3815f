/*
 * mailbox.c
 *		The shared memory through which backends and their keeper talk.
 *
 * Each request has memory of its own, so there is room for every connection at
 * once. The requests hold all that is known of calls in progress, the order of
 * waiters included: a new keeper goes on from them where the last one stopped.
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
	bell_init(&mailbox->bell);
	pg_atomic_init_u64(&mailbox->unserved_since, NEVER);
	pg_atomic_init_u64(&mailbox->updated_at, (uint64) DT_NOBEGIN);
	mailbox->counter_rose_at = DT_NOBEGIN;

	/* The first keeper finds out when the server really came back. */
	mailbox->well_at = DT_NOBEGIN;
	SpinLockInit(&mailbox->outage_mutex);
	mailbox->outage = (Outage){.began = DT_NOBEGIN, .ended = mailbox->epoch};

	lf_shared_init_lock(&mailbox->lock);
	mailbox->gathering.ends_at = DT_NOBEGIN;
}

Mailbox *
mailbox_of(LfInstall install)
{
	/* Start the clock here, where failing to cannot leave half a mailbox. */
	(void) lf_shared_clock_offset();
	return lf_shared_state(LF_TABLE_MAILBOXES, install, sizeof(Mailbox), initialize_mailbox);
}

Moment
mailbox_moment(Mailbox *mailbox)
{
	Moment at = {.now = lf_clock_now()};

	SpinLockAcquire(&mailbox->outage_mutex);
	at.outage = mailbox->outage;
	SpinLockRelease(&mailbox->outage_mutex);
	return at;
}

static Request *
request_at(dsa_pointer address)
{
	return dsa_get_address(lf_shared_area(), address);
}

static void
insert(Mailbox *mailbox, Request *request, Stage stage, dsa_pointer previous, dsa_pointer next)
{
	RequestList *list = &mailbox->stages[stage];

	Assert(LWLockHeldByMeInMode(&mailbox->lock, LW_EXCLUSIVE));
	request->stage = stage;
	request->previous = previous;
	request->next = next;
	*(DsaPointerIsValid(previous) ? &request_at(previous)->next : &list->first) = request->self;
	*(DsaPointerIsValid(next) ? &request_at(next)->previous : &list->last) = request->self;
}

void
mailbox_remove(Mailbox *mailbox, Request *request)
{
	RequestList *list = &mailbox->stages[request->stage];
	dsa_pointer previous = request->previous;
	dsa_pointer next = request->next;

	Assert(LWLockHeldByMeInMode(&mailbox->lock, LW_EXCLUSIVE));
	*(DsaPointerIsValid(previous) ? &request_at(previous)->next : &list->first) = next;
	*(DsaPointerIsValid(next) ? &request_at(next)->previous : &list->last) = previous;
}

void
mailbox_post(Mailbox *mailbox, Request *request, Stage stage, PGPROC *caller)
{
	int64 wait = request->arguments.wait;

	Assert(stage == STAGE_POSTED || (stage == STAGE_BACKLOG && request_is_background(request)));
	request->caller = caller;
	request->arrival = request->place = ++mailbox->arrivals;
	request->posted_at = lf_clock_now();
	request->wait_until = wait == WAIT_FOREVER ? NEVER : request->posted_at + wait;
	request->timeout = MILLISECONDS(lf_timeout);
	if (pg_atomic_read_u64(&mailbox->unserved_since) == NEVER)
		pg_atomic_write_u64(&mailbox->unserved_since, request->posted_at);
	insert(mailbox, request, stage, mailbox->stages[stage].last, InvalidDsaPointer);
}

void
mailbox_move(Mailbox *mailbox, Request *request, Stage stage)
{
	mailbox_remove(mailbox, request);
	insert(mailbox, request, stage, mailbox->stages[stage].last, InvalidDsaPointer);
}

void
mailbox_move_to_front(Mailbox *mailbox, Request *request, Stage stage)
{
	mailbox_remove(mailbox, request);
	insert(mailbox, request, stage, InvalidDsaPointer, mailbox->stages[stage].first);
}

Request *
mailbox_first(const Mailbox *mailbox, Stage stage)
{
	return request_at(mailbox->stages[stage].first);
}

Request *
mailbox_next(const Request *request)
{
	return request_at(request->next);
}
