/*
 * health.c
 *		The facts behind the health view that SQL cannot see, or shows only
 *		to privileged roles.
 *
 * This file only counts; the view judges.  Nothing here starts
 * the keeper or waits for it, so the view answers when lock calls do not.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "catalog/pg_type.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "replication/logicallauncher.h"
#include "replication/syncrep.h"
#include "replication/walreceiver.h"
#include "storage/proc.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "common/result_row.h"
#include "common/settings.h"
#include "lock/ipc/clock.h"
#include "lock/ipc/launch.h"
#include "lock/ipc/receivers.h"

/* Who is at the other end of this server's WAL senders. */
typedef struct Receivers
{
	int32 standbys;				   /* promotable, synchronous or not */
	int32 synchronous;			   /* whose flush confirms a commit, promotable or not */
	ArrayBuildState *unpromotable; /* sender pids of the synchronous others */
} Receivers;

typedef struct WorkerSlots
{
	int32 free;
	int32 keepers; /* of any database */
} WorkerSlots;

PG_FUNCTION_INFO_V1(lockfence_health_facts);

/* The number of confirmations that synchronous_standby_names asks for. */
static int32
configured_confirmations(void)
{
	return SyncRepConfig != NULL ? SyncRepConfig->num_sync : 0;
}

/*
 * The standbys that synchronous_standby_names lists by name.  One list usually
 * serves every node, so it may include this one.
 */
static int32
count_listed_standbys(void)
{
	int32 listed = 0;
	const char *name;

	if (SyncRepConfig == NULL)
		return 0;

	name = SyncRepConfig->member_names;
	for (int i = 0; i < SyncRepConfig->nmembers; i++)
	{
		if (strcmp(name, "*") != 0 && pg_strcasecmp(name, cluster_name) != 0)
			listed++;
		name += strlen(name) + 1;
	}
	return listed;
}

static Receivers
count_receivers(void)
{
	Receivers receivers = {.unpromotable = initArrayResult(INT4OID, CurrentMemoryContext, false)};
	Receiver receiver;

	for (int slot = 0; receivers_next(&slot, &receiver);)
	{
		receivers.standbys += receiver.is_promotable;
		receivers.synchronous += receiver.is_synchronous;
		if (receiver.is_synchronous && !receiver.is_promotable)
			accumArrayResult(receivers.unpromotable, Int32GetDatum(receiver.sender_pid), false,
							 INT4OID, CurrentMemoryContext);
	}
	return receivers;
}

/*
 * Whether this standby follows its primary.  WalRcvStreaming is also true while
 * it tries to connect, and at each try of a node that has forked off, which has
 * replayed more than the primary can send it.
 */
static bool
is_receiving(void)
{
	XLogRecPtr replayed = GetXLogReplayRecPtr(NULL);
	XLogRecPtr offered;
	bool connected;

	SpinLockAcquire(&WalRcv->mutex);
	connected = WalRcv->walRcvState == WALRCV_STREAMING && WalRcv->ready_to_display &&
				WalRcv->sender_host[0] != '\0';
	offered = WalRcv->latestWalEnd;
	SpinLockRelease(&WalRcv->mutex);

	return connected && (offered == InvalidXLogRecPtr || offered >= replayed);
}

/*
 * The slot array is private to the postmaster's code, so count the workers
 * that run.  The pids are read without a lock: a worker that starts or exits
 * meanwhile makes the answer no staler than it is a moment later.
 */
static WorkerSlots
count_worker_slots(void)
{
	WorkerSlots slots = {.free = max_worker_processes};

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		pid_t pid = ProcGlobal->allProcs[i].pid;
		const char *type = pid != 0 ? GetBackgroundWorkerTypeByPid(pid) : NULL;

		if (type == NULL)
			continue;
		slots.free--;
		if (strcmp(type, "lockfence keeper") == 0)
			slots.keepers++;
	}

	/* The logical replication launcher has its slot, and awaits promotion. */
	if (RecoveryInProgress() && max_logical_replication_workers > 0)
		slots.free--;
	slots.free = Max(slots.free, 0);
	return slots;
}

Datum
lockfence_health_facts(PG_FUNCTION_ARGS)
{
	Receivers receivers = count_receivers();
	WorkerSlots slots = count_worker_slots();
	int32 min_standbys = lf_min_standbys();
	Datum values[] = {
		CStringGetTextDatum(LOCKFENCE_VERSION),
		Int32GetDatum(Max(min_standbys, 0)),
		Int32GetDatum(configured_confirmations()),
		Int32GetDatum(count_listed_standbys()),
		Int32GetDatum(receivers.standbys),
		Int32GetDatum(receivers.synchronous),
		makeArrayResult(receivers.unpromotable, CurrentMemoryContext),
		BoolGetDatum(is_receiving()),
		BoolGetDatum(lf_keeper_pid() != 0),
		Int32GetDatum(slots.free),
		Int32GetDatum(slots.keepers),
	};
	bool nulls[lengthof(values)] = {false};

	PG_RETURN_DATUM(lf_result_row(fcinfo, lengthof(values), values, nulls));
}

PG_FUNCTION_INFO_V1(lockfence_quorum_facts);
Datum
lockfence_quorum_facts(PG_FUNCTION_ARGS)
{
	Datum values[] = {BoolGetDatum(lf_min_standbys() == LF_AUTOMATIC_STANDBYS),
					  Int32GetDatum(receivers_catching_up())};
	bool nulls[lengthof(values)] = {false};

	PG_RETURN_DATUM(lf_result_row(fcinfo, lengthof(values), values, nulls));
}

static Datum
seconds_since(uint64 time)
{
	return Float8GetDatum((double) (lf_clock_now() - (TimestampTz) time) / USECS_PER_SEC);
}

PG_FUNCTION_INFO_V1(lockfence_keeper_facts);
Datum
lockfence_keeper_facts(PG_FUNCTION_ARGS)
{
	int pid = lf_keeper_pid();
	Datum values[] = {Int32GetDatum(pid), 0, 0};
	bool nulls[] = {pid == 0, pid == 0, true};

	if (!RecoveryInProgress())
	{
		Mailbox *mailbox = mailbox_of(lf_current_install());
		uint64 failed_at = pg_atomic_read_u64(&mailbox->failed_at);

		values[1] = seconds_since(pg_atomic_read_u64(&mailbox->worked_at));
		values[2] = seconds_since(failed_at);
		nulls[2] = failed_at == 0;
	}
	PG_RETURN_DATUM(lf_result_row(fcinfo, lengthof(values), values, nulls));
}
