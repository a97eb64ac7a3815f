/*
 * lease.h
 *		The rules of a lease.
 */
#ifndef LOCKFENCE_LEASE_H
#define LOCKFENCE_LEASE_H

#include "datatype/timestamp.h"

#define LF_MAX_HOLDER_BYTES 256
#define LF_MAX_REQUEST_ID_BYTES 128
#define LF_MAX_RUN_BYTES 128
#define LF_MAX_HOLDERS 10000

/* Neither advance_tokens nor the time takes the token counter past this. */
#define LF_MAX_ADVANCE (INT64CONST(1) << 52)

#define NEVER DT_NOEND

/* This value of expires_at says that the end is on record, so no clock can take it back. */
#define LEASE_ENDED DT_NOBEGIN

/* So long a gap between two confirmations is an outage. */
#define SHORTEST_OUTAGE USECS_PER_SEC

/* The most time that a holder gets to come back after an outage. */
#define LONGEST_EXTENSION (30 * USECS_PER_SEC)

/* A holder gets this long after a restart or failover, as poolers wait 15 s to reconnect. */
#define SHORTEST_EXTENSION_AFTER_START (20 * USECS_PER_SEC)

/* What a caller asks a grant to be. Durations are in microseconds. */
typedef struct Terms
{
	int64 ttl;
	int64 grace;
	int64 session; /* with which an ephemeral grant ends, or 0 */
	Oid owner;
	int32 max_holders; /* of a semaphore, or 0 */
	bool shared;
	bool durable;
	char holder[LF_MAX_HOLDER_BYTES + 1];
	char request_id[LF_MAX_REQUEST_ID_BYTES + 1]; /* empty for none */
} Terms;

typedef struct Lease
{
	int64 token;
	TimestampTz acquired_at;
	TimestampTz expires_at;	  /* before any grace */
	int64 last_ttl;			  /* of the call that last set expires_at */
	bool released;			  /* the token is dead, though the lock may still be held back */
	bool delayed;			  /* by a policy, and not by a min_hold */
	bool unclaimed;			  /* it was granted between calls, and nobody has been told */
	bool predates_start;	  /* its holder has not renewed since the restart or failover */
	bool complete_was_called; /* under its token, whatever became of that transaction */
	Terms terms;
	char run[LF_MAX_RUN_BYTES + 1]; /* that it is an attempt at, or empty */
} Lease;

/* A time in which no lock call could be confirmed. */
typedef struct Outage
{
	TimestampTz began;
	TimestampTz ended; /* NEVER while it lasts */
} Outage;

#define NO_OUTAGE ((Outage){.began = NEVER, .ended = DT_NOBEGIN})

/* What is known of whether the database confirms lock calls. See keeper/outage.c. */
typedef struct Service
{
	TimestampTz well_at; /* when the latest confirmed batch was made; DT_NOBEGIN before the first */
	TimestampTz out_at;	 /* when the wait for the next confirmation becomes an outage */
	Outage last_outage;	 /* that has ended */
} Service;

/* All that decides whether a lease is over. */
typedef struct Moment
{
	TimestampTz now;
	Outage outage; /* the latest */
} Moment;

/* Whether an outage could extend the lease. */
extern bool lease_has_grace(const Lease *lease);

/* The end includes any grace. It moves only later as time passes, unless the lease is changed. */
extern TimestampTz lease_end(const Lease *lease, Moment at);
extern bool lease_is_over(const Lease *lease, Moment at);
extern bool lease_is_live(const Lease *lease, Moment at);

/* When the call was made that last set a live lease's end. */
extern TimestampTz lease_renewed_at(const Lease *lease);

/* Whether a lease that is over would not be, if an outage had begun at that time. */
extern bool lease_outlives_outage_since(const Lease *lease, Moment at, TimestampTz since);

/* One outage that does for leases what these two would. The first must have ended. */
extern Outage outage_followed_by(Outage first, Outage second);

/* The moment includes an outage that still lasts, if a confirmation is overdue. */
extern Moment service_moment(Service service, TimestampTz now);

/* Where a lease ends that was set under another clock, before the given restart. */
extern TimestampTz lease_end_after_restart(TimestampTz expires_at, int64 last_ttl,
										   TimestampTz restart);

/* The epoch to write in its row. A holder that has not renewed keeps its time to come back. */
extern TimestampTz lease_row_epoch(const Lease *lease, TimestampTz restart);

/* Whether a request is a retry of the one that had the original terms. */
extern bool terms_repeat(const Terms *terms, const Terms *original);

/* How many grants may stand at once, this one among them. */
extern int terms_capacity(const Terms *terms);

extern void lease_grant(Lease *lease, const Terms *terms, int64 token, TimestampTz now);

/* An unclaimed lease gets no grace, and lasts only until then. */
extern void lease_unclaim(Lease *lease, TimestampTz until, TimestampTz now);

/* Starts an unclaimed lease over, with the ttl that is asked for now. */
extern void lease_claim(Lease *lease, int64 ttl, TimestampTz now);

/* The grant must be live. A ttl of 0 means the grant's own. */
extern void lease_renew(Lease *lease, int64 ttl, Moment at);

/* Kills the token, and keeps the lock from everyone until then, if that is still to come. */
extern void lease_close(Lease *lease, TimestampTz hold_until, TimestampTz now);

/* Until when a min_hold keeps the lock. */
extern TimestampTz lease_min_hold_end(const Lease *lease, int64 min_hold, TimestampTz now);

#endif
