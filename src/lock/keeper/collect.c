/*
 * collect.c
 *		Chooses the work of the next batch.
 *
 * Bulk work must not cost a bystander its lock. So a batch takes the small calls,
 * but only one slice of large work. Small calls that have just waited for such a
 * batch get the next to themselves.
 *
 * The slice goes to renewals and releases first. Waiters get it when there are
 * none, or have just been passed over. They take turns too: large acquires join or
 * leave their queues, and then serve_queues examines the large claims that are due.
 */
#include "postgres.h"

#include "lock/keeper/collect.h"
#include "lock/keeper/queue.h"

/* So many items of small calls fill a lane. */
#define SMALL_LANE_ITEMS 2000

/* A large renewal lets smaller ones go first, but even the largest only for so long. */
#define LONGEST_HANDICAP MILLISECONDS(250)

typedef enum Lane
{
	LANE_SMALL_HOLDERS,
	LANE_SMALL_WAITERS,
	LANE_LARGE_HOLDERS,
	LANE_LARGE_WAITERS,
	LANE_COUNT
} Lane;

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

static Lane
lane_of(const Call *call)
{
	bool acquires =
		call->arguments.operation == OP_ACQUIRE || call->arguments.operation == OP_WITHDRAW;

	if (call->count <= SMALL_CALL_ITEMS)
		return acquires ? LANE_SMALL_WAITERS : LANE_SMALL_HOLDERS;
	return acquires ? LANE_LARGE_WAITERS : LANE_LARGE_HOLDERS;
}

static TimestampTz
turn_of(const Call *call)
{
	return call->posted_at + LONGEST_HANDICAP * call->count / LF_MAX_ITEMS;
}

/* Finds the posted call that is next in the lane, or NULL. */
static Call *
front_of(const Mailbox *mailbox, Lane lane)
{
	Call *front = NULL;

	foreach_call(call, mailbox, STAGE_POSTED)
	{
		if (lane_of(call) == lane &&
			(front == NULL || (lane == LANE_LARGE_HOLDERS && turn_of(call) < turn_of(front))))
			front = call;
	}
	return front;
}

/* Returns the call's cost. A call is never split, so the last one taken may overfill its lane. */
static int
take(Mailbox *mailbox, Call *call, List **calls)
{
	*calls = lappend(*calls, call);
	mailbox_move(mailbox, call, STAGE_OPEN);
	return Max(call->count, 1);
}

static void
take_small_calls(Keeper *keeper, TimestampTz now, List **calls)
{
	/* On a full disk, the renewals of one batch would compete for the room in their pages. */
	int room[LANE_COUNT] = {[LANE_SMALL_HOLDERS] =
								now < keeper->no_room_until ? 1 : SMALL_LANE_ITEMS,
							[LANE_SMALL_WAITERS] = SMALL_LANE_ITEMS};

	foreach_call(call, keeper->mailbox, STAGE_POSTED)
	{
		if (room[lane_of(call)] > 0)
			room[lane_of(call)] -= take(keeper->mailbox, call, calls);
	}
}

/* Leaves the rest of the slice to serve_queues. */
static void
take_large_calls(Keeper *keeper, List **calls)
{
	Mailbox *mailbox = keeper->mailbox;
	bool has_due_claims = queue_has_large_due(keeper);
	bool waiters_have_work = front_of(mailbox, LANE_LARGE_WAITERS) != NULL || has_due_claims;
	Lane lane = LANE_LARGE_HOLDERS;
	Call *front;

	if (front_of(mailbox, lane) == NULL || (waiters_have_work && keeper->has_passed_waiters_over))
		lane = LANE_LARGE_WAITERS;
	keeper->has_passed_waiters_over = waiters_have_work && lane == LANE_LARGE_HOLDERS;

	if (lane == LANE_LARGE_WAITERS)
	{
		/* New acquires also wait for the sweep that earlier ones need. */
		bool is_turn_of_claims = (has_due_claims && keeper->has_passed_claims_over) ||
								 keeper->sweep.due_at == DT_NOBEGIN;

		keeper->has_passed_claims_over = has_due_claims && !is_turn_of_claims;
		if (is_turn_of_claims)
			return;
	}
	while (keeper->slice_left > 0 && (front = front_of(mailbox, lane)) != NULL)
		keeper->slice_left -= take(mailbox, front, calls);
}

static uint64
first_background_arrival(const Mailbox *mailbox)
{
	const Call *first = mailbox_first(mailbox, STAGE_BACKLOG);
	uint64 arrival = first != NULL ? first->arrival : PG_UINT64_MAX;

	foreach_call(call, mailbox, STAGE_POSTED)
	{
		if (call_is_background(call))
			arrival = Min(arrival, call->arrival);
	}
	return arrival;
}

List *
collect_calls(Keeper *keeper, TimestampTz now)
{
	Mailbox *mailbox = keeper->mailbox;
	List *calls = NIL;
	int backlog_room = SLICE_ITEMS;

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox->batches++;

	take_small_calls(keeper, now, &calls);

	keeper->slice_left = keeper->last_batch_was_long && calls != NIL ? 0 : SLICE_ITEMS;
	keeper->last_batch_was_long = false;
	if (keeper->slice_left > 0)
	{
		take_large_calls(keeper, &calls);
		while (backlog_room > 0 && mailbox_first(mailbox, STAGE_BACKLOG) != NULL)
			backlog_room -= take(mailbox, mailbox_first(mailbox, STAGE_BACKLOG), &calls);
		keeper->last_batch_was_long = keeper->slice_left + backlog_room <= SLICE_ITEMS * 3 / 2;
	}
	keeper->background_front = first_background_arrival(mailbox);
	LWLockRelease(&mailbox->lock);
	return calls;
}
