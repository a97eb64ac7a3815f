/*
 * collect.c
 *		Chooses the requests of the next batch.
 *
 * Bulk work must not cost a bystander its lock. So a batch takes all the small
 * requests, but only a slice of the large ones and of the backlog. And small
 * ones that have just waited for such a batch get the next to themselves.
 */
#include "postgres.h"

#include "nodes/pg_list.h"

#include "lock/keeper/collect.h"

#define MAX_REQUESTS 1024

/* A request is never split, so the last one taken may go beyond this. */
#define SLICE_ITEMS 1000

static bool last_batch_was_long;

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

/* An acquire could be refused, or be given, a grant that its session has released. */
static bool
is_behind_backlog(const Mailbox *mailbox, const Request *request)
{
	const Request *first = mailbox_first(mailbox, STAGE_BACKLOG);

	return first != NULL && first->arrival <= request->follows;
}

/* An undo, or what an earlier keeper had begun, must not be overtaken. */
static bool
cannot_wait(const Request *request)
{
	return request->count <= SMALL_REQUEST_ITEMS || request->seen || request_is_background(request);
}

static bool
has_one_that_cannot_wait(const Mailbox *mailbox)
{
	foreach_request(request, mailbox, STAGE_POSTED)
	{
		if (cannot_wait(request) && !is_behind_backlog(mailbox, request))
			return true;
	}
	return false;
}

/* Returns the number of items that it took from the slice. */
static int
take(Mailbox *mailbox, Stage stage, int slice, List **requests)
{
	int items = 0;

	foreach_request(request, mailbox, stage)
	{
		bool urgent = stage == STAGE_POSTED && cannot_wait(request);

		if (list_length(*requests) == MAX_REQUESTS || (stage == STAGE_BACKLOG && items >= slice))
			break;
		if ((!urgent && items >= slice) || is_behind_backlog(mailbox, request))
			continue;
		items += urgent ? 0 : request->count;
		*requests = lappend(*requests, request);
		mailbox_move(mailbox, request, STAGE_OPEN);
	}
	return items;
}

List *
collect_requests(Mailbox *mailbox)
{
	List *requests = NIL;
	int slice;
	int items;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox->batches++;
	slice = last_batch_was_long && has_one_that_cannot_wait(mailbox) ? 0 : SLICE_ITEMS;
	items = take(mailbox, STAGE_POSTED, slice, &requests);
	items += take(mailbox, STAGE_BACKLOG, slice, &requests);
	LWLockRelease(&mailbox->lock);

	last_batch_was_long = items >= SLICE_ITEMS / 2;
	return requests;
}
