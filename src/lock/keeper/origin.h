/*
 * origin.h
 *		The record of where and when the token counter was last seen.
 */
#ifndef LOCKFENCE_ORIGIN_H
#define LOCKFENCE_ORIGIN_H

#include "datatype/timestamp.h"

typedef struct Origin
{
	int64 counter;
	TimestampTz recorded_at; /* on the wall clock, which is all that outlasts a restart */
	int64 leaps_owed;		 /* for the promotions and restores since */
} Origin;

/* Both wait for the table's lock, unless the caller has it. */
extern Origin origin_read(TimestampTz now);
extern Origin origin_write(int64 counter, TimestampTz now);

/* The highest token that any copy of the database can have issued by now, from this record. */
extern int64 origin_projection(Origin origin, TimestampTz now);

#endif
