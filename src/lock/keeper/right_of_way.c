/*
 * right_of_way.c
 *		Cancels the commands that keep the keeper from a relation while they wait.
 *
 * A command is stuck if it sleeps in the lock manager, and either awaits or holds
 * a lock on the relation that conflicts with the keeper's. One that is working,
 * or that only queues behind a stuck one, is not.
 *
 * A signal could arrive after the wait has ended, and hit a later statement. So
 * the keeper takes the command off its wait queue, as the deadlock detector
 * does. The command then fails with "deadlock detected", and a hint to see the
 * server log. No other error can be raised in a session without this library.
 *
 * A command that is repeated at once would be back before the keeper. So the
 * cancelled ones are left asleep until the keeper has a place in the queue.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "lock/keeper/right_of_way.h"

/*
 * The keeper stays in a queue only briefly, because whoever is ahead may be waiting
 * for it. Cancelled commands get longer, since they need a processor to let go.
 */
#define WAIT_MS 10
#define WAIT_FOR_VICTIMS_MS 50
#define WAKE_AFTER_MS 1

#define MAX_BLOCKERS_LOGGED 10

typedef struct Victim
{
	PGPROC *process;
	int pid;
	LOCKTAG awaited;
	LOCKMODE mode;
} Victim;

/* The timer's handler takes no argument. Outside of one attempt, this is empty. */
static List *victims;

static emit_log_hook_type next_log_hook;

static bool
is_among(const PGPROC *process, const VirtualTransactionId *transactions)
{
	VirtualTransactionId own;

	GET_VXID_FROM_PGPROC(own, *process);
	for (; VirtualTransactionIdIsValid(*transactions); transactions++)
	{
		if (VirtualTransactionIdEquals(own, *transactions))
			return true;
	}
	return false;
}

/* Nobody keeps these locks for long. The keeper's own were free a moment ago. */
static bool
is_held_briefly(const LOCKTAG *tag)
{
	return tag->locktag_type == LOCKTAG_RELATION_EXTEND || tag->locktag_type == LOCKTAG_PAGE ||
		   tag->locktag_type == LOCKTAG_DATABASE_FROZEN_IDS ||
		   compat_lock_held_by_me(tag, RowExclusiveLock) ||
		   compat_lock_held_by_me(tag, AccessShareLock);
}

static bool
awaits_conflicting_lock(const PGPROC *process, const LOCKTAG *wanted, LOCKMODE mode)
{
	return memcmp(&process->waitLock->tag, wanted, sizeof(LOCKTAG)) == 0 &&
		   DoLockModesConflict(process->waitLockMode, mode);
}

static bool
has_had_its_time(PGPROC *process)
{
	TimestampTz since = (TimestampTz) pg_atomic_read_u64(&process->waitStart);

	return since != 0 && GetCurrentTimestamp() - since >= QUEUE_PATIENCE;
}

/*
 * Returns the processes to cancel: all that are stuck, or none. While one holder
 * works, the others stay. The keeper would gain nothing by them, and their
 * repeats would never all be waiting at once.
 */
static List *
find_stuck(const LOCKTAG *wanted, LOCKMODE mode, const VirtualTransactionId *holders,
		   int holder_count, bool overdue)
{
	List *holding = NIL;
	List *stuck = NIL;
	const ListCell *cell;

	for (int i = 0; i < MaxBackends; i++)
	{
		PGPROC *process = GetPGProcByNumber(i);

		if (process->waitLock == NULL || is_held_briefly(&process->waitLock->tag))
			continue;
		if (is_among(process, holders))
			holding = lappend(holding, process);
		else if (awaits_conflicting_lock(process, wanted, mode))
			stuck = lappend(stuck, process);
	}
	if (list_length(holding) == holder_count)
		stuck = list_concat(stuck, holding);
	foreach(cell, stuck)
		overdue |= has_had_its_time(lfirst(cell));
	return overdue ? stuck : NIL;
}

static void
cancel_wait(PGPROC *process)
{
	Victim *victim = palloc(sizeof(Victim));

	*victim = (Victim){.process = process,
					   .pid = process->pid,
					   .awaited = process->waitLock->tag,
					   .mode = process->waitLockMode};
	victims = lappend(victims, victim);
	RemoveFromWaitQueue(process, LockTagHashCode(&victim->awaited));
}

static void
cancel_stuck_commands(Oid relation, LOCKMODE mode, bool overdue)
{
	const VirtualTransactionId *holders;
	const List *stuck;
	const ListCell *cell;
	int holder_count;
	LOCKTAG wanted;

	SET_LOCKTAG_RELATION(wanted, MyDatabaseId, relation);
	holders = GetLockConflicts(&wanted, mode, &holder_count);
	for (int i = 0; i < NUM_LOCK_PARTITIONS; i++)
		LWLockAcquire(LockHashPartitionLockByIndex(i), LW_EXCLUSIVE);
	stuck = find_stuck(&wanted, mode, holders, holder_count, overdue);
	foreach(cell, stuck)
	{
		/* It may have got its lock as the one ahead of it left. */
		if (((PGPROC *) lfirst(cell))->waitLock != NULL)
			cancel_wait(lfirst(cell));
	}
	for (int i = NUM_LOCK_PARTITIONS - 1; i >= 0; i--)
		LWLockRelease(LockHashPartitionLockByIndex(i));
}

