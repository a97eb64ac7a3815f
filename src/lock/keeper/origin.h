/*
 * origin.h
 *		The record of where and when the token counter was last seen.
 */
#ifndef LOCKFENCE_ORIGIN_H
#define LOCKFENCE_ORIGIN_H

#include "lock/model/lease.h"

/* A clock that is far ahead must not use up the tokens. */
#define LONGEST_PROJECTION (10 * (int64) SECS_PER_YEAR * USECS_PER_SEC)

typedef struct Origin
{
	int64 counter;
	TimestampTz recorded_at; /* on the wall clock, which is all that outlasts a restart */
	int64 leaps_owed;		 /* for the promotions and restores since */
} Origin;

/* Both wait for the table's lock, unless the caller has it. */
extern Origin origin_read(TimestampTz now);
extern Origin origin_write(int64 counter, TimestampTz now);

/*
 * The highest token that any copy of the database can have issued by now, going
 * by this record. Tokens are drawn far more slowly than one a microsecond.
 */
static inline int64
origin_projection(Origin origin, TimestampTz now)
{
	TimestampTz since = Min(now, Max(origin.recorded_at, now - LONGEST_PROJECTION));

	return Min(origin.counter + (now - since), LF_MAX_ADVANCE);
}

#endif
