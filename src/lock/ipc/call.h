/*
 * call.h
 *		A call: what a backend asks of the keeper, and what it hears back.
 */
#ifndef LOCKFENCE_CALL_H
#define LOCKFENCE_CALL_H

#include "lib/ilist.h"
#include "storage/proc.h"
#include "utils/dsa.h"

#include "lock/ipc/bell.h"
#include "lock/ipc/quorum.h"
#include "lock/model/lease.h"
#include "lock/model/runs.h"

#define LF_MAX_ITEMS 10000

/* A call with no more items than this never waits for its turn behind larger ones. */
#define SMALL_CALL_ITEMS 100

/* A value of Arguments.wanted: the acquire wants all of its items or none. */
#define ALL_ITEMS 0

#define WAIT_FOREVER (-1)
#define KEEPER_ERROR_SIZE 256

/* A database's queues hold so many places, one for each name of each waiter. */
#define LF_MAX_PLACES 1000000

/* A database remembers so many withdrawn requests, each for so long. */
#define LF_MAX_WITHDRAWN 1000000
#define WITHDRAWN_SECONDS 30

/* Locks with more than so many grants are crowded, and may have a million in all. */
#define CROWDED_LOCK_GRANTS 8
#define LF_MAX_CROWDED_GRANTS 1000000

typedef enum Operation
{
	OP_ACQUIRE,
	OP_WITHDRAW,
	OP_RENEW,
	OP_RELEASE,
	OP_MAY_RELEASE, /* the checks of a release that is to follow later */
	OP_FORCE_RELEASE,
	OP_IS_HELD,
	OP_NOTE_COMPLETE, /* complete has been called */
	OP_FINISH,
	OP_WATCH,
	OP_ADVANCE_TOKENS,
	OP_PING,

	/* These are background calls. They have no deadline, and run even if nobody waits. */
	OP_DEFERRED_RELEASE,
	OP_END_SESSION,
	OP_REVIEW_COMPLETION /* a transaction that has called complete is over */
} Operation;

/* What holds for all the items of a call. Durations are in microseconds. */
typedef struct Arguments
{
	Operation operation;
	bool has_token; /* force_release and watch may come without one */
	bool ephemeral;
	bool keeps_place; /* its claim is to outlast it */
	int32 wanted;	  /* ALL_ITEMS, or the most items that acquire_any takes */
	bool is_failure;  /* it is a release by fail, whose min_hold counts from now */
	int64 min_hold;
	int64 wait;						/* or WAIT_FOREVER */
	int64 above;					/* for advance_tokens */
	Terms terms;					/* owner and session are the caller's in every call */
	char run[LF_MAX_RUN_BYTES + 1]; /* empty unless the call is about a run */
} Arguments;

typedef enum Outcome
{
	OUTCOME_NONE, /* a call with this outcome is decided again in a moment */
	OUTCOME_YES,
	OUTCOME_NO,		 /* the lock is held, or no token is a live grant's */
	OUTCOME_DONE,	 /* the run is complete */
	OUTCOME_WAITING, /* its claim stays in the queues */

	/* The rest become errors. */
	OUTCOME_NOT_OWNER,
	OUTCOME_ROLE_NOT_ADMITTED,
	OUTCOME_OVER_MAX_TTL,
	OUTCOME_MIN_HOLD_ON_SHARED,
	OUTCOME_RUN_ON_SHARED,
	OUTCOME_OTHER_RUN, /* the grant is an attempt at another */
	OUTCOME_STALE_TOKEN,
	OUTCOME_COMPLETED_BY_OTHER,
	OUTCOME_WITHDRAWN,
	OUTCOME_QUEUED_OTHERWISE, /* its id is in use with other names, run, count or mode */
	OUTCOME_QUEUES_FULL,
	OUTCOME_TOO_MANY_WITHDRAWN,
	OUTCOME_TOO_MANY_SHARED,
	OUTCOME_NO_ROOM, /* the disk is full */
	OUTCOME_UNCONFIRMED,
	OUTCOME_LEASE_TOO_SHORT, /* the lease ended before the quorum had confirmed it */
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
	OBSTACLE_QUEUE, /* the lock has room, but an earlier call is waiting for it */
	OBSTACLE_BRIEF, /* something that is not expected to last, such as a guarded commit */
	OBSTACLE_WITHDRAWAL
} Obstacle;

typedef struct Reply
{
	Outcome outcome;
	int32 item; /* the one that a refusal or an error is about */

	int64 token;			/* the highest of the live grants that it reports, or 0 */
	TimestampTz expires_at; /* the earliest end among those grants */
	bool ephemeral;			/* one of them ends with the caller's session */

	Obstacle obstacle;
	int32 holders; /* how many the refused lock has */
	TimestampTz held_until;

	int32 place; /* the worst of a waiting claim, from 1 */
	int64 retry_in;

	int64 counter;						  /* after advance_tokens */
	int64 max_ttl;						  /* that the call has exceeded */
	char holder[LF_MAX_HOLDER_BYTES + 1]; /* of the grant that the reply is about */
} Reply;

/* What must be on the quorum before a reply is given. Each includes those before it. */
typedef enum Proof
{
	PROOF_NONE,
	PROOF_DURABLE_COMMITS, /* every change so far to a durable grant */
	PROOF_ALL_COMMITS,
	PROOF_NEW_COMMIT /* which also shows that this server is still the primary */
} Proof;

