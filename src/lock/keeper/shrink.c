/*
 * shrink.c
 *		Gives back the room that a peak of locks has left empty.
 *
 * A hash index never shrinks, and one live row can pin the end of the heap, so
 * it takes a VACUUM FULL. That locks everyone out, for a time that nobody knows
 * in advance. So it starts only in a lull, never queues for its lock, and is
 * stopped once it has kept anyone waiting for PATIENCE. Then the next try comes
 * twice as late. Under steady load there is no lull, and the room is used again.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/bufmgr.h"
#include "storage/freespace.h"
#include "storage/ipc.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/rel.h"

#include "common/settings.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"
#include "lock/keeper/shrink.h"
#include "lock/keeper/sweep.h"
#include "lock/keeper/vacuum.h"

#define SMALLEST_BLOCKS 64
#define TOLERATED_EXCESS 2

/* Flushing the copy cannot be interrupted. */
#define MOST_BLOCKS_TO_COPY 2048

#define LULL MILLISECONDS(100)
#define PATIENCE MILLISECONDS(20)
#define SUPERVISION_INTERVAL MILLISECONDS(5)
#define FIRST_RETRY_INTERVAL MILLISECONDS(1000)
#define LONGEST_RETRY_INTERVAL USECS_PER_HOUR

#define WORKER_FUNCTION "lockfence_shrink_main"
PGDLLEXPORT void lockfence_shrink_main(Datum argument);

static TimestampTz in_the_way_since;
static TimestampTz try_at = NEVER; /* while the table is too large */
static int64 retry_interval;

/* Nobody would supervise it after us. */
static void
stop_rewrite(int code, Datum argument)
{
	vacuum_stop(WORKER_FUNCTION);
}

static bool
is_worth_rewriting(Relation table, int64 blocks, int64 blocks_in_use)
{
	int64 blocks_after =
		blocks_in_use * 100 / RelationGetFillFactor(table, HEAP_DEFAULT_FILLFACTOR);

	return blocks > SMALLEST_BLOCKS && blocks > TOLERATED_EXCESS * blocks_after &&
		   blocks_after <= MOST_BLOCKS_TO_COPY;
}

/* A standby's replay does queue for the lock, behind readers whom we cannot see. */
static bool
is_allowed(void)
{
	if (lf_auto_shrink == AUTO_SHRINK_STANDALONE)
		return !quorum_has_followers();
	return lf_auto_shrink == AUTO_SHRINK_ON;
}

static bool
is_in_lull(Mailbox *mailbox)
{
	TimestampTz last_busy;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	last_busy = mailbox->last_busy;
	LWLockRelease(&mailbox->lock);
	return lf_clock_now() >= last_busy + LULL;
}

void
shrink_if_needed(const Batch *batch)
{
	static bool registered;

	if (!is_worth_rewriting(batch->store.table, batch->store.blocks, sweep_blocks_in_use()) ||
		!is_allowed())
	{
		try_at = NEVER;
		return;
	}
	if (try_at == NEVER)
	{
		retry_interval = FIRST_RETRY_INTERVAL;
		try_at = batch->now + retry_interval;
	}
	if (batch->now < try_at || !is_in_lull(batch->mailbox) || sweep_is_under_way() ||
		vacuum_is_running())
		return;

	if (!registered)
		before_shmem_exit(stop_rewrite, 0);
	registered = true;

	(void) vacuum_launch(batch->mailbox->install, WORKER_FUNCTION);
	in_the_way_since = NEVER;
	retry_interval = Min(2 * retry_interval, LONGEST_RETRY_INTERVAL);
	try_at = batch->now + retry_interval;
}

/* Guards and views read the table themselves. A hint will do, so this takes no lock. */
static bool
has_lock_waiter(Oid table)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, table);
	for (int i = 0; i < MaxBackends; i++)
	{
		const LOCK *awaited = ((volatile PGPROC *) &ProcGlobal->allProcs[i])->waitLock;

		if (awaited != NULL && memcmp(&awaited->tag, &tag, sizeof(tag)) == 0)
			return true;
	}
	return false;
}

static bool
table_is_wanted(Mailbox *mailbox)
{
	bool posted;

	LWLockAcquire(&mailbox->lock, LW_SHARED);
	posted = mailbox_first(mailbox, STAGE_POSTED) != NULL;
	LWLockRelease(&mailbox->lock);
	return posted || has_lock_waiter(mailbox->install.leases);
}

TimestampTz
shrink_supervise(Mailbox *mailbox, TimestampTz now, TimestampTz next_alarm)
{
	if (!vacuum_is_doing(WORKER_FUNCTION))
		return NEVER;

	if (next_alarm > now && !table_is_wanted(mailbox))
		in_the_way_since = NEVER;
	else if (in_the_way_since == NEVER)
		in_the_way_since = now;
	else if (now >= in_the_way_since + PATIENCE)
		vacuum_stop(WORKER_FUNCTION);
	return now + SUPERVISION_INTERVAL;
}

/* The sweeper misses the row versions that an old snapshot keeps; a rewrite copies them. */
static bool
is_still_worth_rewriting(void)
{
	Relation table = table_open(worker_install().leases, AccessShareLock);
	BlockNumber blocks = RelationGetNumberOfBlocks(table);
	int64 free_bytes = 0;
	bool worth;

	for (BlockNumber block = 0; block < blocks; block++)
		free_bytes += (int64) GetRecordedFreeSpace(table, block);
	worth = is_worth_rewriting(table, blocks, blocks - free_bytes / BLCKSZ);
	table_close(table, NoLock);
	return worth;
}

void
lockfence_shrink_main(Datum argument)
{
	bool rewrite;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	worker_connect();
	vacuum_table(false);

	/* That may have taken long, so all that the keeper saw may have changed. */
	if (ConfigReloadPending)
		ProcessConfigFile(PGC_SIGHUP);
	StartTransactionCommand();
	rewrite =
		is_still_worth_rewriting() && is_allowed() && is_in_lull(mailbox_of(worker_install()));
	CommitTransactionCommand();
	if (rewrite)
		vacuum_table(true);
}
