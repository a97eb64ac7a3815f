/*
 * linger.c
 *		Keeps the keeper awake for a moment after a batch.
 *
 * Waking a process on an idle processor takes about as long as a whole call's
 * work in the keeper. A caller on the same machine is often back sooner than
 * that is worth, so the keeper watches its latch briefly before it sleeps, and
 * lets anyone else have the processor meanwhile.
 *
 * That is a loss if nobody comes, or if another process keeps the processor.
 * Each such miss doubles the number of batches until the next try.
 *
 * Gain in make bench: 1.13 times, for one client on one node.
 */
#include "postgres.h"

#include <sched.h>

#include "miscadmin.h"
#include "storage/latch.h"

#include "common/monotonic.h"
#include "lock/keeper/linger.h"

#define LINGER_MICROSECONDS 200
#define MAX_BACKOFF 1024

static bool
latch_is_set(void)
{
	return ((volatile Latch *) MyLatch)->is_set;
}

bool
linger(Linger *state)
{
	int64 until;
	bool in_time = true;

	if (latch_is_set())
		return true;
	if (state->turns_to_skip > 0)
	{
		state->turns_to_skip--;
		return false;
	}

	until = lf_monotonic_now() + LINGER_MICROSECONDS;
	while (in_time && !latch_is_set())
	{
		(void) sched_yield();
		in_time = lf_monotonic_now() < until;
	}

	state->backoff = in_time ? state->backoff * 7 / 8 : Min(2 * state->backoff + 1, MAX_BACKOFF);
	state->turns_to_skip = in_time ? 0 : state->backoff;
	return latch_is_set();
}
