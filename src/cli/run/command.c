/* The last steps before the command: its process group, terminal and environment. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/watchdog.h"

/*
 * If lockfence run and its watchdog are killed together, nobody is left to
 * kill the group, except Linux itself.  They alone hold the two ends of this
 * pipe, and when one end closes, the owner of the other is sent a signal.
 */
static void
arm_tripwire(const int ends[2])
{
#ifdef F_SETSIG
	for (int i = 0; i < 2; i++)
		if (fcntl(ends[i], F_SETOWN, -getpid()) == 0 && fcntl(ends[i], F_SETSIG, SIGKILL) == 0)
			fcntl(ends[i], F_SETFL, O_ASYNC);
#else
	(void) ends;
#endif
}

static void
set_variable(const char *name, const char *value)
{
	if (setenv(name, value, true) != 0)
	{
		message("could not set %s: %s", name, strerror(errno));
		_exit(EXIT_SYSTEM);
	}
}

static void
set_environment(const WatchdogSetup *setup, const char *token)
{
	set_variable("LOCKFENCE_NAME", setup->options->name);
	set_variable("LOCKFENCE_TOKEN", token);
	if (setup->progress->path != NULL)
		set_variable("LOCKFENCE_PROGRESS_FILE", setup->progress->path);
	if (setup->options->pgoptions)
	{
		const char *before = getenv("PGOPTIONS");
		char *after = format_text("%s%s-c lockfence.token=%s", before ? before : "",
								  before ? " " : "", token);

		set_variable("PGOPTIONS", after);
		free(after);
	}
}

static bool
is_on_path(const char *program)
{
	const char *path = getenv("PATH");
	bool found = path == NULL;

	while (!found && *path != '\0')
	{
		int length = (int) strcspn(path, ":");
		char *file = format_text("%.*s%s%s", length, path, length > 0 ? "/" : "", program);

		found = access(file, F_OK) == 0;
		free(file);
		path += length + (path[length] == ':');
	}
	return found;
}

void
command_exec(const WatchdogSetup *setup, const char *token)
{
	const Report started = {.kind = REPORT_STARTED, .value = getpid()};
	char **command = setup->options->command;
	int failure;

	/* Reported from here, so that the command never runs with its group unknown. */
	setpgid(0, 0);
	arm_tripwire(setup->tripwire);
	write_quietly(setup->reports, &started, sizeof(started));

	terminal_lend(&setup->terminal, getpid());
	set_environment(setup, token);
	sigprocmask(SIG_SETMASK, &setup->signal_mask, NULL);
	execvp(command[0], command);

	/* One unreadable directory on the PATH makes execvp() call any missing program forbidden. */
	failure = errno;
	if (failure == EACCES && strchr(command[0], '/') == NULL && !is_on_path(command[0]))
		failure = ENOENT;
	message("could not run \"%s\": %s", command[0], strerror(failure));
	_exit(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}
