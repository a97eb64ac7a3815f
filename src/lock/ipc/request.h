/*
 * request.h
 *		What a backend asks of the keeper, and what it hears back.
 */
#ifndef LOCKFENCE_REQUEST_H
#define LOCKFENCE_REQUEST_H

#include "common/arguments.h"
#include "lock/model/lease.h"

typedef enum Operation
{
	OP_ACQUIRE,
	OP_RENEW,
	OP_RELEASE,
	OP_MAY_RELEASE, /* the checks of a release, which is to follow later */
	OP_FORCE_RELEASE,
	OP_IS_HELD,
	OP_WATCH,
	OP_ADVANCE_TOKENS,
	OP_PING,

	/* Errands: they have no deadline, and are run even if nobody waits for them. */
	OP_DEFERRED_RELEASE,
	OP_END_SESSION, /* releases the grant, if it is still tied to that session */
	OP_UNDO			/* takes back an acquire whose caller was not given the token */
} Operation;

typedef struct Request
{
	Operation operation;
	bool has_token;
	bool ephemeral;
	int64 token;
	int64 min_hold;
	int64 wait;	 /* microseconds, or WAIT_FOREVER */
	Claim claim; /* owner and session are the caller's in every request */
	char name[LF_MAX_NAME_BYTES + 1];
} Request;

#define WAIT_FOREVER (-1)

typedef enum Outcome
{
	OUTCOME_YES,
	OUTCOME_NO, /* the lock is held, or the token is not the live grant */
	OUTCOME_NOT_OWNER,
	OUTCOME_UNCONFIRMED,
	OUTCOME_LEASE_TOO_SHORT, /* it ended before the quorum had confirmed it */
	OUTCOME_GUARDED,		 /* the last holder's commit was in the way */
	OUTCOME_NO_ANSWER,
	OUTCOME_NO_WORKER_SLOT,
	OUTCOME_KEEPER_FAILED
} Outcome;

typedef struct Reply
{
	Outcome outcome;
	bool tied;		/* the grant ends with the caller's session */
	bool held_back; /* a refusal is due to a min_hold */
	int64 token;	/* the live grant that this reply vouches for, or 0 */
	int64 counter;
	TimestampTz expires_at;
	char text[LF_MAX_HOLDER_BYTES + 1]; /* the holder, or why the keeper failed */
} Reply;

static inline bool
request_is_errand(const Request *request)
{
	return request->operation >= OP_DEFERRED_RELEASE;
}

#endif
