/*
 * Lending the controlling terminal to the command's process group.
 *
 * Only one group can have the terminal.  When lockfence run stands alone on a
 * command line, the command gets it from the start.  In a pipeline it may be a
 * pager that needs it, so the command gets it only when it tries to use it.
 */
#include "cli/run/terminal.h"

#include <fcntl.h>
#include <unistd.h>

Terminal
terminal_open(void)
{
	return (Terminal){.fd = open("/dev/tty", O_RDWR | O_CLOEXEC | O_NONBLOCK),
					  .home = getpgrp(),
					  .wanted = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)};
}

void
terminal_close(Terminal *terminal)
{
	if (terminal->fd >= 0)
		close(terminal->fd);
	terminal->fd = -1;
}

static bool
terminal_is_with(const Terminal *terminal, pid_t group)
{
	return terminal->fd >= 0 && tcgetpgrp(terminal->fd) == group;
}

bool
terminal_lend(const Terminal *terminal, pid_t group)
{
	return terminal->wanted && terminal_is_with(terminal, terminal->home) &&
		   tcsetpgrp(terminal->fd, group) == 0;
}

bool
terminal_take_back(const Terminal *terminal, pid_t group)
{
	return terminal_is_with(terminal, group) && tcsetpgrp(terminal->fd, terminal->home) == 0;
}
