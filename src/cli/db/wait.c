/* Waiting on a descriptor, within a DbLimit. */
#include "cli/db/internal.h"

DbStatus
db_wait(int fd, short events, const DbLimit *limit)
{
	struct pollfd fds[] = {{.fd = fd, .events = events},
						   {.fd = limit->interrupt_fd, .events = POLLIN}};

	if (poll_until(fds, limit->has_interrupt ? 2 : 1, limit->deadline) <= 0)
		return DB_TIMED_OUT;

	/* An answer that has arrived counts for more than an interrupt. */
	return fds[0].revents != 0 ? DB_OK : DB_INTERRUPTED;
}
