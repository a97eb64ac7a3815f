/*
 * monotonic.h
 *		A clock that nobody can set, the same in every process.
 */
#ifndef LOCKFENCE_MONOTONIC_H
#define LOCKFENCE_MONOTONIC_H

#include <time.h>

#include "datatype/timestamp.h"

#define MILLISECONDS(count) ((int64) (count) *1000)

/* Microseconds since some moment in the past. */
static inline int64
lf_monotonic_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64) now.tv_sec * USECS_PER_SEC + now.tv_nsec / 1000;
}

#endif
