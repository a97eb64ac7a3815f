/*
 * scheduler.c
 *		Simulated processes and simulated time.
 *
 * A process is a coroutine. The one that is due first runs until it sleeps, or
 * is held up at a step. Time moves only at steps, and when all are asleep.
 */
#include "postgres.h"

#include <ucontext.h>

#include "miscadmin.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/arena.h"
#include "test/simulator/world/faults.h"
#include "test/simulator/world/random.h"
#include "test/simulator/world/run.h"
#include "test/simulator/world/scheduler.h"

#define STACK_BYTES (128 << 10)
#define MAX_STEPS 20000000

extern char per_process_start[], per_process_end[];
#define VARIABLES_BYTES ((uintptr_t) per_process_end - (uintptr_t) per_process_start)

/* As common symbols, these are not among the variables that are copied for each run. */
char stacks[MAX_PROCESSES][STACK_BYTES] __attribute__((common, aligned(16)));
char *pristine_variables __attribute__((common));
jmp_buf stack_bottoms[MAX_PROCESSES] __attribute__((common));
bool has_stack_bottom[MAX_PROCESSES] __attribute__((common));

TimestampTz present = START_OF_RUN;
Process *me;
Process processes[MAX_PROCESSES];
int process_slots;

static PGPROC procs[MAX_PROCESSES];
PROC_HDR *ProcGlobal = &(PROC_HDR){.allProcs = procs};

static const Process *owner_of_variables;
static jmp_buf after_run;
static int last_pid;
static int steps;
static int steps_to_switch;

/* Later processes on this stack jump here, because setcontext costs system calls. */
static void
enter_process(void)
{
	has_stack_bottom[me - processes] = true;
	(void) _setjmp(stack_bottoms[me - processes]);
	me->has_started = true;
	me->main();
	if (me == &processes[0])
		_longjmp(after_run, 1);
	end_process();
}

/* The simulator's own processes use none of these variables. */
static void
load_variables(void)
{
	if (me->kind == PROCESS_OUTSIDE || me == owner_of_variables)
		return;
	if (owner_of_variables != NULL)
		memcpy(owner_of_variables->variables, per_process_start, VARIABLES_BYTES);
	memcpy(per_process_start, me->has_started ? me->variables : pristine_variables,
		   VARIABLES_BYTES);
	owner_of_variables = me;
}

/* Moves the time on to the process that is due first. The loop compiles to no branches. */
static Process *
await_next(void)
{
	Process *next = &processes[0];
	TimestampTz earliest = NEVER;

	foreach_process(process)
	{
		next = process->wake_at < earliest ? process : next;
		earliest = Min(earliest, process->wake_at);
	}
	present = Max(present, earliest);
	return next;
}

static void
switch_to(Process *process)
{
	ucontext_t context;

	me = process;
	load_variables();
	if (me->has_started)
		_longjmp(me->registers, 1);
	if (has_stack_bottom[me - processes])
		_longjmp(stack_bottoms[me - processes], 1);

	getcontext(&context);
	context.uc_stack = (stack_t){.ss_sp = stacks[me - processes], .ss_size = STACK_BYTES};
	context.uc_link = NULL;
	makecontext(&context, enter_process, 0);
	setcontext(&context);
}

void
run_processes(void (*first)(void))
{
	if (pristine_variables == NULL)
		pristine_variables = memcpy(malloc(VARIABLES_BYTES), per_process_start, VARIABLES_BYTES);
	(void) spawn(PROCESS_OUTSIDE, "run", first);
	if (_setjmp(after_run) == 0)
		switch_to(await_next());
}

Process *
spawn(ProcessKind kind, const char *label, void (*main)(void))
{
	Process *process = processes;

	while (process->kind != PROCESS_NONE)
		check(++process < processes + MAX_PROCESSES, NO_LEAK, "there are too many processes");
	process_slots = Max(process_slots, process - processes + 1);
	if (process == owner_of_variables)
		owner_of_variables = NULL;
	*process = (Process){.kind = kind,
						 .wake_at = present + spread(1, shape.longest_delay),
						 .proc = &procs[process - processes],
						 .main = main,
						 .variables = process->variables};
	*process->proc = (PGPROC){.pid = ++last_pid};
	if (process->variables == NULL)
		process->variables = arena_allocate(VARIABLES_BYTES);
	if (tracing)
		snprintf(process->label, sizeof(process->label), "%s %d", label, last_pid);
	return process;
}

void
remove_process(Process *process)
{
	process->kind = PROCESS_NONE;
	process->wake_at = NEVER;
}

void
end_process(void)
{
	remove_process(me);
	switch_to(await_next());
	pg_unreachable();
}

int
count_processes(ProcessKind kind)
{
	int count = 0;

	foreach_process(process)
		count += process->kind == kind;
	return count;
}

static void
yield_to(Process *process)
{
	if (_setjmp(me->registers) == 0)
		switch_to(process);
}

void
sleep_on(const void *channel, TimestampTz until)
{
	Process *next;

	me->channel = channel;
	me->wake_at = until;
	next = await_next();
	if (next != me)
		yield_to(next);
	me->channel = NULL;
	if (me->signals & (SIGNAL_CANCEL | SIGNAL_TERMINATE))
		InterruptPending = true;
}

void
sleep_for(int64 duration)
{
	sleep_on(NULL, present + duration);
}

void
sleep_interruptibly(const void *channel, TimestampTz until)
{
	me->is_interruptible = true;
	sleep_on(channel, until);
	me->is_interruptible = false;
}

static void
wake_process(Process *process)
{
	TimestampTz soon = present + spread(1, shape.longest_delay);

	if (process->kind != PROCESS_NONE)
		process->wake_at = Min(process->wake_at, soon);
	process->channel = NULL;
}

void
wake(const void *channel)
{
	foreach_process(process)
	{
		if (process->channel == channel)
			wake_process(process);
	}
}

void
send_signal(Process *process, Signal signal)
{
	process->signals |= (int) signal;
	process->proc->procLatch.is_set = true;
	if (process->is_interruptible)
		wake_process(process);
}

static void
stall(void)
{
	int64 duration = spread(MILLISECONDS(5), shape.longest_stall);

	trace("stalls for %.3f s", (double) duration / USECS_PER_SEC);
	note_stall(duration);
	sleep_for(duration);
}

void
step(void)
{
	present++;
	check(++steps < MAX_STEPS, LIVENESS, "the processes are busy without end");
	if (fault_is_due())
		sleep_for(1);
	if (--steps_to_switch > 0)
		return;
	steps_to_switch = (int) between(1, shape.longest_turn);
	if (faults_are_on && one_in(shape.stall_odds))
		stall();
	else
		sleep_for(spread(1, shape.longest_delay));
}
