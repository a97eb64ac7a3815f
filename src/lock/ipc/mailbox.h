/*
 * mailbox.h
 *		The shared memory through which backends and their keeper talk.
 */
#ifndef LOCKFENCE_MAILBOX_H
#define LOCKFENCE_MAILBOX_H

#include "port/atomics.h"
#include "storage/spin.h"

#include "common/shared.h"
#include "lock/ipc/call.h"

typedef struct CallList
{
	dsa_pointer first;
	dsa_pointer last;
} CallList;

/* The keeper's wait for the callers of its last batch. See gather.c. */
typedef struct Gathering
{
	uint64 after;		 /* the number of that batch */
	int missing;		 /* how many of its callers have yet to come back */
	int room;			 /* how many more calls fill the next batch */
	TimestampTz ends_at; /* DT_NOBEGIN if there is nobody to wait for */
} Gathering;

/* The roster is in so many parts, so that the view of waiters can read one at a time. */
#define ROSTER_PARTS 256

typedef struct Mailbox
{
	LfInstall install;
	TimestampTz epoch;			 /* the first use since the server became a primary */
	pg_atomic_uint64 generation; /* rises after each of the keeper's commits */
	TimestampTz counter_rose_at; /* only the keeper uses it; see keeper/tokens.c */
	uint64 withdrawals;			 /* only the keeper uses it; see keeper/confirm.c */
	TimestampTz last_batch_at;	 /* only the keeper uses it; see keeper/claims.c */
	Bell bell;

	/* For the views, which must not wait for a lock that a stuck keeper may hold. */
	pg_atomic_uint64 began_at;	/* when the keeper started */
	pg_atomic_uint64 worked_at; /* the time of the keeper's last batch, or of its start */
	pg_atomic_uint64 failed_at; /* when an error ended a keeper; 0 after any later batch */

	slock_t service_mutex; /* the keeper may read well_at without it, as its only writer */
	Service service;

	LWLock lock; /* guards the rest, and the calls on the lists */
	CallList stages[STAGE_COUNT];
	dsa_pointer roster[ROSTER_PARTS]; /* the claims that outlast their calls; see claim.c */
	uint64 arrivals;
	uint64 batches;			/* how often the keeper has collected what was posted */
	TimestampTz unheard_at; /* when an enqueue last gave up before the keeper had queued it */
	Gathering gathering;

	PGPROC *keeper;
	TimestampTz last_busy;
	bool asked_to_yield;

	TimestampTz launch_after; /* nobody starts a keeper before this */
	TimestampTz resume_at;	  /* waiters have no need of a keeper before this */
	TimestampTz ask_after;	  /* nobody asks another keeper for its slot before this */
	bool lacks_slot;
} Mailbox;

/* A standby must not ask for it, since the first use starts the epoch. */
extern Mailbox *mailbox_of(LfInstall install);

/* All the server's mailboxes. None is ever removed. */
extern dshash_table *mailbox_table(void);

extern Service mailbox_service(Mailbox *mailbox);

/* The present, as a backend judges leases by it. */
extern Moment mailbox_moment(Mailbox *mailbox);

/* Has the outage of the restart last until that time at least. */
extern void mailbox_note_out_until(Mailbox *mailbox, TimestampTz time);

/* Has an outage begin at that time, unless the keeper sees a confirmation before. */
extern void mailbox_expect_service_by(Mailbox *mailbox, TimestampTz time);

/* The rest need the mailbox's lock. */
extern void mailbox_post(Mailbox *mailbox, Call *call, Stage stage, PGPROC *caller);
extern void mailbox_remove(Mailbox *mailbox, Call *call);
extern void mailbox_move(Mailbox *mailbox, Call *call, Stage stage);
extern Call *mailbox_first(const Mailbox *mailbox, Stage stage);
extern Call *mailbox_next(const Call *call);

/* Empties a list. Returns its first call, from which mailbox_next still leads to the others. */
extern Call *mailbox_take_all(Mailbox *mailbox, Stage stage);

/* Puts the calls of a batch that was not committed ahead of those that were posted since. */
extern void mailbox_post_open_calls_again(Mailbox *mailbox);

/* The body may move or remove the current call. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_call(call, mailbox, stage)                                                         \
	for (Call *call = mailbox_first(mailbox, stage), *call##_after = NULL;                         \
		 (call) != NULL && (call##_after = mailbox_next(call), true); (call) = call##_after)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
