/* While the command runs: renewing its lease, and deciding when it has to stop. */
#include "cli/common/duration.h"
#include "cli/common/message.h"
#include "cli/run/schedule.h"
#include "cli/run/signals.h"
#include "cli/run/state.h"

static const char *
why_not_renewed(const Lease *lease)
{
	return lease->error.status != DB_OK ? lease->error.message
										: "lockfence was suspended or held up";
}

static void
stop_command(Run *run, StopCause cause)
{
	const char *name = run->lease.name;

	if (run->stop_cause != STOP_NONE)
		return;
	run->stop_cause = cause;

	/* Act first: stderr may block. */
	job_stop(&run->job);
	if (cause == STOP_REVOKED)
		message("lock \"%s\" was lost: stopping the command", name);
	else if (cause == STOP_STALLED)
		message("no progress for %s: stopping the command and giving up lock \"%s\"",
				duration_format(run->options.progress_timeout).text, name);
	else if (cause == STOP_OUT_OF_TIME)
		message("--max-time of %s is over: stopping the command and giving up lock \"%s\"",
				duration_format(run->options.max_time).text, name);
	else if (cause == STOP_INTERRUPTED)
		message("lock \"%s\" is in doubt, so the command is killed without running again", name);
	else
		message("lock \"%s\" could not be renewed in time, so the command is stopped: %s", name,
				why_not_renewed(&run->lease));
}

/* Past this, no renewal can save the command. */
static Millis
last_chance(const Run *run)
{
	const Lease *lease = &run->lease;

	return lease->grace > 0 ? run_lease_end_of_grace(lease)
							: lease->sent_at + schedule_term_after(run->options.ttl);
}

static void
renew(Run *run, Millis deadline)
{
	Lease *lease = &run->lease;
	Millis ttl = run->options.ttl;
	Answer answer = run_lease_renew(lease, deadline, run->job.reports);

	if (answer == ANSWER_TRUE)
	{
		job_extend(&run->job, lease->sent_at);
		run->renew_at = lease->sent_at + schedule_renew_after(ttl);
	}
	else if (answer == ANSWER_FALSE)
		stop_command(run, STOP_REVOKED);
	else
		run->renew_at = clock_now() + (run->job.is_suspended ? schedule_retry_pause_in_doubt(ttl)
															 : schedule_retry_pause(ttl));
}

/* A command cannot show progress while it is suspended, or once it has exited. */
static bool
has_stalled(Run *run)
{
	bool stalled = progress_has_stalled(&run->progress);

	if (!signals_was_continued() && !run->job.is_suspended && !run->job.has_exited)
		return stalled;
	progress_restart(&run->progress);
	return false;
}

static StopCause
find_stop_cause(Run *run)
{
	if (clock_now() >= last_chance(run))
		return STOP_EXPIRING;
	if (clock_now() >= run->out_of_time_at)
		return STOP_OUT_OF_TIME;
	return has_stalled(run) ? STOP_STALLED : STOP_NONE;
}

/* Does the next thing that is due, or waits for it or for a report. */
static void
take_step(Run *run)
{
	struct pollfd reports = {run->job.reports, POLLIN, 0};
	StopCause cause = run->stop_cause == STOP_NONE ? find_stop_cause(run) : STOP_NONE;
	Millis deadline;

	if (cause != STOP_NONE)
		stop_command(run, cause);
	deadline = job_back_up_watchdog(&run->job);
	if (run->stop_cause != STOP_NONE)
	{
		poll_until(&reports, 1, deadline);
		return;
	}

	deadline = millis_min(deadline, millis_min(last_chance(run), run->out_of_time_at));
	if (clock_now() >= run->renew_at)
		renew(run, deadline);
	else
		poll_until(
			&reports, 1,
			millis_min(deadline, millis_min(run->renew_at, progress_next_check(&run->progress))));
}

static void
note_suspension(Run *run)
{
	progress_restart(&run->progress);
	if (run->job.is_suspended)
		message("lock \"%s\" is in doubt, so the command is suspended: %s", run->lease.name,
				why_not_renewed(&run->lease));
	else
		message("lock \"%s\" was renewed, so the command is resumed", run->lease.name);
}

bool
run_tend(Run *run, Report *end)
{
	run->renew_at = run->lease.sent_at + schedule_renew_after(run->options.ttl);
	run->out_of_time_at = millis_min(clock_now() + run->options.max_time, NEVER);
	progress_restart(&run->progress);
	for (;;)
	{
		ReadResult result = job_read_report(&run->job, end);

		if (result == READ_WATCHDOG_DIED)
			return false;
		if (result == READ_NOTHING)
			take_step(run);
		else if (end->kind == REPORT_SUSPENDED || end->kind == REPORT_RESUMED)
			note_suspension(run);
		else if (end->kind == REPORT_NOT_SUSPENDED)
			message(
				"the command cannot be suspended for its grace: at a terminal that takes ptrace, which the system refused");
		else if (end->kind == REPORT_EXPIRING)
			stop_command(run, STOP_EXPIRING);
		else if (end->kind == REPORT_INTERRUPTED)
		{
			run->stop_signal = end->value;
			stop_command(run, STOP_INTERRUPTED);
		}
		else if (end->kind == REPORT_ENDED || end->kind == REPORT_STUCK)
			return true;
	}
}
