/* The last steps before the command: its environment and signals. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"
#include "cli/run/nesting.h"
#include "cli/run/watchdog.h"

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
	char *enclosing = nesting_add_grant(token, setup->options->holder);

	set_variable(NESTING_VARIABLE, enclosing);
	free(enclosing);
	set_variable("LOCKFENCE_NAME", setup->options->names[0]);
	set_variable("LOCKFENCE_TOKEN", token);

	/* An outer lockfence run's key does not belong to this lock. */
	unsetenv("LOCKFENCE_RUN");
	if (setup->options->run != NULL)
		set_variable("LOCKFENCE_RUN", setup->options->run);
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
	char **command = setup->options->command;
	int failure;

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
