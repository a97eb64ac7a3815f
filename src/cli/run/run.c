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
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/run.h"
#include "cli/run/signals.h"
#include "cli/run/state.h"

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
		run_release(run, 0);
		return EXIT_SIGNAL_BASE + signals_caught();
	}
	if (run_tend(run, &end))
		return run_conclude(run, &end);

	/* Part of a killed group may have been out of reach, so its lock is left to the lease. */
	has_started = run->job.group.command != 0;
	message("the watchdog process died, so the command was %s",
			has_started ? "killed" : "not started");
	if (!has_started)
		run_release(run, 0);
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
