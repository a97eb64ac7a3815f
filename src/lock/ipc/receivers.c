/*
 * receivers.c
 *		Who is at the other end of this server's WAL senders.
 */
#include "postgres.h"

#include "replication/syncrep.h"
#include "replication/walsender.h"

#include "common/compat.h"
#include "lock/ipc/receivers.h"

/*
 * A node whose timeline has forked from ours streams for a moment at each try,
 * and reports as flushed the WAL that it wrote itself. It is told by having
 * more than it was sent.
 */
static bool
is_streaming(const WalSnd *sender)
{
	return sender->pid != 0 && sender->flush <= sender->sentPtr &&
		   (sender->state == WALSNDSTATE_STREAMING || sender->state == WALSNDSTATE_STOPPING);
}

/* pg_receivewal and pg_basebackup only store WAL, so they report no replay position. */
static bool
is_promotable(const WalSnd *sender)
{
	return !XLogRecPtrIsInvalid(sender->apply) && compat_sender_is_physical(sender);
}

static bool
read_receiver(WalSnd *sender, Receiver *receiver)
{
	bool streams;

	SpinLockAcquire(&sender->mutex);
	streams = is_streaming(sender);
	if (streams)
	{
		receiver->sender_pid = sender->pid;
		receiver->flushed = sender->flush;
		receiver->is_synchronous =
			sender->sync_standby_priority > 0 && !XLogRecPtrIsInvalid(sender->flush);
		receiver->is_promotable = is_promotable(sender);
	}
	SpinLockRelease(&sender->mutex);
	return streams;
}

bool
receivers_next(int *slot, Receiver *receiver)
{
	while (*slot < max_wal_senders)
	{
		if (read_receiver(&WalSndCtl->walsnds[(*slot)++], receiver))
			return true;
	}
	return false;
}

bool
receivers_chosen_have_flushed(XLogRecPtr position)
{
	SyncRepStandbyData *chosen;
	bool all = true;
	int count;

	if (SyncRepConfig == NULL || SyncRepConfig->syncrep_method != SYNC_REP_PRIORITY)
		return true;

	count = SyncRepGetCandidateStandbys(&chosen);
	for (int i = 0; all && i < count; i++)
	{
		Receiver receiver;

		all = read_receiver(&WalSndCtl->walsnds[chosen[i].walsnd_index], &receiver) &&
			  receiver.sender_pid == chosen[i].pid && receiver.flushed >= position;
	}
	pfree(chosen);
	return all;
}

int
receivers_catching_up(void)
{
	int count = 0;

	for (int slot = 0; slot < max_wal_senders; slot++)
	{
		WalSnd *sender = &WalSndCtl->walsnds[slot];

		SpinLockAcquire(&sender->mutex);
		count += sender->pid != 0 && sender->state == WALSNDSTATE_CATCHUP && is_promotable(sender);
		SpinLockRelease(&sender->mutex);
	}
	return count;
}
