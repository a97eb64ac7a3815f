/*
 * What happens when, within a lease.
 *
 * A lease is counted from when the request that set it was sent.  The server
 * starts its count later than that, so its lease outlasts ours.  Of 10 s:
 *
 *		0 sent		3.3 renew		8.5 SIGTERM		9.5 SIGKILL		10 end
 *
 * With grace, the command is suspended at 8.5 instead.
 */
#ifndef LOCKFENCE_CLI_RUN_SCHEDULE_H
#define LOCKFENCE_CLI_RUN_SCHEDULE_H

#include "cli/common/clock.h"

static inline Millis
schedule_renew_after(Millis ttl)
{
	return ttl / 3;
}

/* From SIGTERM to SIGKILL. */
static inline Millis
schedule_cleanup_time(Millis ttl)
{
	return millis_min(ttl / 10, 10000);
}

/* The margin is for clock drift, a busy scheduler, and the time that dying takes. */
static inline Millis
schedule_kill_after(Millis ttl)
{
	return ttl - millis_max(ttl / 20, millis_min(ttl / 5, 200));
}

static inline Millis
schedule_term_after(Millis ttl)
{
	return schedule_kill_after(ttl) - schedule_cleanup_time(ttl);
}

/* How long one try may take, such that a dead connection leaves time for more. */
static inline Millis
schedule_try_time(Millis ttl)
{
	return millis_max(ttl / 6, 250);
}

static inline Millis
schedule_retry_pause(Millis ttl)
{
	return millis_min(millis_max(ttl / 100, 10), 250);
}

/* An outage may last an hour.  After it, there is at least a lease to come back in. */
static inline Millis
schedule_retry_pause_in_doubt(Millis ttl)
{
	return millis_max(schedule_retry_pause(ttl), millis_min(ttl / 10, 1000));
}

#endif
