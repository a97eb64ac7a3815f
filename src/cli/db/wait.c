/* Waiting on a descriptor, within a DbLimit. */
#include <string.h>

#include "cli/db/internal.h"

DbStatus
db_wait(int fd, short events, const DbLimit *limit)
{
	struct pollfd fds[1 + DB_MAX_INTERRUPTS] = {{.fd = fd, .events = events}};

	memcpy(&fds[1], limit->interrupts, sizeof(limit->interrupts));
	if (poll_until(fds, 1 + (nfds_t) limit->interrupt_count, limit->deadline) <= 0)
		return DB_TIMED_OUT;

	/* An answer that has arrived counts for more than an interrupt. */
	return fds[0].revents != 0 ? DB_OK : DB_INTERRUPTED;
}
