/*
 * claim.h
 *		A claim: what someone wants, with its place in the queues.
 */
#ifndef LOCKFENCE_CLAIM_H
#define LOCKFENCE_CLAIM_H

#include "lib/pairingheap.h"

#include "lock/ipc/mailbox.h"

/* A place lasts so long after the last call of enqueue that has named it. */
#define PLACE_LIFETIME (10 * USECS_PER_SEC)

/* A claim's entry in the queue of one lock. */
typedef struct Place
{
	struct Claim *claim;
	struct Lock *lock;
	dlist_node link;
	int32 number;  /* see keeper/ranks.c */
	bool selected; /* the claim is about to be granted this lock */
} Place;

/* A queued claim is in one of four heaps, except while it is examined. */
typedef enum Queued
{
	QUEUED_NOT,
	QUEUED_ASLEEP,
	QUEUED_LASTING, /* it is asleep, and outlasts its calls */
	QUEUED_DUE,
	QUEUED_DUE_LARGE, /* it is due, but must wait for a slice */
	QUEUED_EXAMINED
} Queued;

/* What keeps a claim from its grant, worst first. Only the first is expected to last. */
typedef enum Prospect
{
	PROSPECT_BLOCKED,	  /* a holder, or an earlier waiter */
	PROSPECT_RUNS_LOCKED, /* a lock on the table of runs */
	PROSPECT_STALLED,	  /* a release, failure or lapse not yet applied, or an unreported set */
	PROSPECT_IN_DOUBT,	  /* a lease that has run out, whose end is not yet on record */
	PROSPECT_GUARDED,	  /* a guarded commit */
	PROSPECT_READY
} Prospect;

/* The arguments of a claim's first call, without their text, since there can be a million. */
typedef struct Wish
{
	Operation operation; /* OP_WITHDRAW for a claim that only stands for a withdrawn request */
	int32 wanted;
	int64 ttl;
	int64 grace;
	int64 session;
	Oid owner;
	int32 max_holders;
	bool shared;
	bool durable;
} Wish;

/*
 * One piece of shared memory holds this struct, the places, and then the text:
 * the holder, the request_id, the run and the names. Only the keeper writes it.
 */
typedef struct Claim
{
	dsa_pointer self;
	int32 size;
	int32 count;
	uint64 place; /* the arrival of its first call */
	TimestampTz since;
	uint64 identity; /* a hash of its request_id and names, once an enqueue has named it */
	Wish wish;

	int64 token;		/* 0 until its grant is committed */
	uint64 withdrawals; /* Mailbox.withdrawals at that time */
	int32 granted;		/* how many locks the token is for */
	bool reported;		/* somebody has been told of the token, so the grant stands */

	bool lasts; /* its place, or its unreported grant, outlasts its calls */
	bool has_caused_error;
	TimestampTz lapses_at;
	uint64 visit; /* of the last call that has named it */
	int32 process;

	/* The mailbox's lock guards these. */
	bool is_on_roster;
	dsa_pointer previous;
	dsa_pointer next;

	/* A new keeper sets the rest up again. */
	dlist_head calls;
	uint64 key; /* under which claim_index.c finds it, or 0 */
	struct Claim *next_with_key;
	pairingheap_node heap_link;
	TimestampTz wake_at;
	uint64 policies_version; /* against which it was last checked */
	Queued queued;
	Prospect prospect;
	bool may_repeat; /* the table may have a grant with its request_id */
	bool has_slept;
	Place places[FLEXIBLE_ARRAY_MEMBER];
} Claim;

/* The claim has the call's arguments and names, or no name if the call withdraws it. */
extern Claim *claim_create(const Call *call);
extern void claim_free(Claim *claim);

extern const char *claim_holder(const Claim *claim);
extern const char *claim_request_id(const Claim *claim);
extern const char *claim_run(const Claim *claim);
extern void claim_get_terms(const Claim *claim, Terms *terms);

/* The others follow, each after the terminator of the last. */
extern const char *claim_first_name(const Claim *claim);

/* These need the mailbox's lock. */
extern void roster_set(Mailbox *mailbox, Claim *claim, bool is_on_roster);
extern Claim *claim_at(dsa_pointer address);

/* Frees the claims on the roster. No call may point to one, and no keeper may go on with them. */
extern void roster_clear(Mailbox *mailbox);

static inline bool
claim_has_call(Claim *claim)
{
	return !dlist_is_empty(&claim->calls);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare their arguments */
#define foreach_place(place, claim)                                                                \
	for (Place *place = (claim)->places; (place) < (claim)->places + (claim)->count; (place)++)

#define foreach_on_roster(claim, mailbox, part)                                                    \
	for (Claim *claim = claim_at((mailbox)->roster[part]); (claim) != NULL;                        \
		 (claim) = claim_at((claim)->next))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
