/* Monotonic time, and waiting on descriptors against it. */
#ifndef LOCKFENCE_CLI_CLOCK_H
#define LOCKFENCE_CLI_CLOCK_H

#include <poll.h>
#include <stdint.h>

/* A length of time, or an instant on the monotonic clock. */
typedef int64_t Millis;

/* Later than any instant, yet safe to add a duration to. */
#define NEVER (INT64_MAX / 2)

extern Millis clock_now(void);

/* poll() with a deadline, resumed after signals.  Returns 0 at the deadline. */
extern int poll_until(struct pollfd *fds, nfds_t count, Millis deadline);

static inline Millis
millis_min(Millis a, Millis b)
{
	return a < b ? a : b;
}

static inline Millis
millis_max(Millis a, Millis b)
{
	return a > b ? a : b;
}

#endif
