/*
 * quorum.h
 *		Whether the standbys have flushed a commit.
 */
#ifndef LOCKFENCE_QUORUM_H
#define LOCKFENCE_QUORUM_H

#include "access/xlogdefs.h"
#include "storage/proc.h"

typedef struct Quorum
{
	int standbys;	/* how many synchronous standbys must have flushed */
	int configured; /* the count in synchronous_standby_names, which must be satisfied too */
} Quorum;

/* Needs a transaction. Ask before the commit: the settings may be relaxed during the wait. */
extern Quorum quorum_required(void);

/* Whether anything streams this server's WAL, has a slot or is required. Needs a transaction. */
extern bool quorum_has_followers(void);

extern bool quorum_reached(Quorum quorum, XLogRecPtr position);

/* Whether the server's own wait for standbys would be enough. */
static inline bool
quorum_is_all_configured(Quorum quorum)
{
	return quorum.configured > 0 && quorum.standbys == quorum.configured;
}

/*
 * The server asserts that no two alarms share a position. Records end at aligned
 * positions, so the few just before a commit's are free, and are reached with it.
 */
static inline XLogRecPtr
quorum_spare_position(XLogRecPtr commit, int number)
{
	Assert(number + 1 < MAXIMUM_ALIGNOF);
	return commit - 1 - (XLogRecPtr) number;
}

/*
 * Has a WAL sender set a process's latch at that position. False if none will.
 * The process must cancel the alarm before it commits anything with standbys.
 */
extern bool quorum_set_alarm(PGPROC *sleeper, Quorum quorum, XLogRecPtr position);

/* These two are about this process's alarm, whoever set it. */
extern bool quorum_alarm_has_rung(void);
extern void quorum_cancel_alarm(void);

#endif
