/*
 * mailbox.h
 *		The shared memory through which backends and their keeper talk.
 */
#ifndef LOCKFENCE_MAILBOX_H
#define LOCKFENCE_MAILBOX_H

#include "lib/ilist.h"
#include "port/atomics.h"
#include "storage/proc.h"

#include "common/shared.h"
#include "lock/ipc/bell.h"
#include "lock/ipc/quorum.h"
#include "lock/ipc/request.h"

/* Where a request stands. The mailbox has a list for each. */
typedef enum Stage
{
	STAGE_POSTED,	/* the keeper has yet to look at it */
	STAGE_OPEN,		/* in the keeper's batch, or waiting for its lock */
	STAGE_DECIDED,	/* committed, and waiting for the quorum */
	STAGE_ANSWERED, /* the caller may take the reply */
	STAGE_COUNT
} Stage;

/* What must be on the quorum before a reply is given. */
typedef enum Proof
{
	PROOF_NONE,
	PROOF_DURABLE_COMMITS, /* every change so far to a durable grant */
	PROOF_ALL_COMMITS,
	PROOF_NEW_COMMIT /* which also shows that this server is still the primary */
} Proof;

typedef struct Envelope
{
	dsa_pointer self;
	dsa_pointer previous;
	dsa_pointer next;
	Stage stage;

	PGPROC *caller; /* NULL once nobody waits: the keeper then frees the envelope */
	Tones tone;		/* what the caller listens for; none while it sleeps on its latch */
	bool given_up;	/* the caller will not take the reply */
	bool seen;		/* a keeper has queued or decided it */
	uint64 arrival;
	uint64 place; /* the arrival, or that of the call which this one retries */
	TimestampTz posted_at;
	TimestampTz wait_until;
	int64 timeout;
	bool brisk;			   /* the caller is likely to come straight back */
	uint64 expected_after; /* the batch whose successor waits for that, or 0 */

	/* Only the keeper uses these, until the request is decided. */
	Proof proof;
	XLogRecPtr position; /* to be confirmed; invalid if there is nothing to wait for */
	Quorum quorum;
	TimestampTz confirm_by;
	XLogRecPtr caller_alarm; /* invalid if the keeper must wake the caller */
	TimestampTz left_until;	 /* to its caller, whom a WAL sender will wake; 0 if it never was */
	bool withdrawable;		 /* it made a grant that nobody has been told of */
	bool moved_tie;			 /* it took the grant over from former_session */
	int64 former_session;

	/* Addresses in the keeper's own memory. */
	bool in_queue;
	dlist_node queue_link;

	Reply reply;
	Request request;
} Envelope;

typedef struct EnvelopeList
{
	dsa_pointer first;
	dsa_pointer last;
} EnvelopeList;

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

	LWLock lock; /* guards the rest, and the envelopes on the lists */
	EnvelopeList stages[STAGE_COUNT];
	uint64 arrivals;
	uint64 batches; /* how often the keeper has collected what was posted */
	Gathering gathering;
	bool callers_confirm; /* the last batch was small, and had to wait for standbys */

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

extern Envelope *envelope_new(const Request *request);
extern void envelope_free(Envelope *envelope);

/* Wipes a decision that was recalled, or that a keeper died over. */
extern void envelope_forget_decision(Envelope *envelope);

/* When whoever waits for this request should lose hope. */
extern TimestampTz envelope_deadline(const Envelope *envelope);

/* The rest need the mailbox's lock. */
extern void mailbox_post(Mailbox *mailbox, Envelope *envelope, PGPROC *caller, int64 timeout);
extern void mailbox_remove(Mailbox *mailbox, Envelope *envelope);
extern void mailbox_move(Mailbox *mailbox, Envelope *envelope, Stage stage);
extern void mailbox_move_to_front(Mailbox *mailbox, Envelope *envelope, Stage stage);
extern Envelope *mailbox_first(const Mailbox *mailbox, Stage stage);
extern Envelope *envelope_next(const Envelope *envelope);

/* The body may move or remove the current envelope. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define foreach_envelope(envelope, mailbox, stage)                                                 \
	for (Envelope *envelope = mailbox_first(mailbox, stage), *envelope##_after = NULL;             \
		 (envelope) != NULL && (envelope##_after = envelope_next(envelope), true);                 \
		 (envelope) = envelope##_after)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
