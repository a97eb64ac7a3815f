/*
 * lifecycle.c
 *		How a keeper takes over a mailbox, and when it gives way.
 *
 * An idle keeper stays, because a parallel query could take its slot and leave
 * it no way back in. It goes only when its slot or its database is wanted.
 */
#include "postgres.h"

#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "storage/ipc.h"
#include "storage/procarray.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/guard_registry.h"
#include "lock/ipc/launch.h"
#include "lock/keeper/eviction.h"
#include "lock/keeper/lifecycle.h"

/* Long enough for whoever asked for our slot to take it. */
#define PAUSE_AFTER_EXIT MILLISECONDS(25)
#define PAUSE_AFTER_FAILURE MILLISECONDS(250)

/* A keeper that has work gets this long, however many databases want a turn. */
#define SHORTEST_TURN MILLISECONDS(100)

/* The longest that waiters go without a keeper, once it has yielded. */
#define LONGEST_ABSENCE MILLISECONDS(1000)

static TimestampTz began_at;
static TimestampTz resume_at;
static int64 pause_after = PAUSE_AFTER_EXIT;

/* The last of the list is moved to the front first: undos, then by arrival. */
static int
last_to_serve_first(const ListCell *a, const ListCell *b)
{
	const Request *left = lfirst(a);
	const Request *right = lfirst(b);
	bool left_undoes = left->arguments.operation == OP_UNDO;
	bool right_undoes = right->arguments.operation == OP_UNDO;

	if (left_undoes != right_undoes)
		return left_undoes ? 1 : -1;
	if (left->place != right->place)
		return left->place < right->place ? 1 : -1;
	return left->arrival < right->arrival ? 1 : -1;
}

/* Posts again what the last keeper left undecided, in the order it had there. */
static void
adopt_requests(Mailbox *mailbox)
{
	List *requests = NIL;
	ListCell *cell;

	for (Stage stage = STAGE_POSTED; stage <= STAGE_OPEN; stage++)
	{
		foreach_request(request, mailbox, stage)
			requests = lappend(requests, request);
	}
	list_sort(requests, last_to_serve_first);
	foreach(cell, requests)
	{
		Request *request = lfirst(cell);

		request->waiting = WAITING_NOT;
		mailbox_move_to_front(mailbox, request, STAGE_POSTED);
	}
	list_free(requests);
}

/* Runs after the abort of any open transaction, so no two keepers ever write at once. */
static void
leave_mailbox(int code, Datum argument)
{
	Mailbox *mailbox = (Mailbox *) DatumGetPointer(argument);

	LWLockReleaseAll();
	if (mailbox->keeper != MyProc)
		return;
	guards_remove_tombstones();
	quorum_cancel_wakeup(); /* our successor may ask for the same one */

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox->keeper = NULL;
	mailbox->launch_after = lf_clock_now() + pause_after;
	mailbox->resume_at = resume_at;
	for (Stage stage = 0; stage < STAGE_COUNT; stage++)
	{
		foreach_request(request, mailbox, stage)
		{
			if (request->caller != NULL)
				SetLatch(&request->caller->procLatch);
		}
	}
	LWLockRelease(&mailbox->lock);

	if (eviction_is_awaited())
		(void) launch_keeper_now(mailbox);
}

bool
lifecycle_begin(Mailbox *mailbox)
{
	bool vacant;

	before_shmem_exit(leave_mailbox, PointerGetDatum(mailbox));
	began_at = lf_clock_now();

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	vacant = mailbox->keeper == NULL;
	if (vacant)
	{
		mailbox->keeper = MyProc;
		mailbox->last_busy = began_at;
		mailbox->asked_to_yield = mailbox->lacks_slot = false;
		adopt_requests(mailbox);
	}
	LWLockRelease(&mailbox->lock);
	return vacant;
}

void
lifecycle_note_failure(void)
{
	pause_after = PAUSE_AFTER_FAILURE;
}

static bool
has_requests(const Mailbox *mailbox, Stage stage)
{
	return mailbox_first(mailbox, stage) != NULL;
}

bool
lifecycle_should_yield(Mailbox *mailbox, TimestampTz now, TimestampTz next_wake_at)
{
	bool awaited;
	bool yield;

	if (!((volatile Mailbox *) mailbox)->asked_to_yield)
		return false;

	awaited = eviction_is_awaited();
	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	awaited |= has_requests(mailbox, STAGE_BACKLOG);
	yield = now >= began_at + SHORTEST_TURN ||
			!(has_requests(mailbox, STAGE_POSTED) || has_requests(mailbox, STAGE_DECIDED));
	if (awaited)
	{
		/* Nobody would call us back for that. Have another keeper asked. */
		mailbox->asked_to_yield = yield = false;
		mailbox->last_busy = now;
	}
	LWLockRelease(&mailbox->lock);

	if (yield)
		resume_at = Min(next_wake_at, now + LONGEST_ABSENCE);
	return yield;
}

/* Such commands lock the database, and then wait a few seconds for others to leave it. */
bool
lifecycle_database_is_wanted(void)
{
	LOCKTAG database;

	SET_LOCKTAG_OBJECT(database, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
	if (LockAcquire(&database, RowExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL)
	{
		LockRelease(&database, RowExclusiveLock, true);
		return false;
	}

	/* One session may be the command's own. With more it fails anyway, and they need us. */
	return CountDBConnections(MyDatabaseId) <= 1;
}
