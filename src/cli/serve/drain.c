/*
 * drain.c
 *		Telling every thread that the server is shutting down.
 */
#include "cli/serve/drain.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cli/common/exit_code.h"
#include "cli/common/system.h"

static atomic_bool begun;

/* Written once and never read, so it wakes all who poll it. */
static int announcement[2];

static void
begin_drain(int signal_number)
{
	if (atomic_exchange(&begun, true))
		_exit(EXIT_SIGNAL_BASE + signal_number);
	write_quietly(announcement[1], "", 1);
}

bool
drain_on_signals(void)
{
	const struct sigaction drain = {.sa_handler = begin_drain, .sa_flags = SA_RESTART};
	const struct sigaction ignore = {.sa_handler = SIG_IGN};

	return open_pipe(announcement) && sigaction(SIGTERM, &drain, NULL) == 0 &&
		   sigaction(SIGINT, &drain, NULL) == 0 && sigaction(SIGPIPE, &ignore, NULL) == 0;
}

bool
drain_has_begun(void)
{
	return begun;
}

struct pollfd
drain_event(void)
{
	return (struct pollfd){.fd = announcement[0], .events = POLLIN};
}
