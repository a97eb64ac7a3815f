/*
 * replication.c
 *		Stands in for the WAL senders, as quorum.c sees them.
 */
#include "postgres.h"

#include "replication/syncrep.h"
#include "utils/backend_status.h"

#include "test/simulator/world/arena.h"
#include "test/simulator/world/run.h"
#include "common/compat.h"
#include "lock/ipc/receivers.h"
#include "test/simulator/standins/standins.h"

WalSndCtlData *WalSndCtl;
SyncRepConfigData *SyncRepConfig;
char *SyncRepStandbyNames;

void
replication_start(void)
{
	SyncRepConfig = arena_new(SyncRepConfigData);
	SyncRepConfig->num_sync = shape.synchronous_standbys;
	WalSndCtl = arena_new(WalSndCtlData);
#if PG_VERSION_NUM >= 160000
	dlist_init(&WalSndCtl->SyncRepQueue[SYNC_REP_WAIT_FLUSH]);
#endif
}

void
replication_leave_queue(PGPROC *waiter)
{
	if (waiter->syncRepState != SYNC_REP_WAITING)
		return;
	compat_leave_flush_queue(waiter);
	waiter->syncRepState = SYNC_REP_WAIT_COMPLETE;
	SetLatch(&waiter->procLatch);
}

/* With no standby listed, PostgreSQL lets all waiters go. */
void
replication_update(XLogRecPtr confirmed)
{
	bool is_listed = shape.standbys > 0 && !standbys[0].is_unlisted;

	SyncRepStandbyNames = is_listed ? "*" : "";
	WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH] = confirmed;
	foreach_process(process)
	{
		if (process->kind == PROCESS_KEEPER && (process->proc->waitLSN <= confirmed || !is_listed))
			replication_leave_queue(process->proc);
	}
}

bool
receivers_next(int *slot, Receiver *receiver)
{
	while (*slot < shape.standbys)
	{
		const Standby *standby = &standbys[(*slot)++];

		*receiver = (Receiver){.sender_pid = *slot,
							   .is_synchronous = !standby->is_unlisted,
							   .is_promotable = true,
							   .flushed = standby->reported};
		if (standby->lost_until == 0 || standby->is_frozen)
			return true;
	}
	return false;
}

int
pgstat_fetch_stat_numbackends(void)
{
	return shape.standbys;
}

LocalPgBackendStatus *
#if PG_VERSION_NUM >= 160000
pgstat_get_local_beentry_by_index(int idx)
#else
pgstat_fetch_stat_local_beentry(int idx) /* NOLINT(readability-inconsistent-*) */
#endif
{
	LocalPgBackendStatus *status = palloc0(sizeof(LocalPgBackendStatus));

	status->backendStatus.st_backendType = B_WAL_SENDER;
	status->backendStatus.st_procpid = idx;
	status->backendStatus.st_proc_start_timestamp = standbys[idx - 1].connected_at;
	return status;
}
