/*
 * state.h
 *		All that a keeper knows.
 *
 * The keeper's modules have no state of their own, and those that decide calls
 * read no clock. keeper.c passes them this struct and the time.
 */
#ifndef LOCKFENCE_KEEPER_STATE_H
#define LOCKFENCE_KEEPER_STATE_H

#include "lib/pairingheap.h"

#include "common/monotonic.h"
#include "common/stats.h"
#include "lock/ipc/guard_registry.h"
#include "lock/ipc/mailbox.h"
#include "lock/keeper/linger.h"
#include "lock/keeper/lock_cache.h"
#include "lock/keeper/origin.h"
#include "lock/keeper/retention.h"
#include "lock/keeper/standby_memory.h"
#include "lock/keeper/table_locks.h"
#include "lock/model/history.h"

/* How soon a claim or a call is looked at again if only something brief is in its way. */
#define RECHECK_INTERVAL MILLISECONDS(2)

/* A batch begins no more large work once it has done so many locks' worth. */
#define SLICE_ITEMS 1000

/* A claim's entry in the queue of one lock. */
typedef struct Place
{
	struct Claim *claim;
	Lock *lock;
	dlist_node link;
	bool selected; /* the claim is about to be granted this lock */
} Place;

/* A queued claim is in one of three heaps, except while it is examined. */
typedef enum Queued
{
	QUEUED_NOT,
	QUEUED_ASLEEP,
	QUEUED_DUE,
	QUEUED_DUE_LARGE, /* it is due, but must wait for a slice */
	QUEUED_EXAMINED
} Queued;

/* What keeps a claim from its grant, worst first. Only the first is expected to last. */
typedef enum Prospect
{
	PROSPECT_BLOCKED,	  /* a holder, or an earlier waiter */
	PROSPECT_RUNS_LOCKED, /* a lock on the table of runs */
	PROSPECT_STALLED,	  /* a release or a failure not yet applied, or an unreported set */
	PROSPECT_IN_DOUBT,	  /* a lease that has run out, whose end is not yet on record */
	PROSPECT_GUARDED,	  /* a guarded commit */
	PROSPECT_READY
} Prospect;

/* One piece of shared memory holds this struct, the places, and then their names. */
typedef struct Claim
{
	dsa_pointer self;
	uint64 place;  /* the arrival of its first call */
	int64 token;   /* 0 until its grant is committed */
	int32 granted; /* how many locks the token is for */
	bool reported; /* somebody has been told of the token, so the grant stands */
	Arguments wish;
	int32 count;

	/* A new keeper sets the rest up again. */
	dlist_head calls;
	uint64 key; /* under which claims.c finds it, or 0 */
	struct Claim *next_with_key;
	Queued queued;
	pairingheap_node heap_link;
	TimestampTz wake_at;
	Prospect prospect;
	bool may_repeat; /* the table may have a grant with its request_id */
	bool has_slept;
	uint64 policies_version; /* against which its calls were last checked */
	Place places[FLEXIBLE_ARRAY_MEMBER];
} Claim;

/* What an error would be put down to. See recovery.c. */
typedef enum Risk
{
	RISK_NONE,
	RISK_CALL, /* Batch.call, or the sweep if that is NULL */
	RISK_HISTORY
} Risk;

/* One transaction of the keeper, and the calls that share it. */
typedef struct Batch
{
	struct Keeper *keeper;
	Moment at;			   /* at which all of it happens */
	TimestampTz wall_time; /* of that moment */
	Quorum quorum;
	Store store;
	uint64 version;		  /* of the lock table */
	uint64 invalidations; /* how many this process had received when the batch began */
	int history_rows;
	History history;
	bool serves_callers;
	bool has_new_policies;
	bool keeps_history;
	bool lacks_room;

	Call *call; /* that it is working for, or NULL */
	Risk risk;
	int allowance; /* how many more rows it may end or delete that no call has named */
	int crowded_rows_read;

	List *locks;			   /* that it has checked out */
	dlist_head changed_grants; /* whose rows it must write */
	List *queued_calls;
	List *decided_calls;
	List *new_claims;
	List *ended_claims;
	bool must_flush;
	bool changes_durable_grant;
	bool wants_probe;
	int64 counts[LF_STAT_COUNT];
} Batch;

typedef struct Tokens
{
	Oid sequence;
	Origin origin;
	uint64 origin_version; /* of its table; 0 until that has been read */
	int64 last;			   /* the last token that this keeper has drawn or skipped */
	int64 reserved;		   /* it may draw up to this one without touching the sequence */
} Tokens;

typedef struct Sweep
{
	TimestampTz due_at;
	BlockNumber next_block; /* 0 between passes */
	Survey survey;			/* of this pass or the last, and of the writes since it began */
	bool table_has_grace;	/* it is false only if no lease has grace */
	int64 bytes_since_step;
	Oid file;
	uint64 version;
} Sweep;

/* The commit whose confirmation will show that the database is well. */
typedef struct Probe
{
	bool is_awaited;
	XLogRecPtr position;
	TimestampTz made_at;
} Probe;

typedef struct Keeper
{
	Mailbox *mailbox;
	MemoryContext context;
	Batch batch; /* the open one, or else the last */
	MemoryContext batch_context;

	/* These are where its commits end in the WAL. They are invalid until the first. */
	XLogRecPtr last_commit;
	XLogRecPtr last_durable_commit;
	XLogRecPtr last_flush;

	struct claims_hash *claims;
	pairingheap *asleep;	/* claims, by when they wake */
	pairingheap *due;		/* claims, by their place */
	pairingheap *due_large; /* claims, by when they woke, so that none starves */
	int places;				/* in all the queues */
	uint64 last_mark;		/* that was put on some locks */

	uint64 background_front; /* the earliest arrival among the background calls that are left */
	int slice_left;			 /* of the open batch; see collect.c */
	bool last_batch_was_long;
	bool has_passed_waiters_over;
	bool has_passed_claims_over;
	uint64 policies_version;
	PGPROC **to_wake;

	TableLocks tables;
	LockCache cache;
	GuardWatch guards;
	Tokens tokens;
	Probe probe;
	Sweep sweep;
	StandbyMemory standby_memory;
	Retention retention;
	Vacuum vacuum;
	Linger linger;

	TimestampTz began_at;
	TimestampTz housekeeping_at;
	TimestampTz task_due_at; /* see eviction.c */
	TimestampTz resume_at;	 /* when its waiters need a successor */
	TimestampTz no_room_until;
	TimestampTz no_history_until;
	bool has_failed;
} Keeper;

static inline bool
keeper_has_served(const Keeper *keeper)
{
	return !XLogRecPtrIsInvalid(keeper->last_commit);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare their arguments */
#define foreach_place(place, claim)                                                                \
	for (Place *place = (claim)->places; (place) < (claim)->places + (claim)->count; (place)++)
/* NOLINTEND(bugprone-macro-parentheses) */

#define call_of_link(node) dlist_container(Call, claim_link, node)

#endif
