/*
 * quorum.c
 *		Whether the standbys have flushed a commit.
 *
 * SyncRepWaitForLSN is of no use here. It blocks, and it returns as if all were
 * well after a cancel, or when synchronous_standby_names is emptied. So the
 * server's queue serves only as an alarm clock, and the verdict always comes
 * from the positions that the standbys have reported.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "replication/slot.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"

#include "common/compat.h"
#include "common/settings.h"
#include "lock/ipc/quorum.h"

Quorum
quorum_required(void)
{
	Quorum quorum = {.standbys = lf_min_standbys()};

	if (SyncRepStandbyNames != NULL && SyncRepStandbyNames[0] != '\0' && SyncRepConfig != NULL)
	{
		quorum.configured = SyncRepConfig->num_sync;
		quorum.standbys = Max(quorum.standbys, quorum.configured);
	}
	return quorum;
}

static bool
has_replication_slot(void)
{
	bool found = false;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots && !found; i++)
		found = ReplicationSlotCtl->replication_slots[i].in_use;
	LWLockRelease(ReplicationSlotControlLock);
	return found;
}

bool
quorum_has_followers(void)
{
	bool found = quorum_required().standbys > 0 || has_replication_slot();

	for (int i = 0; i < max_wal_senders && !found; i++)
	{
		WalSnd *sender = &WalSndCtl->walsnds[i];

		SpinLockAcquire(&sender->mutex);
		found = sender->pid != 0;
		SpinLockRelease(&sender->mutex);
	}
	return found;
}

static int
standbys_at(XLogRecPtr position)
{
	int count = 0;

	for (int i = 0; i < max_wal_senders; i++)
	{
		WalSnd *sender = &WalSndCtl->walsnds[i];

		SpinLockAcquire(&sender->mutex);
		if (sender->pid != 0 && sender->sync_standby_priority > 0 && sender->flush >= position &&
			(sender->state == WALSNDSTATE_STREAMING || sender->state == WALSNDSTATE_STOPPING))
			count++;
		SpinLockRelease(&sender->mutex);
	}
	return count;
}

static bool
server_has_confirmed(XLogRecPtr position)
{
	bool confirmed;

	LWLockAcquire(SyncRepLock, LW_SHARED);
	confirmed = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH] >= position;
	LWLockRelease(SyncRepLock);
	return confirmed;
}

bool
quorum_reached(Quorum quorum, XLogRecPtr position)
{
	if (quorum.standbys == 0)
		return true;
	if (quorum.configured > 0 && !server_has_confirmed(position))
		return false;
	return standbys_at(position) >= quorum.standbys;
}

/* The caller holds SyncRepLock. */
static void
leave_queue(PGPROC *sleeper)
{
	if (sleeper->syncRepState == SYNC_REP_WAITING)
		compat_leave_flush_queue(sleeper);
	sleeper->syncRepState = SYNC_REP_NOT_WAITING;
	sleeper->waitLSN = InvalidXLogRecPtr;
}

bool
quorum_set_alarm(PGPROC *sleeper, Quorum quorum, XLogRecPtr position)
{
	bool ahead;

	if (quorum.configured == 0)
		return false;
	if (sleeper->syncRepState == SYNC_REP_WAITING && sleeper->waitLSN == position)
		return true;

	LWLockAcquire(SyncRepLock, LW_EXCLUSIVE);
	leave_queue(sleeper);
	ahead = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH] < position;
	if (ahead)
	{
		sleeper->waitLSN = position;
		sleeper->syncRepState = SYNC_REP_WAITING;
		compat_join_flush_queue(sleeper, SYNC_REP_WAIT_FLUSH);
	}
	LWLockRelease(SyncRepLock);

	/* If the standbys got there just now, look again at once. */
	if (!ahead && standbys_at(position) >= quorum.standbys)
		SetLatch(MyLatch);
	return ahead;
}

void
quorum_cancel_alarm(void)
{
	if (MyProc->syncRepState == SYNC_REP_NOT_WAITING)
		return;
	LWLockAcquire(SyncRepLock, LW_EXCLUSIVE);
	leave_queue(MyProc);
	LWLockRelease(SyncRepLock);
}

bool
quorum_alarm_has_rung(void)
{
	return ((volatile PGPROC *) MyProc)->syncRepState == SYNC_REP_WAIT_COMPLETE;
}
