/*
 * collect.c
 *		Chooses the calls of the next batch.
 *
 * Bulk work must not cost a bystander its lock. So a batch takes all the small
 * calls, but only a slice of the large ones and of the backlog. And small
 * ones that have just waited for such a batch get the next to themselves.
 */
#include "postgres.h"

#include "lock/keeper/collect.h"

#define MAX_CALLS 1024

/* A call is never split, so the last one taken may go beyond this. */
#define SLICE_ITEMS 1000

/* Callers do not wake us during a gathering, so its end is due even if none has posted yet. */
TimestampTz
collect_due_at(Mailbox *mailbox, TimestampTz now)
{
	TimestampTz due_at = NEVER;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	if (now < mailbox->gathering.ends_at)
		due_at = mailbox->gathering.ends_at;
	else if (mailbox_first(mailbox, STAGE_POSTED) != NULL ||
			 mailbox_first(mailbox, STAGE_BACKLOG) != NULL)
		due_at = now;
	LWLockRelease(&mailbox->lock);
	return due_at;
}

/* A failed call only has to leave its claim, which may be keeping others out. */
static bool
is_urgent(const Call *call)
{
	return call->count <= SMALL_CALL_ITEMS || call_has_failed(call) || call_is_background(call);
}

static bool
has_urgent_call(const Mailbox *mailbox)
{
	foreach_call(call, mailbox, STAGE_POSTED)
	{
		if (is_urgent(call))
			return true;
	}
	return false;
}

/* Returns the number of items that it took from the slice. */
static int
take(Mailbox *mailbox, Stage stage, int slice, List **calls)
{
	int items = 0;

	foreach_call(call, mailbox, stage)
	{
		bool urgent = stage == STAGE_POSTED && is_urgent(call);

		if (list_length(*calls) >= MAX_CALLS || (stage == STAGE_BACKLOG && items >= slice))
			break;
		if (!urgent && items >= slice)
			continue;
		items += urgent ? 0 : call->count;
		*calls = lappend(*calls, call);
		mailbox_move(mailbox, call, STAGE_OPEN);
	}
	return items;
}

List *
collect_calls(Keeper *keeper)
{
	Mailbox *mailbox = keeper->mailbox;
	List *calls = NIL;
	const Call *front;
	int slice;
	int items;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox->batches++;

	/* A new keeper begins with what the last one had in hand. */
	if (!keeper_has_served(keeper))
	{
		foreach_call(call, mailbox, STAGE_OPEN)
			calls = lappend(calls, call);
	}
	slice = keeper->last_batch_was_long && has_urgent_call(mailbox) ? 0 : SLICE_ITEMS;
	items = take(mailbox, STAGE_POSTED, slice, &calls);
	items += take(mailbox, STAGE_BACKLOG, slice, &calls);
	front = mailbox_first(mailbox, STAGE_BACKLOG);
	keeper->backlog_front = front != NULL ? front->arrival : PG_UINT64_MAX;
	LWLockRelease(&mailbox->lock);

	keeper->last_batch_was_long = items >= SLICE_ITEMS / 2;
	return calls;
}
