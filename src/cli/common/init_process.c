/*
 * The duties of pid 1, which the program has in a container.
 *
 * Linux drops every signal for which pid 1 has no handler, and makes it the parent
 * of every orphan.  So pid 1 does nothing but pass signals on and reap, and the
 * program proper is its child, where it behaves as it does anywhere else.
 */
#include "cli/common/init_process.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/message.h"

#ifdef __linux__

/* A terminal sends these to the whole process group, so the child has them already. */
static bool
came_from_terminal(const siginfo_t *info)
{
	int number = info->si_signo;

	return info->si_code == SI_KERNEL &&
		   (number == SIGINT || number == SIGQUIT || number == SIGTSTP || number == SIGWINCH);
}

static void
reap_children(pid_t program)
{
	pid_t child;
	int status;

	while ((child = waitpid(-1, &status, WNOHANG)) > 0)
		if (child == program)
			_exit(WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status));
}

static _Noreturn void
look_after(pid_t program, const sigset_t *signals)
{
	for (;;)
	{
		siginfo_t info;
		int number = sigwaitinfo(signals, &info);

		if (number == SIGCHLD)
			reap_children(program);
		else if (number > 0 && !came_from_terminal(&info))
			kill(program, number);
	}
}

void
init_process_split_off(void)
{
	sigset_t all;
	sigset_t before;
	pid_t program;

	if (getpid() != 1)
		return;

	/* A signal that is blocked is kept even for pid 1. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &before);
	signal(SIGCHLD, SIG_DFL);
	program = fork();
	if (program < 0)
	{
		message("could not start a process: %s", strerror(errno));
		_exit(EXIT_SYSTEM);
	}
	if (program > 0)
		look_after(program, &all);
	sigprocmask(SIG_SETMASK, &before, NULL);
}

#else

void
init_process_split_off(void)
{
}

#endif
