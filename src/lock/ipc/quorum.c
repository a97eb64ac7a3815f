/*
 * quorum.c
 *		Whether the standbys have flushed a commit.
 *
 * SyncRepWaitForLSN is of no use here. It blocks, and it returns as if all were
 * well after a cancel, or when synchronous_standby_names is emptied. So the
 * server's queue serves only to wake the keeper, and the verdict always comes
 * from the positions that the standbys have reported.
 *
 * synchronous_standby_names may be empty, or be satisfied by a receiver that
 * cannot take over. So unless lockfence.min_standbys is 0, a commit must also be
 * on a standby that could be promoted, if the database is known to have one.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "replication/syncrep.h"
#include "utils/backend_status.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/settings.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/quorum.h"
#include "lock/ipc/receivers.h"

/* How many receivers of each kind have flushed a position. */
typedef struct Tally
{
	int synchronous;
	int promotable;
	int both;
	bool promotable_streams; /* whatever it has flushed */
} Tally;

static Tally
tally_at(XLogRecPtr position)
{
	Tally tally = {0};
	Receiver receiver;

	for (int slot = 0; receivers_next(&slot, &receiver);)
	{
		tally.promotable_streams |= receiver.is_promotable;
		if (receiver.flushed < position)
			continue;
		tally.synchronous += receiver.is_synchronous;
		tally.promotable += receiver.is_promotable;
		tally.both += receiver.is_synchronous && receiver.is_promotable;
	}
	return tally;
}

bool
quorum_has_synchronous_standby(void)
{
	return tally_at(InvalidXLogRecPtr).both > 0;
}

Quorum
quorum_required(bool has_had_synchronous_standby)
{
	int min_standbys = lf_min_standbys();
	Quorum quorum = {0};

	if (SyncRepStandbyNames != NULL && SyncRepStandbyNames[0] != '\0' && SyncRepConfig != NULL)
		quorum.configured = SyncRepConfig->num_sync;
	quorum.standbys = Max(min_standbys, quorum.configured);

	if (has_had_synchronous_standby)
		quorum.successor = SUCCESSOR_ALWAYS;
	else if (min_standbys != 0 && tally_at(InvalidXLogRecPtr).promotable_streams)
		quorum.successor = SUCCESSOR_WHILE_ONE_STREAMS;
	return quorum;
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
	Tally tally;

	if (!quorum_needs_standby(quorum))
		return true;
	if (quorum.configured > 0 && !server_has_confirmed(position))
		return false;

	/* A diverged node can have pushed the server's position far ahead, and that never falls. */
	if (quorum.configured > 0 && !receivers_chosen_have_flushed(position))
		return false;

	tally = tally_at(position);
	if (tally.synchronous < quorum.standbys)
		return false;
	if (quorum.successor == SUCCESSOR_NOT_NEEDED || tally.promotable > 0)
		return true;
	return quorum.successor == SUCCESSOR_WHILE_ONE_STREAMS && !tally.promotable_streams;
}

static bool
is_confirming_sender(Quorum quorum, pid_t pid)
{
	Receiver receiver;

	for (int slot = 0; receivers_next(&slot, &receiver);)
	{
		if (receiver.sender_pid == pid)
			return quorum.standbys > 0 ? receiver.is_synchronous : receiver.is_promotable;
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
	int needed = Max(quorum.standbys, quorum.successor == SUCCESSOR_ALWAYS);
	List *senders = NIL;
	int64 set_back_by;

	pgstat_clear_backend_activity_snapshot();
	for (int number = pgstat_fetch_stat_numbackends(); number >= 1; number--)
	{
		PgBackendStatus *process = compat_process_status(number);

		/* The WAL writer is started at the end of each recovery. */
		if (process->st_backendType == B_WAL_WRITER)
			since = process->st_proc_start_timestamp;
		else if (process->st_backendType == B_WAL_SENDER &&
				 is_confirming_sender(quorum, process->st_procpid))
			senders = lappend(senders, process);
	}

	list_sort(senders, earlier_start_first);
	if (needed > 0 && list_length(senders) >= needed)
	{
		const PgBackendStatus *last_needed = list_nth(senders, needed - 1);

		since = Max(since, last_needed->st_proc_start_timestamp);
	}
	list_free(senders);
	pgstat_clear_backend_activity_snapshot();

	/* The wall clock may have been set before or after it stamped those, so take the later. */
	set_back_by = lf_clock_now() - GetCurrentTimestamp();
	return since + Max(0, set_back_by);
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
	if (!ahead && quorum_reached(quorum, position))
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
