/*
 * lease.h
 *		The rules of a lease.
 */
#ifndef LOCKFENCE_LEASE_H
#define LOCKFENCE_LEASE_H

#include "datatype/timestamp.h"

#define LF_MAX_HOLDER_BYTES 256
#define LF_MAX_REQUEST_ID_BYTES 128

/* As expires_at: the end is on record, and no clock can take it back. */
#define LEASE_ENDED DT_NOBEGIN

/* What a caller asks for. Durations are in microseconds. */
typedef struct Claim
{
	int64 ttl;
	int64 session; /* the session to which the grant is tied, or 0 */
	Oid owner;
	bool durable;
	char holder[LF_MAX_HOLDER_BYTES + 1];
	char request_id[LF_MAX_REQUEST_ID_BYTES + 1]; /* empty for none */
} Claim;

/* The latest grant of a lock. */
typedef struct Lease
{
	Claim claim;
	int64 token;
	TimestampTz acquired_at;
	TimestampTz expires_at;
	int64 last_ttl; /* of the call that last set expires_at */
	bool released;	/* the token is dead, though a min_hold may still run */
} Lease;

extern bool lease_is_free(const Lease *lease, TimestampTz now);
extern bool lease_is_live(const Lease *lease, TimestampTz now);
extern bool lease_is_grant(const Lease *lease, int64 token, TimestampTz now);
extern bool claim_repeats(const Claim *claim, const Claim *original);

/* Where a lease ends that was set under another clock, before the given restart. */
extern TimestampTz lease_end_after_restart(TimestampTz expires_at, int64 last_ttl,
										   TimestampTz restart);

/* Puts an end that has come on record. Returns whether that was news. */
extern bool lease_record_end(Lease *lease, TimestampTz now);

/* For a free lock. */
extern void lease_grant(Lease *lease, const Claim *claim, int64 token, TimestampTz now);

/* For a live grant. A ttl of 0 means the grant's own. */
extern void lease_renew(Lease *lease, int64 ttl, TimestampTz now);
extern void lease_release(Lease *lease, int64 min_hold, TimestampTz now);

#endif
