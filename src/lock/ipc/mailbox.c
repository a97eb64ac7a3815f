/*
 * mailbox.c
 *		The shared memory through which backends and their keeper talk.
 *
 * Each request travels in an envelope of its own, so there is room for every
 * connection at once. The envelopes hold all that is known of calls in
 * progress, the order of waiters included: a new keeper goes on from them
 * where the last one stopped.
 */
#include "postgres.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/mailbox.h"

static void
initialize_mailbox(void *state)
{
	Mailbox *mailbox = state;

	mailbox->epoch = lf_clock_now();
	pg_atomic_init_u64(&mailbox->generation, 0);
	mailbox->gathering.ends_at = DT_NOBEGIN;
	bell_init(&mailbox->bell);
	lf_shared_init_lock(&mailbox->lock);
}

Mailbox *
mailbox_of(LfInstall install)
{
	/* Start the clock here, where failing to cannot leave half a mailbox. */
	(void) lf_shared_clock_offset();
	return lf_shared_state(LF_TABLE_MAILBOXES, install, sizeof(Mailbox), initialize_mailbox);
}

static Envelope *
envelope_at(dsa_pointer address)
{
	return dsa_get_address(lf_shared_area(), address);
}

Envelope *
envelope_new(const Request *request)
{
	dsa_pointer address = dsa_allocate(lf_shared_area(), sizeof(Envelope));
	Envelope *envelope = envelope_at(address);

	memset(envelope, 0, offsetof(Envelope, request));
	envelope->self = address;
	envelope->request = *request;
	return envelope;
}

void
envelope_free(Envelope *envelope)
{
	dsa_free(lf_shared_area(), envelope->self);
}

void
envelope_forget_decision(Envelope *envelope)
{
	envelope->reply = (Reply){0};
	envelope->position = envelope->caller_alarm = InvalidXLogRecPtr;
	envelope->left_until = 0;
	envelope->withdrawable = envelope->moved_tie = false;
}

TimestampTz
envelope_deadline(const Envelope *envelope)
{
	if (envelope->stage >= STAGE_DECIDED || envelope->request.operation == OP_UNDO)
		return envelope->confirm_by;
	return lf_time_after(envelope->seen ? envelope->wait_until : envelope->posted_at,
						 envelope->timeout);
}

static void
insert(Mailbox *mailbox, Envelope *envelope, Stage stage, dsa_pointer previous, dsa_pointer next)
{
	EnvelopeList *list = &mailbox->stages[stage];

	envelope->stage = stage;
	envelope->previous = previous;
	envelope->next = next;
	*(DsaPointerIsValid(previous) ? &envelope_at(previous)->next : &list->first) = envelope->self;
	*(DsaPointerIsValid(next) ? &envelope_at(next)->previous : &list->last) = envelope->self;
}

void
mailbox_remove(Mailbox *mailbox, Envelope *envelope)
{
	EnvelopeList *list = &mailbox->stages[envelope->stage];
	dsa_pointer previous = envelope->previous;
	dsa_pointer next = envelope->next;

	*(DsaPointerIsValid(previous) ? &envelope_at(previous)->next : &list->first) = next;
	*(DsaPointerIsValid(next) ? &envelope_at(next)->previous : &list->last) = previous;
}

void
mailbox_post(Mailbox *mailbox, Envelope *envelope, PGPROC *caller, int64 timeout)
{
	int64 wait = envelope->request.wait;

	envelope->caller = caller;
	envelope->arrival = envelope->place = ++mailbox->arrivals;
	envelope->posted_at = lf_clock_now();
	envelope->wait_until = wait == WAIT_FOREVER ? NEVER : envelope->posted_at + wait;
	envelope->timeout = timeout;
	insert(mailbox, envelope, STAGE_POSTED, mailbox->stages[STAGE_POSTED].last, InvalidDsaPointer);
}

void
mailbox_move(Mailbox *mailbox, Envelope *envelope, Stage stage)
{
	mailbox_remove(mailbox, envelope);
	insert(mailbox, envelope, stage, mailbox->stages[stage].last, InvalidDsaPointer);
}

void
mailbox_move_to_front(Mailbox *mailbox, Envelope *envelope, Stage stage)
{
	mailbox_remove(mailbox, envelope);
	insert(mailbox, envelope, stage, InvalidDsaPointer, mailbox->stages[stage].first);
}

Envelope *
mailbox_first(const Mailbox *mailbox, Stage stage)
{
	return envelope_at(mailbox->stages[stage].first);
}

Envelope *
envelope_next(const Envelope *envelope)
{
	return envelope_at(envelope->next);
}
