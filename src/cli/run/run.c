/*
 * lockfence run: a command under a lock.
 *
 *		lockfence run			talks to the database, and passes signals on
 *		  watchdog				stops the command unless it hears of renewals
 *			command				in a process group of its own
 *
 * Whatever happens to this process (a blocked write, SIGSTOP, SIGKILL) can only
 * keep renewals from the watchdog, which errs on the safe side.
 */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/common/duration.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/job.h"
#include "cli/run/lease.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

/* A lease ends by itself, so a release is not worth holding up the exit for longer. */
#define RELEASE_PATIENCE 10000
#define SHORTEST_RELEASE 1000
#define RESUME_PAUSE 50

typedef enum StopCause
{
	STOP_NONE,
	STOP_REVOKED,
	STOP_EXPIRING,
	STOP_STALLED
} StopCause;

typedef struct Run
{
	RunOptions options;
	Lease lease;
	Job job;
	Progress progress;
	Millis renew_at;
	StopCause stop_cause;
	bool interrupt_was_typed_at_command;
} Run;

static void
stop_command(Run *run, StopCause cause)
{
	const char *name = run->options.name;
	const DbError *error = &run->lease.error;

	if (run->stop_cause != STOP_NONE)
		return;
	run->stop_cause = cause;

	/* Act first: stderr may block. */
	job_stop();
	if (cause == STOP_REVOKED)
		message("lock \"%s\" was lost: stopping the command", name);
	else if (cause == STOP_STALLED)
		message("no progress for %s: stopping the command and giving up lock \"%s\"",
				duration_format(run->options.progress_timeout).text, name);
	else
		message("lock \"%s\" could not be renewed in time, so the command is stopped: %s", name,
				error->status != DB_OK ? error->message : "lockfence was suspended or held up");
}

static void
renew(Run *run)
{
	Lease *lease = &run->lease;
	Millis ttl = run->options.ttl;
	Millis too_late = lease->sent_at + schedule_term_after(ttl);
	Answer answer = clock_now() < too_late ? run_lease_renew(lease, too_late, run->job.reports)
										   : ANSWER_UNKNOWN;

	if (answer == ANSWER_TRUE)
	{
		job_extend(lease->sent_at);
		run->renew_at = lease->sent_at + schedule_renew_after(ttl);
	}
	else if (answer == ANSWER_FALSE)
		stop_command(run, STOP_REVOKED);
	else
		run->renew_at = clock_now() + schedule_retry_pause(ttl);
}

/* The shell sees only this process, so it is suspended with the command. */
static void
suspend(Run *run, const Report *report)
{
	signals_suffer(report->value, report->had_terminal);

	/* With no shell to resume it, that did nothing, and the command may stop again at once. */
	poll_until(NULL, 0, clock_now() + RESUME_PAUSE);
	job_signal(SIGCONT);
	progress_restart(&run->progress);
}

static void
tend_lease(Run *run)
{
	struct pollfd reports = {run->job.reports, POLLIN, 0};

	if (run->stop_cause != STOP_NONE)
		poll_until(&reports, 1, NEVER);
	else if (progress_has_stalled(&run->progress))
		stop_command(run, STOP_STALLED);
	else if (clock_now() >= run->renew_at)
		renew(run);
	else
		poll_until(&reports, 1, millis_min(run->renew_at, progress_next_check(&run->progress)));
}

/* Returns the last report, or false if the watchdog died. */
static bool
await_end(Run *run, Report *report)
{
	run->renew_at = run->lease.sent_at + schedule_renew_after(run->options.ttl);
	progress_restart(&run->progress);
	for (;;)
	{
		ReadResult result = job_read_report(&run->job, report);

		if (result == READ_WATCHDOG_DIED)
			return false;
		if (result == READ_NOTHING)
			tend_lease(run);
		else if (report->kind == REPORT_SUSPENDED)
			suspend(run, report);
		else if (report->kind == REPORT_EXPIRING)
			stop_command(run, STOP_EXPIRING);
		else if (report->kind != REPORT_STARTED)
			return true;
	}
}

/* What goes wrong here is told, but does not replace the command's exit code. */
static void
release(Run *run, Millis min_hold)
{
	const char *name = run->options.name;
	Millis left = run->lease.sent_at + run->options.ttl - clock_now();
	Millis patience = millis_min(left, millis_max(min_hold, RELEASE_PATIENCE));
	Answer answer;

	patience = millis_max(patience, run->stop_cause == STOP_EXPIRING ? 0 : SHORTEST_RELEASE);
	if (run->stop_cause == STOP_REVOKED || patience == 0)
		return;
	answer = run_lease_release(&run->lease, min_hold, clock_now() + patience);
	if (answer == ANSWER_UNKNOWN && run->stop_cause != STOP_EXPIRING)
		message("could not release lock \"%s\", which stays held until its lease ends%s: %s", name,
				min_hold > 0 ? ", without --min-hold" : "", run->lease.error.message);
	else if (answer == ANSWER_FALSE && run->stop_cause == STOP_NONE)
		message("lock \"%s\" was lost before it could be released", name);
}

static int
run_under_lease(Run *run)
{
	Report end;
	int code;

	if (!job_start(run->lease.token, run->lease.sent_at))
	{
		release(run, 0);
		return EXIT_SIGNAL_BASE + signals_caught();
	}
	if (!await_end(run, &end))
	{
		bool has_started = run->job.group != 0;

		/* Nobody is left to see a killed group go, so its lock is left to the lease. */
		message("the watchdog process died, so the command was %s",
				has_started ? "killed" : "not started");
		if (!has_started)
			release(run, 0);
		return EXIT_SYSTEM;
	}

	code = end.was_stopped ? EXIT_LOCK_LOST : end.value;
	if (end.was_stopped && run->job.group != 0)
		message("the stopped command ended with status %d", end.value);
	if (end.kind == REPORT_STUCK)
		message("process group %ld has outlived SIGKILL, so the lock is left to its lease",
				(long) run->job.group);
	else
		release(run, code == EXIT_OK ? run->options.min_hold : 0);

	run->interrupt_was_typed_at_command =
		end.by_signal && end.had_terminal && signals_caught() == 0;
	return code;
}

/*
 * A shell breaks off its script or loop only if Ctrl-C reached it and killed
 * its child.  It reports that as the same 130.
 */
static void
pass_interrupt_to_shell(const Run *run)
{
	bool under_shell = getsid(0) != getpid();

	if (under_shell && (run->interrupt_was_typed_at_command || signals_interrupt_was_typed()))
		signals_suffer(SIGINT, run->interrupt_was_typed_at_command);
}

int
run_main(int argc, char **argv)
{
	Run run = {.lease.options = &run.options};
	int code = run_options_read(argc, argv, &run.options);

	if (code != EXIT_OK || run.options.help_only)
		return code;
	run.lease.db.target = db_target_create(run.options.conninfo);
	if (run.lease.db.target == NULL)
		return EXIT_USAGE;
	if (!progress_create(&run.progress, run.options.progress_timeout))
		return EXIT_SYSTEM;
	if (!job_prepare(&run.job, &run.options, &run.progress) || !signals_catch())
	{
		message("could not start the watchdog process: %s", strerror(errno));
		progress_remove(&run.progress);
		return EXIT_SYSTEM;
	}

	if (run_lease_acquire(&run.lease, &code))
		code = run_under_lease(&run);

	db_close(&run.lease.db);
	job_finish(&run.job);
	progress_remove(&run.progress);
	if (code == EXIT_SIGNAL_BASE + SIGINT)
		pass_interrupt_to_shell(&run);
	return code;
}
