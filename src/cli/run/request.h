/* The request of lockfence run for its lock: the calls enqueue and withdraw. */
#ifndef LOCKFENCE_CLI_RUN_REQUEST_H
#define LOCKFENCE_CLI_RUN_REQUEST_H

#include "cli/common/system.h"
#include "cli/run/lease.h"

typedef struct Request
{
	Lease *lease;
	RandomId id;
	int place;		 /* in the queue, at the last answer; 0 for none */
	Millis retry_in; /* when the server wants the next call */
	bool has_unanswered_call;
} Request;

typedef enum RequestState
{
	REQUEST_GRANTED, /* the lease has the token */
	REQUEST_WAITING,
	REQUEST_HELD,  /* the lease's error says by whom */
	REQUEST_DONE,  /* the run of --once is complete */
	REQUEST_FAILED /* see the lease's error */
} RequestState;

/* Each is one call on an open connection, which a signal cuts short. */

/* Takes or keeps a place in the queue.  The server may let the call sleep for up to wait. */
extern RequestState request_queue(Request *request, Millis wait);

/* Takes the lock if it can be had now.  Otherwise the request is left with no place. */
extern RequestState request_try(Request *request);

/* Gives up whatever the request may have at the server: its place, or its grant. */
extern void request_give_up(Request *request);

#endif
