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
#include "storage/ipc.h"
#include "storage/procarray.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"
#include "lock/keeper/batch.h"
#include "lock/keeper/eviction.h"
#include "lock/keeper/lifecycle.h"
#include "lock/keeper/outage.h"
#include "lock/keeper/queue.h"

/* No successor starts for this long, so that another keeper can take the slot or an error pass. */
#define PAUSE_AFTER_EXIT MILLISECONDS(25)
#define PAUSE_AFTER_FAILURE MILLISECONDS(250)

/* A keeper that has work gets this long, however many databases want a turn. */
#define SHORTEST_TURN MILLISECONDS(100)

/* The longest that waiters go without a keeper, once it has yielded. */
#define LONGEST_ABSENCE MILLISECONDS(1000)

/* This runs after the abort of any open transaction, so no two keepers ever write at once. */
static void
leave_mailbox(int code, Datum argument)
{
	Keeper *keeper = (Keeper *) DatumGetPointer(argument);
	Mailbox *mailbox = keeper->mailbox;
	TimestampTz now;

	LWLockReleaseAll();
	if (mailbox->keeper != MyProc)
		return;
	batch_discard(keeper);
	quorum_cancel_wakeup(); /* our successor may ask for the same one */

	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	mailbox->keeper = NULL;
	now = lf_clock_now();
	mailbox->launch_after = now + (keeper->has_failed ? PAUSE_AFTER_FAILURE : PAUSE_AFTER_EXIT);
	if (keeper->has_failed)
		pg_atomic_write_u64(&mailbox->failed_at, now);
	mailbox->resume_at = keeper->resume_at;
	for (Stage stage = 0; stage < STAGE_COUNT; stage++)
	{
		foreach_call(call, mailbox, stage)
		{
			if (call->caller != NULL)
				SetLatch(&call->caller->procLatch);
		}
	}
	LWLockRelease(&mailbox->lock);

	if (eviction_is_awaited(keeper))
		(void) launch_keeper_now(mailbox);
}

bool
lifecycle_begin(Keeper *keeper)
{
	Mailbox *mailbox = keeper->mailbox;
	bool vacant;

	before_shmem_exit(leave_mailbox, PointerGetDatum(keeper));
	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	vacant = mailbox->keeper == NULL;
	if (vacant)
	{
		pg_atomic_write_u64(&mailbox->began_at, keeper->began_at);
		pg_atomic_write_u64(&mailbox->worked_at, keeper->began_at);
		pg_write_barrier();
		mailbox->keeper = MyProc;
		mailbox->last_busy = keeper->began_at;
		mailbox->asked_to_yield = mailbox->lacks_slot = false;
	}
	LWLockRelease(&mailbox->lock);
	return vacant;
}

bool
lifecycle_should_yield(Keeper *keeper, TimestampTz now)
{
	Mailbox *mailbox = keeper->mailbox;
	bool is_awaited;
	bool is_idle;

	if (!((volatile Mailbox *) mailbox)->asked_to_yield)
		return false;

	is_awaited = eviction_is_awaited(keeper);
	LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
	is_awaited |= mailbox_first(mailbox, STAGE_BACKLOG) != NULL;
	is_idle = mailbox_first(mailbox, STAGE_POSTED) == NULL &&
			  mailbox_first(mailbox, STAGE_DECIDED) == NULL;
	if (is_awaited)
	{
		/* Nobody would call us back for that work, so another keeper must be asked. */
		mailbox->asked_to_yield = false;
		mailbox->last_busy = now;
	}
	LWLockRelease(&mailbox->lock);
	if (is_awaited || (!is_idle && now < keeper->began_at + SHORTEST_TURN))
		return false;

	keeper->resume_at = Min(queue_wake_at(keeper), now + LONGEST_ABSENCE);
	if (is_idle)
		outage_pause(keeper, now);
	return true;
}

/* DROP DATABASE and its kin lock the database, and then wait a few seconds for others to leave. */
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

	/* One session may be the command's own. Any other makes the command fail anyway. */
	return CountDBConnections(MyDatabaseId) <= 1;
}

void
lifecycle_clear_abandoned_rosters(TimestampTz now)
{
	dshash_seq_status scan;
	Mailbox *mailbox;

	dshash_seq_init(&scan, mailbox_table(), false);
	while ((mailbox = dshash_seq_next(&scan)) != NULL)
	{
		LWLockAcquire(&mailbox->lock, LW_EXCLUSIVE);
		if (mailbox->keeper == NULL && mailbox_first(mailbox, STAGE_POSTED) == NULL &&
			mailbox_first(mailbox, STAGE_OPEN) == NULL &&
			now > mailbox->last_busy + WITHDRAWN_SECONDS * USECS_PER_SEC)
			roster_clear(mailbox);
		LWLockRelease(&mailbox->lock);
	}
	dshash_seq_term(&scan);
}
