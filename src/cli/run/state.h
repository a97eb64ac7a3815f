/* What lockfence run knows while its command runs, and after. */
#ifndef LOCKFENCE_CLI_RUN_STATE_H
#define LOCKFENCE_CLI_RUN_STATE_H

#include "cli/run/job.h"
#include "cli/run/lease.h"

typedef enum StopCause
{
	STOP_NONE,
	STOP_REVOKED,
	STOP_EXPIRING,
	STOP_STALLED,
	STOP_OUT_OF_TIME,
	STOP_INTERRUPTED /* by a signal, while the lease was in doubt */
} StopCause;

typedef struct Run
{
	RunOptions options;
	Lease lease;
	Job job;
	Progress progress;
	Millis renew_at;
	Millis out_of_time_at; /* NEVER without --max-time */
	StopCause stop_cause;
	int stop_signal; /* for STOP_INTERRUPTED */
} Run;

/* tend.c: keeps the lease until the watchdog's last report.  False if the watchdog died. */
extern bool run_tend(Run *run, Report *end);

/* conclude.c: records the run if it was done, releases the lock, and returns the exit code. */
extern int run_conclude(Run *run, const Report *end);

/* What goes wrong in this is told, but does not replace the command's exit code. */
extern void run_release(Run *run, Millis min_hold);

#endif
