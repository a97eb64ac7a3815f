/*
 * quorum.h
 *		Whether the standbys have flushed a commit.
 */
#ifndef LOCKFENCE_QUORUM_H
#define LOCKFENCE_QUORUM_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

typedef struct Quorum
{
	int standbys;	/* how many synchronous standbys must have flushed */
	int configured; /* the count in synchronous_standby_names, which must be satisfied too */
} Quorum;

/* Needs a transaction. Ask before the commit: the settings may be relaxed during the wait. */
extern Quorum quorum_required(void);

extern bool quorum_reached(Quorum quorum, XLogRecPtr position);

/*
 * When the server left recovery or, if later, when enough of the standbys that
 * stream now had connected. On the wall clock.
 */
extern TimestampTz quorum_present_since(Quorum quorum);

/* Has a WAL sender set this process's latch at that position. False if none will. */
extern bool quorum_request_wakeup(Quorum quorum, XLogRecPtr position);
extern void quorum_cancel_wakeup(void);

#endif
