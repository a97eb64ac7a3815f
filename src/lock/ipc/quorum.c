/*
 * quorum.c
 *		Whether the standbys have flushed a commit.
 *
 * SyncRepWaitForLSN is of no use here. It blocks, and it returns as if all were
 * well after a cancel, or when synchronous_standby_names is emptied. So the
 * server's queue serves only to wake the keeper, and the verdict always comes
 * from the positions that the standbys have reported.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "utils/backend_status.h"
#include "utils/timestamp.h"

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

/*
 * The sender's pid, or 0. A node whose timeline has forked from ours streams for
 * a moment at each try, and reports as flushed the WAL that it wrote itself. So
 * the position must also have been sent.
 */
static pid_t
confirming_sender(WalSnd *sender, XLogRecPtr position)
{
	pid_t pid = 0;

	SpinLockAcquire(&sender->mutex);
	if (sender->sync_standby_priority > 0 && sender->flush >= position &&
		sender->sentPtr >= position &&
		(sender->state == WALSNDSTATE_STREAMING || sender->state == WALSNDSTATE_STOPPING))
		pid = sender->pid;
	SpinLockRelease(&sender->mutex);
	return pid;
}

static int
standbys_at(XLogRecPtr position)
{
	int count = 0;

	for (int i = 0; i < max_wal_senders; i++)
		count += confirming_sender(&WalSndCtl->walsnds[i], position) != 0;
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

static bool
is_confirming_sender(pid_t pid)
{
	for (int i = 0; i < max_wal_senders; i++)
	{
		if (confirming_sender(&WalSndCtl->walsnds[i], InvalidXLogRecPtr) == pid)
			return true;
	}
	return false;
}

static int
earlier_start_first(const ListCell *a, const ListCell *b)
{
	return timestamp_cmp_internal(((const PgBackendStatus *) lfirst(a))->st_proc_start_timestamp,
								  ((const PgBackendStatus *) lfirst(b))->st_proc_start_timestamp);
}

TimestampTz
quorum_present_since(Quorum quorum)
{
	TimestampTz since = PgStartTime;
	List *senders = NIL;

	pgstat_clear_backend_activity_snapshot();
	for (int number = pgstat_fetch_stat_numbackends(); number >= 1; number--)
	{
		PgBackendStatus *process = compat_process_status(number);

		/* The WAL writer is started at the end of each recovery. */
		if (process->st_backendType == B_WAL_WRITER)
			since = process->st_proc_start_timestamp;
		else if (process->st_backendType == B_WAL_SENDER &&
				 is_confirming_sender(process->st_procpid))
			senders = lappend(senders, process);
	}

	list_sort(senders, earlier_start_first);
	if (quorum.standbys > 0 && list_length(senders) >= quorum.standbys)
	{
		const PgBackendStatus *last_needed = list_nth(senders, quorum.standbys - 1);

		since = Max(since, last_needed->st_proc_start_timestamp);
	}
	list_free(senders);
	pgstat_clear_backend_activity_snapshot();
	return since;
}

/* The caller holds SyncRepLock. */
static void
leave_queue(void)
{
	if (MyProc->syncRepState == SYNC_REP_WAITING)
		compat_leave_flush_queue(MyProc);
	MyProc->syncRepState = SYNC_REP_NOT_WAITING;
	MyProc->waitLSN = InvalidXLogRecPtr;
}

bool
quorum_request_wakeup(Quorum quorum, XLogRecPtr position)
{
	bool ahead;

	if (quorum.configured == 0)
		return false;
	if (MyProc->syncRepState == SYNC_REP_WAITING && MyProc->waitLSN == position)
		return true;

	LWLockAcquire(SyncRepLock, LW_EXCLUSIVE);
	leave_queue();
	ahead = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH] < position;
	if (ahead)
	{
		MyProc->waitLSN = position;
		MyProc->syncRepState = SYNC_REP_WAITING;
		compat_join_flush_queue(MyProc, SYNC_REP_WAIT_FLUSH);
	}
	LWLockRelease(SyncRepLock);

	/* If the standbys got there just now, look again at once. */
	if (!ahead && standbys_at(position) >= quorum.standbys)
		SetLatch(MyLatch);
	return ahead;
}

void
quorum_cancel_wakeup(void)
{
	if (MyProc->syncRepState == SYNC_REP_NOT_WAITING)
		return;
	LWLockAcquire(SyncRepLock, LW_EXCLUSIVE);
	leave_queue();
	LWLockRelease(SyncRepLock);
}
