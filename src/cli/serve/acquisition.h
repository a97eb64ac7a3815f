/*
 * acquisition.h
 *		What a POST asks for, and what the database has said to it.
 */
#ifndef LOCKFENCE_SERVE_ACQUISITION_H
#define LOCKFENCE_SERVE_ACQUISITION_H

#include "cli/serve/call.h"
#include "cli/serve/request.h"

/* The start of a statement whose rows are for acquisition_take_row(). */
#define SELECT_FROM_ENQUEUE                                                                        \
	"SELECT state, token, place, retry_in, sqlstate, detail FROM lockfence.enqueue"

typedef enum Outcome
{
	OUTCOME_WAITING,
	OUTCOME_GRANTED, /* the request has the token */
	OUTCOME_HELD,
	OUTCOME_RUN_COMPLETE,
	OUTCOME_FAILED /* see the error */
} Outcome;

typedef struct Acquisition
{
	Request *request;
	const char *key;	/* the Idempotency-Key, or NULL */
	RandomId random_id; /* stands in for a missing key */
	json_t *element;	/* the request as enqueue takes it */
	Millis ttl;
	Millis wait;
	Millis arrival;

	Outcome outcome;
	bool is_next;		  /* it waits at the front of the queue */
	Millis retry_in;	  /* while it waits */
	Millis failing_since; /* 0, or when the calls about its place began to fail */
	DbError error;
} Acquisition;

/*
 * Fills in *wanted, whose element the caller frees. Returns false, with the
 * problem in request->answer, if the request is not valid.
 */
extern bool acquisition_read(Acquisition *wanted, Request *request);

/* The key, or what stands in for it. */
extern const char *acquisition_id(const Acquisition *wanted);

/* Whether the database takes the two for one request. */
extern bool acquisition_repeats(const Acquisition *wanted, const Acquisition *other);

/* Ready once the client has hung up. */
extern struct pollfd acquisition_hang_up_event(const Acquisition *wanted);
extern bool acquisition_is_abandoned(const Acquisition *wanted);

extern void acquisition_take_row(Acquisition *wanted, const PGresult *rows, int row);

/* Asks for the lock, and sets the outcome. Without "queue", it takes or keeps no place. */
extern void acquisition_ask(Acquisition *wanted, bool queue);

/* Ends the sleep of a call that names the request, by naming it again. */
extern void acquisition_wake_call(const Acquisition *wanted);

/* For a client that has left. Gives up its place, and any grant that nobody can know of. */
extern void acquisition_give_up(Acquisition *wanted);

/* A failed call leaves its place or grant for a retry. Takes that back if none can come. */
extern void acquisition_undo_failure(const Acquisition *wanted);

#endif
