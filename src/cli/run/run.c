/*
 * lockfence run: a command under a lock.
 *
 *		lockfence run			talks to the database, and passes signals on
 *		  watchdog				stops the command unless it hears of renewals
 *			command				with what it starts, the group
 *
 * Whatever happens to this process (a blocked write, SIGSTOP, SIGKILL) can only
 * keep renewals from the watchdog, which errs on the safe side.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/duration.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/job.h"
#include "cli/run/lease.h"
#include "cli/run/run.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"

#define SHORTEST_RELEASE 1000

typedef enum StopCause
{
	STOP_NONE,
	STOP_REVOKED,
	STOP_EXPIRING,
	STOP_STALLED,
	STOP_INTERRUPTED
} StopCause;

typedef struct Run
{
	RunOptions options;
	Lease lease;
	Job job;
	Progress progress;
	Millis renew_at;
	bool is_suspended;
	StopCause stop_cause;
	int stop_signal; /* for STOP_INTERRUPTED */
} Run;

static const char *
why_not_renewed(const Lease *lease)
{
	return lease->error.status != DB_OK ? lease->error.message
										: "lockfence was suspended or held up";
}

/* Past this the lock is lost, or not worth waiting for. */
static Millis
end_of_grace(const Run *run)
{
	return run->lease.sent_at + run->options.ttl + run->options.grace;
}

static void
stop_command(Run *run, StopCause cause)
{
	const char *name = run->lease.name;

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
	else if (cause == STOP_INTERRUPTED)
		message("lock \"%s\" is in doubt, so the command is killed without running again", name);
	else
		message("lock \"%s\" could not be renewed in time, so the command is stopped: %s", name,
				why_not_renewed(&run->lease));
}

static void
renew(Run *run)
{
	Lease *lease = &run->lease;
	Millis ttl = run->options.ttl;
	Millis too_late =
		run->options.grace > 0 ? end_of_grace(run) : lease->sent_at + schedule_term_after(ttl);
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

/* A command cannot show progress while it is suspended, by the watchdog or by job control. */
static bool
has_stalled(Run *run)
{
	bool stalled = progress_has_stalled(&run->progress);

	if (!signals_was_continued() && !run->is_suspended)
		return stalled;
	progress_restart(&run->progress);
	return false;
}

static void
tend_lease(Run *run)
{
	struct pollfd reports = {run->job.reports, POLLIN, 0};

	if (run->stop_cause != STOP_NONE)
		poll_until(&reports, 1, NEVER);
	else if (has_stalled(run))
		stop_command(run, STOP_STALLED);
	else if (clock_now() >= run->renew_at)
		renew(run);
	else
		poll_until(&reports, 1, millis_min(run->renew_at, progress_next_check(&run->progress)));
}

static void
note_suspension(Run *run, bool is_suspended)
{
	run->is_suspended = is_suspended;
	progress_restart(&run->progress);
	if (is_suspended)
		message("lock \"%s\" is in doubt, so the command is suspended: %s", run->lease.name,
				why_not_renewed(&run->lease));
	else
		message("lock \"%s\" was renewed, so the command is resumed", run->lease.name);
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
		else if (report->kind == REPORT_SUSPENDED || report->kind == REPORT_RESUMED)
			note_suspension(run, report->kind == REPORT_SUSPENDED);
		else if (report->kind == REPORT_NOT_SUSPENDED)
			message(
				"the command cannot be suspended for --grace: at a terminal that takes ptrace, which the system refused");
		else if (report->kind == REPORT_EXPIRING)
			stop_command(run, STOP_EXPIRING);
		else if (report->kind == REPORT_INTERRUPTED)
		{
			run->stop_signal = report->value;
			stop_command(run, STOP_INTERRUPTED);
		}
		else if (report->kind != REPORT_STARTED)
			return true;
	}
}

/* What goes wrong here is told, but does not replace the command's exit code. */
static void
release(Run *run, Millis min_hold)
{
	bool is_lost = run->stop_cause != STOP_NONE && run->stop_cause != STOP_STALLED;
	Millis left = run->lease.sent_at + run->options.ttl - clock_now();
	Millis patience = millis_min(left, millis_max(min_hold, RELEASE_PATIENCE));
	Answer answer;

	/* Even after a loss, the rest of a set is still held. */
	patience = millis_max(patience, run->stop_cause == STOP_EXPIRING ? 0 : SHORTEST_RELEASE);
	if (patience == 0)
		return;
	answer = run_lease_release(&run->lease, min_hold, clock_now() + patience);
	if (answer == ANSWER_UNKNOWN && !is_lost)
		message("could not release lock \"%s\", which stays held until its lease ends%s: %s",
				run->lease.name, min_hold > 0 ? ", without --min-hold" : "",
				run->lease.error.message);
	else if (answer == ANSWER_FALSE && run->stop_cause == STOP_NONE)
		message("lock \"%s\" was lost before it could be released", run->lease.name);
}

