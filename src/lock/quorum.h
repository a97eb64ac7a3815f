/*
 * quorum.h
 *		Whether the standbys have flushed a commit.
 */
#ifndef LOCKFENCE_QUORUM_H
#define LOCKFENCE_QUORUM_H

#include "access/xlogdefs.h"

typedef struct Quorum
{
	int standbys;	 /* how many synchronous standbys must have flushed */
	bool configured; /* synchronous_standby_names must be satisfied too */
} Quorum;

/* Needs a transaction. Ask before the commit: the settings may be relaxed during the wait. */
extern Quorum quorum_required(void);

extern bool quorum_reached(Quorum quorum, XLogRecPtr position);

/* Has a WAL sender set our latch at that position. False if none will. */
extern bool quorum_wake_at(Quorum quorum, XLogRecPtr position);

#endif
