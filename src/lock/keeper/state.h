/*
 * state.h
 *		All that a keeper knows.
 *
 * The keeper's modules have no state of their own, and those that decide calls
 * read no clock. keeper.c passes them this struct and the time.
 */
#ifndef LOCKFENCE_KEEPER_STATE_H
#define LOCKFENCE_KEEPER_STATE_H

#include "common/monotonic.h"
#include "common/stats.h"
#include "lock/ipc/claim.h"
#include "lock/ipc/guard_registry.h"
#include "lock/ipc/mailbox.h"
#include "lock/keeper/linger.h"
#include "lock/keeper/lock_cache.h"
#include "lock/keeper/origin.h"
#include "lock/keeper/retention.h"
#include "lock/keeper/standby_memory.h"
#include "lock/keeper/table_locks.h"
#include "lock/model/attempts.h"

/* How soon a claim or a call is looked at again if only something brief is in its way. */
#define RECHECK_INTERVAL MILLISECONDS(2)

/* A batch begins no more large work once it has done so many locks' worth. */
#define SLICE_ITEMS 1000

/* One statement of enqueue. See visits.c. */
typedef struct Visit
{
	uint64 id;
	bool is_over;	  /* its caller has news, or must make room */
	bool was_allowed; /* to sleep */
	dlist_head calls; /* those that keep a place, and have yet to be decided */
	dlist_node link;  /* among the keeper's open visits, while it has any */
} Visit;

/* What an error would be put down to. See recovery.c. */
typedef enum Risk
{
	RISK_NONE,
	RISK_CALL,	 /* Batch.working_for */
	RISK_HISTORY /* the attempts too */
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
	Journal history;
	Journal attempts;
	bool serves_callers;
	bool has_new_policies;
	bool writes_journals;
	bool lacks_room;

	Culprit working_for;
	Terms terms; /* of the claim that it is examining */
	Risk risk;
	int allowance; /* how many more rows it may end or delete that no call has named */
	int crowded_rows_read;

	List *locks;			   /* that it has checked out */
	dlist_head changed_grants; /* whose rows it must write */
	List *queued_calls;
	List *decided_calls;
	List *new_claims;
	List *ended_claims;
	List *roster_changes; /* claims that may have to join or leave the roster */
	bool must_flush;
	bool changes_durable_grant;
	bool wants_probe;
	bool has_completion; /* at a lock that has waiters */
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
	pairingheap *lasting;	/* the same for those that outlast their calls */
	pairingheap *due;		/* claims, by their place */
	pairingheap *due_large; /* claims, by when they woke, so that none starves */
	int places;				/* in all the queues */
	int withdrawn;			/* requests that it remembers */
	Visit *visits;			/* the latest of each process */
	dlist_head open_visits;
	uint64 last_mark; /* that was put on some locks */

	uint64 background_front; /* the earliest arrival among the background calls that are left */
	int slice_left;			 /* of the open batch; see collect.c */
	bool last_batch_was_long;
	bool has_passed_waiters_over;
	bool has_passed_claims_over;
	uint64 policies_version;
	int *to_wake; /* the numbers of processes, each of them once */
	bool *is_to_wake;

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
	TimestampTz rosters_due_at;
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

#define call_of_link(node) dlist_container(Call, claim_link, node)

#endif