/* With --once, an exit code of 0 promises that the run is complete. */
static int
complete_run(Run *run)
{
	Lease *lease = &run->lease;
	Answer answer =
		run_lease_complete(lease, millis_max(end_of_grace(run), clock_now() + SHORTEST_RELEASE));

	if (answer == ANSWER_TRUE)
		return EXIT_OK;
	message(
		"the command succeeded, but run \"%s\" of lock \"%s\" %s", run->options.run, lease->name,
		answer == ANSWER_FALSE ? "was not recorded, as the lock was lost" : "may not be recorded");
	run->stop_cause = answer == ANSWER_FALSE ? STOP_REVOKED : STOP_NONE;
	if (answer == ANSWER_FALSE)
		return EXIT_LOCK_LOST;
	db_error_report(&lease->db, &lease->error);
	return EXIT_NO_DATABASE;
}

static int
conclude(Run *run, const Report *end)
{
	int code = end->value;

	if (run->stop_cause == STOP_INTERRUPTED)
		code = EXIT_SIGNAL_BASE + run->stop_signal;
	else if (end->was_stopped)
		code = EXIT_LOCK_LOST;
	else if (code == EXIT_OK && run->options.run != NULL)
		code = complete_run(run);

	if (run->stop_cause == STOP_REVOKED || run->stop_cause == STOP_EXPIRING)
		run_lease_explain_loss(&run->lease);
	if (end->was_stopped && run->job.group.command != 0)
		message("the stopped command ended with status %d", end->value);
	if (end->kind == REPORT_STUCK)
		message("part of the command has outlived SIGKILL, so the lock is left to its lease");
	else
		release(run, code == EXIT_OK ? run->options.min_hold : 0);
	return code;
}

static int
run_under_lease(Run *run)
{
	Report end;
	bool has_started;

	if (!job_start(run->lease.token, run->lease.sent_at))
	{
		release(run, 0);
		return EXIT_SIGNAL_BASE + signals_caught();
	}
	if (await_end(run, &end))
		return conclude(run, &end);

	/* Part of a killed group may have been out of reach, so its lock is left to the lease. */
	has_started = run->job.group.command != 0;
	message("the watchdog process died, so the command was %s",
			has_started ? "killed" : "not started");
	if (!has_started)
		release(run, 0);
	return EXIT_SYSTEM;
}

static int
run_with_options(Run *run)
{
	Lease *lease = &run->lease;
	int code;

	*lease = (Lease){.options = &run->options,
					 .name = run->options.names[0],
					 .db.target = db_target_create(run->options.conninfo)};
	if (lease->db.target == NULL)
		return EXIT_USAGE;
	if (!progress_create(&run->progress, run->options.progress_timeout))
		return EXIT_SYSTEM;
	if (!job_prepare(&run->job, &run->options, &run->progress) || !signals_catch())
	{
		message("could not start the watchdog process: %s", strerror(errno));
		progress_remove(&run->progress);
		return EXIT_SYSTEM;
	}

	lease->sql = statements_create(&run->options);
	if (run_lease_acquire(lease, &code))
		code = run_under_lease(run);

	statements_free(&lease->sql);
	db_close(&lease->db);
	job_finish(&run->job);
	progress_remove(&run->progress);
	return code;
}

int
run_main(int argc, char **argv)
{
	Run run = {0};
	int code = run_options_read(argc, argv, &run.options);

	if (code == EXIT_OK && !run.options.help_only)
		code = run_with_options(&run);
	free((void *) run.options.names);

	/*
	 * Bash breaks off its script or loop only if Ctrl-C killed its child.  It
	 * reports that as the same 130.  A session's leader has no shell to tell.
	 */
	if (code == EXIT_SIGNAL_BASE + SIGINT && signals_interrupt_was_typed() && getsid(0) != getpid())
		signals_suffer(SIGINT);
	return code;
}
