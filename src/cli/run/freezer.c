/*
 * Holding processes still in a way that SIGCONT does not undo.
 *
 * A shell sends SIGCONT to a whole job for fg, bg and kill, and so does the
 * kernel when the terminal hangs up.  A thread that is stopped as a debugger
 * stops it runs again only when its tracer says so, and dies if the tracer does.
 *
 * A thread has one tracer at most.  Where one lockfence run encloses another,
 * whichever watchdog comes first holds it for both.
 */
#include "cli/run/freezer.h"

#include <signal.h>
#include <stdlib.h>

#ifdef __linux__
#include <sys/ptrace.h>

static bool
interrupt(pid_t thread)
{
	return ptrace(PTRACE_INTERRUPT, thread, NULL, NULL) == 0;
}

static bool
seize(pid_t thread)
{
	return ptrace(PTRACE_SEIZE, thread, NULL, (long) PTRACE_O_EXITKILL) == 0 && interrupt(thread);
}

/* Fails unless it has stopped.  A signal may have stopped it first, and is handed back. */
static bool
detach(pid_t thread)
{
	siginfo_t cause;

	return ptrace(PTRACE_GETSIGINFO, thread, NULL, &cause) == 0 &&
		   ptrace(PTRACE_DETACH, thread, NULL,
				  (long) (cause.si_code >> 8 == PTRACE_EVENT_STOP ? 0 : cause.si_signo)) == 0;
}
#else
#define interrupt(thread) false
#define seize(thread) false
#define detach(thread) false
#endif

/* Each thread that was seized and has not been detached. */
static PidList seized;

bool
freezer_freeze(const ProcessList *list, bool *found_new)
{
	bool allowed = true;

	for (size_t i = 0; i < list->count; i++)
	{
		PidList threads = procfs_threads(list->processes[i].pid);

		for (size_t j = 0; j < threads.count; j++)
		{
			pid_t thread = threads.pids[j];

			/* Only a thread that was seized before can be interrupted. */
			if (interrupt(thread))
				continue;
			if (seize(thread))
			{
				pid_list_add(&seized, thread);
				*found_new = true;
			}
			else if (!procfs_is_traced_by_watchdog(thread) && !procfs_has_exited(thread))
				allowed = false;
		}
		free(threads.pids);
	}
	return allowed;
}

void
freezer_thaw(void)
{
	size_t left = 0;

	for (size_t i = 0; i < seized.count; i++)
		if (!detach(seized.pids[i]) && !procfs_has_exited(seized.pids[i]))
			seized.pids[left++] = seized.pids[i];
	seized.count = left;
}
