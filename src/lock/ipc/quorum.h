/*
 * quorum.h
 *		Whether the standbys have flushed a commit.
 */
#ifndef LOCKFENCE_QUORUM_H
#define LOCKFENCE_QUORUM_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

/* Whether a standby that could be promoted must have flushed, be it synchronous or not. */
typedef enum Successor
{
	SUCCESSOR_NOT_NEEDED,
	SUCCESSOR_WHILE_ONE_STREAMS,
	SUCCESSOR_ALWAYS
} Successor;

typedef struct Quorum
{
	int standbys;	/* how many synchronous standbys must have flushed */
	int configured; /* the count in synchronous_standby_names, which must be satisfied too */
	Successor successor;
} Quorum;

/* It needs a transaction. Ask before the commit, as the settings may be relaxed during the wait. */
extern Quorum quorum_required(bool has_had_synchronous_standby);

/* Whether a synchronous standby streams that could be promoted. */
extern bool quorum_has_synchronous_standby(void);

extern bool quorum_reached(Quorum quorum, XLogRecPtr position);

/*
 * When the server left recovery or, if later, when enough of the standbys that
 * stream now had connected.
 */
extern TimestampTz quorum_present_since(Quorum quorum);

/* Has a WAL sender set this process's latch at that position. False if none will. */
extern bool quorum_request_wakeup(Quorum quorum, XLogRecPtr position);
extern void quorum_cancel_wakeup(void);

static inline bool
quorum_needs_standby(Quorum quorum)
{
	return quorum.standbys > 0 || quorum.successor != SUCCESSOR_NOT_NEEDED;
}

static inline bool
quorum_equals(Quorum a, Quorum b)
{
	return a.standbys == b.standbys && a.configured == b.configured && a.successor == b.successor;
}

#endif
