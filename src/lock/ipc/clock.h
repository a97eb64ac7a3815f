/*
 * clock.h
 *		The clock that leases and deadlines run on.
 */
#ifndef LOCKFENCE_CLOCK_H
#define LOCKFENCE_CLOCK_H

#include "common/monotonic.h"
#include "common/shared.h"
#include "lock/model/lease.h"

/*
 * The wall clock as it stood at first use, plus the monotonic time since, so
 * that setting the clock neither ends nor stretches a lease. Not for standbys:
 * their first use should come after their promotion.
 */
static inline TimestampTz
lf_clock_now(void)
{
	return lf_shared_clock_offset() + lf_monotonic_now();
}

static inline TimestampTz
lf_time_after(TimestampTz time, int64 duration)
{
	return time == NEVER ? NEVER : time + duration;
}

/* A timeout for WaitLatch, rounded up. */
static inline long
lf_milliseconds_until(TimestampTz time, TimestampTz now)
{
	if (time <= now)
		return 0;
	return (long) ((Min(time, now + USECS_PER_DAY) - now + 999) / 1000);
}

#endif
