/*
 * processes.c
 *		Stands in for a server process's start, interrupts, clocks and exit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"
#include "test/simulator/standins/standins.h"

#define MAX_EXIT_CALLBACKS 8
#define WORKER_SLOTS 4

typedef struct ExitCallback
{
	pg_on_exit_callback function;
	Datum argument;
} ExitCallback;

extern void lockfence_keeper_main(Datum argument);

PER_PROCESS PGPROC *MyProc;
PER_PROCESS Latch *MyLatch;
PER_PROCESS int MyProcPid;
PER_PROCESS volatile sig_atomic_t InterruptPending;
PER_PROCESS volatile sig_atomic_t ClientConnectionLost;
PER_PROCESS volatile uint32 InterruptHoldoffCount;
PER_PROCESS bool proc_exit_inprogress;
static PER_PROCESS ExitCallback exit_callbacks[MAX_EXIT_CALLBACKS];
static PER_PROCESS int exit_callback_count;

TimestampTz PgStartTime;
BackgroundWorker *MyBgworkerEntry;
static BackgroundWorker keeper_entry;

static void
process_start(void)
{
	MyProc = me->proc;
	MyLatch = &MyProc->procLatch;
	MyProcPid = MyProc->pid;
	memory_start();
}

static void
abort_at_exit(int code, Datum argument)
{
	AbortOutOfAnyTransaction();
}

void
backend_start(void)
{
	process_start();
	before_shmem_exit(abort_at_exit, 0);
}

void
BackgroundWorkerInitializeConnectionByOid(Oid dboid, Oid useroid, uint32 flags)
{
	before_shmem_exit(abort_at_exit, 0);
	step();
	CHECK_FOR_INTERRUPTS();
}

static void
run_keeper(void)
{
	trace("starts");
	process_start();
	lockfence_keeper_main(keeper_entry.bgw_main_arg);
	proc_exit(0);
}

bool
RegisterDynamicBackgroundWorker(BackgroundWorker *worker, BackgroundWorkerHandle **handle)
{
	step();
	if (present < server.no_slot_until || count_processes(PROCESS_KEEPER) == WORKER_SLOTS)
		return false;
	keeper_entry = *worker;
	MyBgworkerEntry = &keeper_entry;
	spawn(PROCESS_KEEPER, "keeper", run_keeper)->wake_at += spread(1, MILLISECONDS(4));
	return true;
}

void
ProcessInterrupts(void)
{
	int signals = me->signals;

	if (InterruptHoldoffCount > 0)
		return;
	InterruptPending = false;
	me->signals &= ~(SIGNAL_CANCEL | SIGNAL_TERMINATE);
	if ((signals & SIGNAL_TERMINATE) || ClientConnectionLost)
		ereport(FATAL, errcode(ERRCODE_ADMIN_SHUTDOWN), errmsg("terminated"));
	if (signals & SIGNAL_CANCEL)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("cancelled"));
}

int
simulated_kill(pid_t pid, int signal)
{
	foreach_process(process)
	{
		if (process->kind == PROCESS_BACKEND && process->proc->pid == abs(pid))
		{
			trace("evicts %s", process->label);
			send_signal(process, SIGNAL_TERMINATE);
		}
	}
	return 0;
}

void
before_shmem_exit(pg_on_exit_callback function, Datum arg)
{
	Assert(exit_callback_count < MAX_EXIT_CALLBACKS);
	exit_callbacks[exit_callback_count++] = (ExitCallback){function, arg};
}

void
cancel_before_shmem_exit(pg_on_exit_callback function, Datum arg)
{
	exit_callback_count--;
	Assert(exit_callbacks[exit_callback_count].function == function);
}

void
proc_exit(int code)
{
	proc_exit_inprogress = true;
	InterruptHoldoffCount = 1;
	PG_exception_stack = NULL;
	me->is_serving = false;
	if (me->kind == PROCESS_KEEPER)
		note_keeper_absent();
	else
		me->session->is_exiting = true;

	while (exit_callback_count > 0)
	{
		ExitCallback callback = exit_callbacks[--exit_callback_count];

		callback.function(code, callback.argument);
	}
	LWLockReleaseAll();
	replication_leave_queue(MyProc);
	trace("exits");
	if (me->kind == PROCESS_BACKEND)
		session_ends(me->session);
	end_process();
}

/* The time may be old by when the caller sees it. Each server's clock has its own zero. */
int
simulated_clock_gettime(clockid_t clock, struct timespec *time)
{
	int64 elapsed = present - server.started_at;

	*time = (struct timespec){elapsed / USECS_PER_SEC, elapsed % USECS_PER_SEC * 1000};
	step();
	return 0;
}

TimestampTz
GetCurrentTimestamp(void)
{
	return present + server.wall_clock_error;
}

/* This makes a session's id its number, by which the checks know it. */
bool
pg_strong_random(void *buf, size_t len)
{
	Assert(len == sizeof(int64));
	*(int64 *) buf = me->session->id;
	return true;
}
