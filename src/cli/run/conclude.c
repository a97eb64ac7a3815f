/*
 * After the command: what is recorded, what is released, and the exit code.
 *
 * A command's 0 does not prove that its work is done.  One that is told to stop
 * may tidy up and exit with 0, and a script may leave its work in the background.
 */
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/signals.h"
#include "cli/run/state.h"

#define SHORTEST_RELEASE 1000

void
run_release(Run *run, Millis min_hold)
{
	bool is_lost = run->stop_cause == STOP_REVOKED || run->stop_cause == STOP_EXPIRING ||
				   run->stop_cause == STOP_INTERRUPTED;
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
	else if (answer == ANSWER_TRUE && run->options.verbose)
		message("released lock \"%s\"", run->lease.name);
}

/* With --once, an exit code of 0 promises that the run is complete. */
static int
complete_run(Run *run)
{
	Lease *lease = &run->lease;
	Answer answer = run_lease_complete(
		lease, millis_max(run_lease_end_of_grace(lease), clock_now() + SHORTEST_RELEASE));

	if (answer == ANSWER_TRUE && run->options.verbose)
		message("recorded run \"%s\" of lock \"%s\"", run->options.run, lease->name);
	if (answer == ANSWER_TRUE)
		return EXIT_OK;
	message(
		"the command succeeded, but run \"%s\" of lock \"%s\" %s", run->options.run, lease->name,
		answer == ANSWER_FALSE ? "was not recorded, as the lock was lost" : "may not be recorded");
	run->stop_cause = answer == ANSWER_FALSE ? STOP_REVOKED : STOP_NONE;
	if (answer == ANSWER_FALSE)
		return EXIT_LOCK_LOST;
	db_error_report(&lease->db, &lease->error);
	return EXIT_NOT_RECORDED;
}

static int
leave_unrecorded(const Run *run, int stop_request)
{
	message("%s, so lockfence does not record run \"%s\" of lock \"%s\"",
			stop_request != 0 ? "the command was told to stop" : "part of the command was stopped",
			run->options.run, run->lease.name);
	return stop_request != 0 ? EXIT_SIGNAL_BASE + stop_request : EXIT_NOT_RECORDED;
}

int
run_conclude(Run *run, const Report *end)
{
	int stop_request = signals_stop_request();
	bool had_leftovers = *end->leftovers.text != '\0';
	bool is_whole = stop_request == 0 && !had_leftovers;
	int code = end->value;

	if (run->options.verbose && !end->was_stopped)
		message("the command ended with status %d", end->value);
	if (had_leftovers)
		message("stopped what the command left running: %s", end->leftovers.text);

	if (run->stop_cause == STOP_INTERRUPTED)
		code = EXIT_SIGNAL_BASE + run->stop_signal;
	else if (end->was_stopped)
		code = run->stop_cause == STOP_OUT_OF_TIME ? EXIT_OUT_OF_TIME : EXIT_LOCK_LOST;
	else if (code == EXIT_OK && run->options.run != NULL)
		code = is_whole ? complete_run(run) : leave_unrecorded(run, stop_request);

	if (run->stop_cause == STOP_REVOKED || run->stop_cause == STOP_EXPIRING)
		run_lease_explain_loss(&run->lease);
	if (end->was_stopped && run->job.group.command != 0)
		message("the stopped command ended with status %d", end->value);
	if (end->kind == REPORT_STUCK)
		message("part of the command has outlived SIGKILL, so the lock is left to its lease");
	else
		run_release(run, code == EXIT_OK && is_whole ? run->options.min_hold : 0);
	return code;
}
