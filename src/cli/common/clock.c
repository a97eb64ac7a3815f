/* Monotonic time, and waiting on descriptors against it. */
#include "cli/common/clock.h"

#include <errno.h>
#include <time.h>

/* A lease keeps running while this machine is suspended, so the clock must too. */
#ifdef CLOCK_BOOTTIME
#define LEASE_CLOCK CLOCK_BOOTTIME
#else
#define LEASE_CLOCK CLOCK_MONOTONIC
#endif

/* The timeout of poll() does stand still in a suspend, so look at the clock this often. */
#define LONGEST_POLL 1000

Millis
clock_now(void)
{
	struct timespec now;

	clock_gettime(LEASE_CLOCK, &now);
	return (Millis) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int
poll_until(struct pollfd *fds, nfds_t count, Millis deadline)
{
	for (;;)
	{
		Millis left = millis_max(deadline - clock_now(), 0);
		int ready = poll(fds, count, (int) millis_min(left, LONGEST_POLL));

		if (ready > 0 || (ready < 0 && errno != EINTR) || (ready == 0 && left == 0))
			return ready;
	}
}
