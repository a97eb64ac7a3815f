/*
 * After the command: what is recorded, what is released, and the exit code.
 *
 * A command's 0 does not prove that its work is done.  One that is told to stop
 * may tidy up and exit with 0, and a script may leave its work in the background.
 */
#include <stdarg.h>
#include <stdio.h>

#include "cli/common/duration.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/signals.h"
#include "cli/run/state.h"

#define SHORTEST_RELEASE 1000

static void PRINTF_LIKE(2, 3) note_failure(Run *run, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(run->failure.detail, sizeof(run->failure.detail), format, arguments);
	va_end(arguments);
}

static bool
is_lock_lost(const Run *run)
{
	return run->stop_cause == STOP_REVOKED || run->stop_cause == STOP_EXPIRING ||
		   run->stop_cause == STOP_INTERRUPTED;
}

/*
 * The hold is --min-hold after a success, and --retry-delay after a failure.  What
 * goes wrong here is told, but does not replace the command's exit code.
 */
static void
release(Run *run, Millis hold)
{
	Lease *lease = &run->lease;
	bool has_failed = *run->failure.detail != '\0';
	const char *without_hold = has_failed ? ", without --retry-delay" : ", without --min-hold";
	Millis left = lease->sent_at + run->options.ttl - clock_now();
	Millis patience = millis_min(left, millis_max(hold, RELEASE_PATIENCE));
	Answer answer;

	/* Even after a loss, the rest of a set is still held. */
	patience = millis_max(patience, run->stop_cause == STOP_EXPIRING ? 0 : SHORTEST_RELEASE);
	if (patience == 0)
		return;
	answer = has_failed ? run_lease_fail(lease, run->failure.detail, hold, clock_now() + patience)
						: run_lease_release(lease, hold, clock_now() + patience);
	run->may_still_hold = answer == ANSWER_UNKNOWN;
	if (answer == ANSWER_FALSE)
		run->failure.is_worth_retrying = false;

	if (answer == ANSWER_UNKNOWN && !is_lock_lost(run))
		message("could not release lock \"%s\", which stays held until its lease ends%s: %s",
				lease->name, hold > 0 ? without_hold : "", lease->error.message);
	else if (answer == ANSWER_FALSE && run->stop_cause == STOP_NONE)
		message("lock \"%s\" was lost before it could be released", lease->name);
	else if (answer == ANSWER_TRUE && run->options.verbose)
		message("released lock \"%s\"", lease->name);
}

void
run_abandon(Run *run, const char *reason)
{
	note_failure(run, "not started: %s", reason);
	release(run, 0);
}

/* With --once, an exit code of 0 promises that the run is complete. */
static int
finish_run(Run *run)
{
	Lease *lease = &run->lease;
	const char *key = run->options.run;
	Record record = run_lease_finish(
		lease, millis_max(run_lease_end_of_grace(lease), clock_now() + SHORTEST_RELEASE));

	if (record == RECORD_MADE)
	{
		if (run->options.verbose)
			message("recorded run \"%s\" of lock \"%s\"", key, lease->name);
		return EXIT_OK;
	}
	if (record == RECORD_ROLLED_BACK)
	{
		message(
			"the command exited with 0, but its call of lockfence.complete was rolled back, so run \"%s\" of lock \"%s\" is not recorded",
			key, lease->name);
		note_failure(run, "exit status 0, but its call of complete was rolled back");
		return EXIT_NOT_RECORDED;
	}

	message("the command succeeded, but run \"%s\" of lock \"%s\" %s", key, lease->name,
			record == RECORD_LOCK_LOST ? "was not recorded, as the lock was lost"
									   : "may not be recorded");
	note_failure(run, "exit status 0, but no record of the run was confirmed");
	run->failure.is_worth_retrying = false; /* the work is done */
	run->stop_cause = record == RECORD_LOCK_LOST ? STOP_REVOKED : STOP_NONE;
	if (record == RECORD_LOCK_LOST)
		return EXIT_LOCK_LOST;
	db_error_report(&lease->db, &lease->error);
	return EXIT_NOT_RECORDED;
}

static int
leave_unrecorded(Run *run, int stop_request)
{
	message("%s, so lockfence does not record run \"%s\" of lock \"%s\"",
			stop_request != 0 ? "the command was told to stop" : "part of the command was stopped",
			run->options.run, run->lease.name);
	if (stop_request == 0)
	{
		note_failure(run, "exit status 0, but what it left running was stopped");
		return EXIT_NOT_RECORDED;
	}
	note_failure(run, "exit status 0, after lockfence got signal %d", stop_request);
	return EXIT_SIGNAL_BASE + stop_request;
}

static int
judge_stopped_command(Run *run)
{
	switch (run->stop_cause)
	{
		case STOP_INTERRUPTED:
			note_failure(run, "stopped: lockfence got signal %d while the lock was in doubt",
						 run->stop_signal);
			return EXIT_SIGNAL_BASE + run->stop_signal;
		case STOP_OUT_OF_TIME:
			note_failure(run, "stopped: --max-time of %s was over",
						 duration_format(run->options.max_time).text);
			return EXIT_OUT_OF_TIME;
		case STOP_STALLED:
			note_failure(run, "stopped: no progress for %s",
						 duration_format(run->options.progress_timeout).text);
			return EXIT_LOCK_LOST;
		default:
			note_failure(run, "stopped: the lock could not be renewed");
			return EXIT_LOCK_LOST;
	}
}

static int
judge_failed_command(Run *run, const Report *end, int stop_request)
{
	const char *ending = end->fatal_signal != 0 ? "killed by signal" : "exit status";
	int number = end->fatal_signal != 0 ? end->fatal_signal : end->value;

	if (stop_request != 0)
		note_failure(run, "%s %d, after lockfence got signal %d", ending, number, stop_request);
	else
		note_failure(run, "%s %d", ending, number);
	return end->value;
}

int
run_conclude(Run *run, const Report *end)
{
	int stop_request = signals_stop_request();
	bool had_leftovers = *end->leftovers.text != '\0';
	bool is_whole = stop_request == 0 && !had_leftovers;
	int code = EXIT_OK;

	if (run->options.verbose && !end->was_stopped)
		message("the command ended with status %d", end->value);
	if (had_leftovers)
		message("stopped what the command left running: %s", end->leftovers.text);

	/* Whoever sends a signal or forces a release wants the command stopped, not started again. */
	run->failure.is_worth_retrying =
		stop_request == 0 && !is_lock_lost(run) && end->kind != REPORT_STUCK;
	if (run->stop_cause == STOP_INTERRUPTED || end->was_stopped)
		code = judge_stopped_command(run);
	else if (end->value != EXIT_OK)
		code = judge_failed_command(run, end, stop_request);
	else if (run->options.run != NULL)
		code = is_whole ? finish_run(run) : leave_unrecorded(run, stop_request);
	run->failure.is_worth_retrying &= code != EXIT_OK;

	if (run->stop_cause == STOP_REVOKED || run->stop_cause == STOP_EXPIRING)
		run_lease_explain_loss(&run->lease);
	if (end->was_stopped && run->job.group.command != 0)
		message("the stopped command ended with status %d", end->value);
	if (end->kind == REPORT_STUCK)
		message("part of the command has outlived SIGKILL, so the lock is left to its lease");
	else if (code == EXIT_OK)
		release(run, is_whole ? run->options.min_hold : 0);
	else
		release(run, run->failure.is_worth_retrying ? run->options.retry_delay : 0);
	return code;
}