/*
 * Autovacuum gives way to a command that has waited for deadlock_timeout, which no
 * command here gets to do. Returns whether one has been asked to.
 */
static bool
cancel_autovacuum(Oid relation)
{
	const VirtualTransactionId *holders;
	bool is_cancelled = false;
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
	holders = GetLockConflicts(&tag, AccessExclusiveLock, NULL);
	for (int i = 0; i < MaxBackends; i++)
	{
		const PGPROC *process = GetPGProcByNumber(i);
		int pid = process->pid;
		int flags = process->statusFlags & (PROC_IS_AUTOVACUUM | PROC_VACUUM_FOR_WRAPAROUND);

		if (flags == PROC_IS_AUTOVACUUM && pid != 0 && is_among(process, holders))
			is_cancelled |= kill(pid, SIGINT) == 0;
	}
	return is_cancelled;
}

static const char *
blockers_of(const Victim *victim)
{
	const VirtualTransactionId *holders = GetLockConflicts(&victim->awaited, victim->mode, NULL);
	StringInfoData pids;
	int count = 0;

	initStringInfo(&pids);
	for (int i = 0; i < MaxBackends && count < MAX_BLOCKERS_LOGGED; i++)
	{
		const PGPROC *process = GetPGProcByNumber(i);

		if (process != victim->process && is_among(process, holders))
			appendStringInfo(&pids, "%s%d", count++ == 0 ? "process " : ", ", process->pid);
	}
	return count > 0 ? pids.data : "a prepared transaction, or a process that has since let go";
}

static void
log_cancellation(const Victim *victim, Oid relation)
{
	const char *name = get_rel_name(relation);
	StringInfoData awaited;

	initStringInfo(&awaited);
	DescribeLockTag(&awaited, &victim->awaited);
	ereport(LOG,
			errmsg("lockfence cancelled the command of process %d, which kept lock calls from "
				   "\"%s\"",
				   victim->pid, name != NULL ? name : "?"),
			errdetail("It was waiting for %s on %s, behind %s.",
					  GetLockmodeName(victim->awaited.locktag_lockmethodid, victim->mode),
					  awaited.data, blockers_of(victim)),
			errhint("The command reports a deadlock. Run it again when that transaction has "
					"ended."));
}

static void
wake_victims(void)
{
	const ListCell *cell;

	foreach(cell, victims)
		SetLatch(&((Victim *) lfirst(cell))->process->procLatch);
}

/* A wait for a lock can only be cut short by an error, so it gets a subtransaction. */
static bool
wait_briefly_for(Oid relation, LOCKMODE mode)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	int usual_timeout = LockTimeout;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	LockTimeout = victims != NIL ? WAIT_FOR_VICTIMS_MS : WAIT_MS;
	PG_TRY();
	{
		LockRelationOid(relation, mode);
		CHECK_FOR_INTERRUPTS(); /* the time may have run out as the lock came */
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	LockTimeout = usual_timeout;
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	if (error != NULL && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
		error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED)
		ReThrowError(error);
	return error == NULL;
}

static void
end_attempt(int code, Datum timer)
{
	disable_timeout(DatumGetInt32(timer), false);
	wake_victims();
	victims = NIL;
}

bool
lock_with_right_of_way(Oid relation, LOCKMODE mode, bool overdue)
{
	static TimeoutId timer = MAX_TIMEOUTS;
	volatile bool locked = false;

	if (ConditionalLockRelationOid(relation, mode))
		return true;
	if (cancel_autovacuum(relation) && !overdue)
		return false;
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, wake_victims);

	/* The victims must be woken even if the keeper is terminated. */
	PG_ENSURE_ERROR_CLEANUP(end_attempt, Int32GetDatum(timer));
	{
		const ListCell *cell;

		cancel_stuck_commands(relation, mode, overdue);
		foreach(cell, victims)
			log_cancellation(lfirst(cell), relation);
		if (victims != NIL || overdue)
		{
			enable_timeout_after(timer, WAKE_AFTER_MS);
			locked = wait_briefly_for(relation, mode);
		}
	}
	PG_END_ENSURE_ERROR_CLEANUP(end_attempt, Int32GetDatum(timer));
	end_attempt(0, Int32GetDatum(timer));
	return locked;
}

/* A real deadlock lists its processes in the detail. */
static void
explain_error(ErrorData *error)
{
	if (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED && error->detail != NULL &&
		error->detail[0] == '\0')
	{
		error->message = pstrdup("canceling statement because it holds up lock calls");
		error->detail = pstrdup("It kept lockfence from one of its tables while it was waiting "
								"for another transaction.");
		error->hint = pstrdup("Run it again when that transaction has ended. The server log "
							  "names its process.");
	}
	if (next_log_hook != NULL)
		next_log_hook(error);
}

void
right_of_way_explain_errors(void)
{
	next_log_hook = emit_log_hook;
	emit_log_hook = explain_error;
}
