/*
 * mailbox.h
 *		The shared memory through which backends and their keeper talk.
 */
#ifndef LOCKFENCE_MAILBOX_H
#define LOCKFENCE_MAILBOX_H

#include "port/atomics.h"
#include "storage/spin.h"

#include "common/shared.h"
#include "lock/ipc/request.h"

typedef struct RequestList
{
	dsa_pointer first;
	dsa_pointer last;
} RequestList;

/* The keeper's wait for the callers of its last batch. See gather.c. */
typedef struct Gathering
{
	uint64 after; /* that batch */
	int missing;
	int room;			 /* for posts, until the next batch is full */
	TimestampTz ends_at; /* DT_NOBEGIN if there is nobody to wait for */
} Gathering;

typedef struct Mailbox
{
	LfInstall install;
	TimestampTz epoch;			 /* first use since the server became a primary */
	pg_atomic_uint64 generation; /* rises after each of the keeper's commits */
	Bell bell;

	/* Since when requests have waited without a batch that served any, or NEVER. */
	pg_atomic_uint64 unserved_since;

	/* When ALTER EXTENSION UPDATE let lock calls in again, or DT_NOBEGIN. */
	pg_atomic_uint64 updated_at;

	/* The time of the batch in which the token counter last rose. See keeper/tokens.c. */
	TimestampTz counter_rose_at;

	/* Only the keeper writes these. See keeper/outage.c. */
	TimestampTz well_at; /* of the latest confirmed commit; DT_NOBEGIN before the first */
	XLogRecPtr awaited;	 /* the oldest commit not known to be confirmed, or invalid */
	TimestampTz awaited_since;
	TimestampTz present_since; /* quorum_present_since, when it was last asked */
	slock_t outage_mutex;
	Outage outage;

	LWLock lock; /* guards the rest, and the requests on the lists */
	RequestList stages[STAGE_COUNT];
	uint64 arrivals;
	uint64 batches; /* how often the keeper has collected what was posted */
	Gathering gathering;

	PGPROC *keeper;
	TimestampTz last_busy;
	bool asked_to_yield;

	TimestampTz launch_after; /* nobody starts a keeper before this */
	TimestampTz resume_at;	  /* nor do the queued, who have no need of one until then */
	TimestampTz ask_after;	  /* nor asks another keeper for its slot */
	bool lacks_slot;
} Mailbox;

/* Not for standbys, since the first call starts the epoch. */
extern Mailbox *mailbox_of(LfInstall install);

/* The present, as a backend judges leases by it. */
extern Moment mailbox_moment(Mailbox *mailbox);

/* The rest need the mailbox's lock. */
extern void mailbox_post(Mailbox *mailbox, Request *request, Stage stage, PGPROC *caller);
extern void mailbox_remove(Mailbox *mailbox, Request *request);
extern void mailbox_move(Mailbox *mailbox, Request *request, Stage stage);
extern void mailbox_move_to_front(Mailbox *mailbox, Request *request, Stage stage);
extern Request *mailbox_first(const Mailbox *mailbox, Stage stage);
extern Request *mailbox_next(const Request *request);

/* The body may move or remove the current request. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_request(request, mailbox, stage)                                                   \
	for (Request *request = mailbox_first(mailbox, stage), *request##_after = NULL;                \
		 (request) != NULL && (request##_after = mailbox_next(request), true);                     \
		 (request) = request##_after)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
