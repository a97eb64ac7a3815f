/*
 * request.h
 *		What a backend asks of the keeper, and what it hears back.
 */
#ifndef LOCKFENCE_REQUEST_H
#define LOCKFENCE_REQUEST_H

#include "lib/ilist.h"
#include "lib/pairingheap.h"
#include "storage/proc.h"
#include "utils/dsa.h"

#include "lock/ipc/bell.h"
#include "lock/ipc/quorum.h"
#include "lock/model/lease.h"
#include "lock/model/runs.h"

#define LF_MAX_ITEMS 10000

/* A request with no more than this never waits for its turn behind larger ones. */
#define SMALL_REQUEST_ITEMS 100

/* As the number of items that an acquire wants. */
#define ALL_ITEMS 0

#define WAIT_FOREVER (-1)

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

	/* Background requests have no deadline, and are run even if nobody waits for them. */
	OP_DEFERRED_RELEASE,
	OP_END_SESSION, /* ends the grants that still belong to that session */
	OP_WAKE_WAITERS,
	OP_UNDO /* takes back an acquire whose caller was not given the token */
} Operation;

/* What holds for all the items of a request. Durations are in microseconds. */
typedef struct Arguments
{
	Operation operation;
	bool has_token; /* force_release and watch may come without one */
	bool ephemeral;
	int32 wanted; /* ALL_ITEMS, or from one to so many */
	int64 min_hold;
	int64 wait;						/* or WAIT_FOREVER */
	int64 above;					/* for advance_tokens */
	Terms terms;					/* owner and session are the caller's in every request */
	char run[LF_MAX_RUN_BYTES + 1]; /* empty, except in acquire_once */
} Arguments;

typedef enum Outcome
{
	OUTCOME_YES,
	OUTCOME_NO,	  /* the lock is held, or no token is a live grant's */
	OUTCOME_DONE, /* the run is complete */

	/* The rest become errors. */
	OUTCOME_NOT_OWNER,
	OUTCOME_ROLE_NOT_ADMITTED,
	OUTCOME_OVER_MAX_TTL,
	OUTCOME_MIN_HOLD_ON_SHARED,
	OUTCOME_UNCONFIRMED,
	OUTCOME_LEASE_TOO_SHORT, /* it ended before the quorum had confirmed it */
	OUTCOME_GUARDED,		 /* the last holder's commit was in the way */
	OUTCOME_NO_ANSWER,
	OUTCOME_NO_WORKER_SLOT,
	OUTCOME_KEEPER_FAILED
} Outcome;

/* Why an acquire was refused. */
typedef enum Obstacle
{
	OBSTACLE_GRANT,
	OBSTACLE_MIN_HOLD,
	OBSTACLE_DELAY,
	OBSTACLE_QUEUE /* the lock has room, but an earlier call is waiting for it */
} Obstacle;

typedef struct Reply
{
	Outcome outcome;
	int32 item; /* which a refusal or an error is about */
	Obstacle obstacle;
	int32 holders;						/* of a lock that was refused */
	bool ephemeral;						/* a grant ends with the caller's session */
	int64 token;						/* the highest of the live grants that it reports, or 0 */
	TimestampTz expires_at;				/* the earliest of their ends, or the obstacle's */
	int64 number;						/* the token counter, or the max_ttl that was exceeded */
	char text[LF_MAX_HOLDER_BYTES + 1]; /* the holder, or why the keeper failed */
} Reply;

/* Where a request stands. The mailbox has a list for each. */
typedef enum Stage
{
	STAGE_BACKLOG,	/* bulk work, which is taken a little at a time */
	STAGE_POSTED,	/* the keeper has yet to look at it */
	STAGE_OPEN,		/* in the keeper's batch, or waiting for its locks */
	STAGE_DECIDED,	/* committed, and waiting for the quorum */
	STAGE_ANSWERED, /* the caller may take the reply */
	STAGE_COUNT
} Stage;

/* What must be on the quorum before a reply is given. Each includes those before it. */
typedef enum Proof
{
	PROOF_NONE,
	PROOF_DURABLE_COMMITS, /* every change so far to a durable grant */
	PROOF_ALL_COMMITS,
	PROOF_NEW_COMMIT /* which also shows that this server is still the primary */
} Proof;

/* A waiting request is in one of the keeper's two heaps, except while it is examined. */
typedef enum Waiting
{
	WAITING_NOT,
	WAITING_ASLEEP,
	WAITING_DUE,
	WAITING_EXAMINED
} Waiting;

/* One lock of a request. */
typedef struct RequestItem
{
	int32 name_offset; /* from the item itself */
	bool succeeded;
	int64 token; /* given, or granted */

	/* Addresses in the keeper, while the request waits. */
	struct Request *request;
	struct Lock *lock;
	dlist_node queue_link;
} RequestItem;

/* One piece of shared memory: this, the items, and then their names. */
typedef struct Request
{
	dsa_pointer self;
	dsa_pointer previous;
	dsa_pointer next;
	Stage stage;
	int32 size;
	int32 names_start; /* they fill the room from its end downwards */

	PGPROC *caller; /* NULL once nobody waits: the keeper then frees the request */
	Tones tone;		/* what the caller listens for; none while it sleeps on its latch */
	bool given_up;	/* the caller will not take the reply */
	bool seen;		/* a keeper has queued or decided it */
	uint64 arrival;
	uint64 place;	/* the arrival, or that of the call which this one retries */
	uint64 follows; /* it stays posted until the backlog has passed this arrival */
	TimestampTz posted_at;
	TimestampTz wait_until;
	int64 timeout;
	bool brisk;			   /* the caller is likely to come straight back */
	uint64 expected_after; /* the batch whose successor waits for that, or 0 */

	/* Only the keeper uses these, until the request is decided. */
	Proof proof;
	XLogRecPtr position; /* to be confirmed; invalid if there is nothing to wait for */
	Quorum quorum;
	TimestampTz decided_at;
	TimestampTz confirm_by;
	bool withdrawable; /* it made grants that nobody has been told of */
	bool untied;	   /* it has repeated an ephemeral request of another session */

	/* These mean something to the present keeper alone. */
	Waiting waiting;
	bool has_slept; /* so it has passed the policies, and is no retry for an older grant */
	bool imminent;	/* only something brief is in its way */
	TimestampTz wake_at;
	pairingheap_node heap_link;

	Reply reply;
	Arguments arguments;
	int32 count;
	RequestItem items[FLEXIBLE_ARRAY_MEMBER];
} Request;

/* With room for so many items, whose names take so many bytes with their terminators. */
extern Request *request_create(const Arguments *arguments, int items, size_t name_bytes);
extern void request_free(Request *request);

/* False if there is no room. */
extern bool request_add_item(Request *request, const char *name, int64 token);

/* Wipes a decision that was recalled, or that a keeper died over. */
extern void request_forget_decision(Request *request);

/* Whether its reply tells the caller that this token is live. */
extern bool request_reports(const Request *request, int64 token);
extern int request_successes(const Request *request);

/* When whoever waits for this request should lose hope. */
extern TimestampTz request_deadline(const Request *request);

static inline bool
request_is_background(const Request *request)
{
	return request->arguments.operation >= OP_DEFERRED_RELEASE;
}

static inline const char *
item_name(const RequestItem *item)
{
	return (const char *) item + item->name_offset;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_item(item, request)                                                                \
	for (RequestItem *item = (RequestItem *) (request)->items;                                     \
		 (item) < (request)->items + (request)->count; (item)++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
