/*
 * lockfence run: a command under a lock.
 *
 *		lockfence run			talks to the database, and passes signals on
 *		  watchdog				stops the command unless it hears of renewals
 *			command				with what it starts, the group
 *
 * Whatever happens to this process (a blocked write, SIGSTOP, SIGKILL) can only
 * keep renewals from the watchdog, which errs on the safe side.  If it is the
 * watchdog that is stopped or killed, this process stops the command.
 *
 * Each try of --retries has a grant and a watchdog of its own.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/duration.h"
#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/run.h"
#include "cli/run/signals.h"
#include "cli/run/state.h"

/* There is no event for the end of a connection attempt that was given up. */
#define THREAD_POLL 20

static int
run_under_lease(Run *run)
{
	Report end;
	bool has_started;

	if (run->options.verbose && signals_caught() == 0)
		message("starting the command under lock \"%s\", with token %s", run->lease.name,
				run->lease.token);
	if (!job_start(&run->job, run->lease.token, run->lease.sent_at, run->lease.grace))
	{
		run_abandon(run, "lockfence got a signal");
		return EXIT_SIGNAL_BASE + signals_caught();
	}
	if (run_tend(run, &end))
		return run_conclude(run, &end);

	/* Part of a killed group may have been out of reach, so its lock is left to the lease. */
	has_started = run->job.group.command != 0;
	message("the watchdog process died, so the command was %s",
			has_started ? "killed" : "not started");
	if (!has_started)
		run_abandon(run, "the watchdog process died");
	return EXIT_SYSTEM;
}

/* The code is that of the try before, which stands if there can be no other. */
static int
make_try(Run *run, bool is_first, int code)
{
	Lease *lease = &run->lease;

	/* A grant that this process could not release does not make the lock busy. */
	Millis allowance = run->may_still_hold ? run->options.ttl + lease->grace : 0;

	run->stop_cause = STOP_NONE;
	run->failure = (Failure){0};
	if (!progress_create(&run->progress, run->options.progress_timeout))
		return EXIT_SYSTEM;
	if (!job_prepare(&run->job, &run->options, &run->progress))
	{
		message("could not start the watchdog process: %s", strerror(errno));
		progress_remove(&run->progress);
		return EXIT_SYSTEM;
	}

	if (is_first ? run_lease_acquire(lease, &code)
				 : run_lease_acquire_again(lease, allowance, &code))
		code = run_under_lease(run);

	db_close(&lease->db);
	job_finish(&run->job);
	progress_remove(&run->progress);
	return code;
}

/*
 * The server began its count of the delay earlier, and the margin is for the drift
 * of its clock.  So -n and -w never meet the delay.  Returns false at a signal.
 */
static bool
await_retry(Millis delay)
{
	Millis give_up_at;

	signals_end_relay();
	if (signals_caught() != 0 || !signals_sleep(delay + delay / 1000 + 1))
		return false;

	/*
	 * The next watchdog must not be forked while a thread holds a lock of the C
	 * library.  One that lingers for longer than this is asleep on a silent host.
	 */
	give_up_at = clock_now() + DB_ANSWER_TIME;
	while (db_attempts_linger() && clock_now() < give_up_at)
		if (!signals_sleep(THREAD_POLL))
			return false;
	return true;
}

static int
make_tries(Run *run)
{
	const RunOptions *options = &run->options;
	int code = make_try(run, true, EXIT_OK);

	for (int tries = 1; tries <= options->retries && run->failure.is_worth_retrying; tries++)
	{
		message("try %d of %d under lock \"%s\" failed (%s): trying again in %s", tries,
				options->retries + 1, run->lease.name, run->failure.detail,
				duration_format(options->retry_delay).text);
		if (!await_retry(options->retry_delay))
			return EXIT_SIGNAL_BASE + signals_caught();
		code = make_try(run, false, code);
	}
	return code;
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
	if (!signals_catch())
	{
		message("could not create a pipe: %s", strerror(errno));
		return EXIT_SYSTEM;
	}

	lease->sql = statements_create(&run->options);
	code = make_tries(run);
	statements_free(&lease->sql);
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