/* What stands between a decision and its answer. */
typedef struct Confirmation
{
	Proof proof;
	XLogRecPtr position; /* that the proof comes to; invalid for PROOF_NONE */
	Quorum quorum;		 /* that must reach the position */
	TimestampTz decided_at;
	int unreported;		/* how many of the reply's tokens could still be withdrawn then */
	uint64 withdrawals; /* Mailbox.withdrawals at that time */
} Confirmation;

/* Where a call stands. The mailbox has a list for each stage. */
typedef enum Stage
{
	STAGE_BACKLOG,	/* it is bulk work, which the keeper takes a little at a time */
	STAGE_POSTED,	/* the keeper has yet to look at it */
	STAGE_OPEN,		/* it is in the keeper's batch, or its claim is in the queues */
	STAGE_DECIDED,	/* the decision is committed, and waits for the quorum */
	STAGE_ANSWERED, /* the reply is final, and the caller may take it */
	STAGE_TAKEN,	/* the caller has its token, and the keeper has yet to note that */
	STAGE_COUNT
} Stage;

/* One lock of a call. */
typedef struct CallItem
{
	int32 name_offset; /* from the item itself */
	bool succeeded;
	int64 token;	   /* that the caller has given */
	struct Lock *lock; /* an address in the keeper, until the call is decided */
} CallItem;

/* One piece of shared memory holds this struct, the items, and then their names. */
typedef struct Call
{
	dsa_pointer self;
	int32 size;
	int32 names_start;	/* the names fill the memory from its end downwards */
	int32 detail_start; /* among the names, or 0 for none */

	/* The backend sets these as it posts the call. */
	uint64 arrival;
	uint64 visit;		   /* which the calls of one enqueue share, or 0; see keeper/visits.c */
	int32 process;		   /* the number of its backend */
	uint64 own_background; /* the arrival of its session's latest background call, or 0 */
	TimestampTz posted_at;
	TimestampTz wait_until;
	int64 timeout;
	bool returns_quickly; /* see gather.c */

	/* The mailbox's lock guards these. A batch may peek at failure, since it is only ever set. */
	Stage stage;
	dsa_pointer previous;
	dsa_pointer next;
	PGPROC *caller;				 /* NULL once nobody waits: the keeper then frees the call */
	Tones tone;					 /* that the caller listens for, unless it sleeps on its latch */
	uint64 expected_after;		 /* see gather.c */
	TimestampTz deadline;		 /* by which the call must have left this stage */
	Outcome failure;			 /* the only outcome that it can still have, or OUTCOME_NONE */
	dsa_pointer committed_claim; /* its claim as of the keeper's last commit, if it has one */
	uint64 place;				 /* of that claim, for the view of waiters */

	/* These are addresses in the present keeper. See keeper/claims.c. */
	struct Claim *claim;
	dlist_node claim_link;
	dlist_node visit_link;

	/* Only the keeper touches these, until it has decided the call. */
	bool untied; /* it has repeated another session's ephemeral claim or grant */
	char keeper_error[KEEPER_ERROR_SIZE];
	Confirmation confirmation;
	Reply reply;

	Arguments arguments;
	int32 count;
	CallItem items[FLEXIBLE_ARRAY_MEMBER];
} Call;

/* Makes room for so many items, whose names take so many bytes with their terminators. */
extern Call *call_create(const Arguments *arguments, int items, size_t name_bytes);
extern void call_free(Call *call);

/* Returns false if there is no room. */
extern bool call_add_item(Call *call, const char *name, int64 token);

/* For the text that fail was given. There must be room for it, as for a name. */
extern void call_add_detail(Call *call, const char *detail);

/* Wipes what an earlier attempt to decide the call has left. */
extern void call_forget_decision(Call *call);

extern void call_note_keeper_error(Call *call, const char *message);

/* The latest time at which the call may still be decided. */
extern TimestampTz call_last_moment(const Call *call);

static inline bool
call_is_background(const Call *call)
{
	return call->arguments.operation >= OP_DEFERRED_RELEASE;
}

static inline bool
call_has_failed(const Call *call)
{
	return call->failure != OUTCOME_NONE;
}

static inline bool
call_has_claim(const Call *call)
{
	return DsaPointerIsValid(call->committed_claim);
}

static inline bool
call_is_queued(const Call *call)
{
	return call->stage == STAGE_OPEN && call_has_claim(call) && !call_has_failed(call);
}

/* Whether it is an enqueue that the keeper has yet to put on its place. */
static inline bool
call_is_unheard(const Call *call)
{
	return call->arguments.keeps_place && !call_has_claim(call) &&
		   (call->stage == STAGE_POSTED || call->stage == STAGE_OPEN);
}

static inline const char *
call_detail(const Call *call)
{
	return call->detail_start != 0 ? (const char *) call + call->detail_start : NULL;
}

static inline const char *
item_name(const CallItem *item)
{
	return (const char *) item + item->name_offset;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_item(item, call)                                                                   \
	for (CallItem *item = (CallItem *) (call)->items; (item) < (call)->items + (call)->count;      \
		 (item)++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
