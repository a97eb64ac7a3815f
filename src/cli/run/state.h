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

/* Why a try did not succeed.  Others can read it, so it has none of the command's output. */
typedef struct Failure
{
	char detail[128]; /* empty if it did succeed */
	bool is_worth_retrying;
} Failure;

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
	Failure failure;
	bool may_still_hold; /* the release had no answer */
} Run;

/* tend.c: keeps the lease until the watchdog's last report.  False if the watchdog died. */
extern bool run_tend(Run *run, Report *end);

/* conclude.c: records the run if it was done, releases the lock, and returns the exit code. */
extern int run_conclude(Run *run, const Report *end);

/* Releases the lock of a command that never started. */
extern void run_abandon(Run *run, const char *reason);

#endif
