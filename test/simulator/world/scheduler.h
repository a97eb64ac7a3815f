/*
 * scheduler.h
 *		Simulated processes and simulated time.
 */
#ifndef SIMULATOR_SCHEDULER_H
#define SIMULATOR_SCHEDULER_H

#include "storage/proc.h"

#include "common/monotonic.h"
#include "lock/model/lease.h"

/* Each process has its own copy of such a variable, as it has of the product's. */
#define PER_PROCESS __attribute__((section("per_process")))

#define SECONDS(count) (USECS_PER_SEC * (count))
#define START_OF_RUN SECONDS(800000000)
#define MAX_PROCESSES 32

typedef enum ProcessKind
{
	PROCESS_NONE,
	PROCESS_OUTSIDE, /* a part of the simulator, which outlives the server */
	PROCESS_BACKEND,
	PROCESS_KEEPER
} ProcessKind;

typedef enum Signal
{
	SIGNAL_CANCEL = 1,
	SIGNAL_TERMINATE = 2,
	SIGNAL_CLIENT_GONE = 4,
	SIGNAL_TABLE_ERROR = 8 /* its next access to a table fails */
} Signal;

typedef struct Process
{
	ProcessKind kind;
	char label[16];
	TimestampTz wake_at; /* NEVER in a free slot */
	const void *channel; /* what it sleeps on, or NULL */
	bool is_interruptible;
	bool has_started;
	bool is_serving; /* it is the keeper that has the mailbox */
	int signals;	 /* that it has yet to act on */
	struct Session *session;
	PGPROC *proc;

	void (*main)(void);
	jmp_buf registers;
	char *variables;
} Process;

/* The true time, which the product's lease clock should agree with. */
extern TimestampTz present;
extern Process *me;
extern Process processes[MAX_PROCESSES];
extern int process_slots; /* how many have ever been used */

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_process(process)                                                                   \
	for (Process *process = processes; (process) < processes + process_slots; (process)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Runs the function as the first process, and returns when that does. */
extern void run_processes(void (*first)(void));

extern Process *spawn(ProcessKind kind, const char *label, void (*main)(void));
extern void remove_process(Process *process);
extern void end_process(void) __attribute__((noreturn));
extern int count_processes(ProcessKind kind);

/* A point at which another process may run, or a fault may strike. */
extern void step(void);

extern void sleep_on(const void *channel, TimestampTz until);
extern void sleep_for(int64 duration);
extern void wake(const void *channel);

/* Each signal also sets the process's latch, and ends this kind of sleep. */
extern void send_signal(Process *process, Signal signal);
extern void sleep_interruptibly(const void *channel, TimestampTz until);

static inline double
seconds(TimestampTz time)
{
	return ((double) time - START_OF_RUN) / USECS_PER_SEC;
}

#endif
