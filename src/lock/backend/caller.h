/*
 * caller.h
 *		A backend's side of a call.
 */
#ifndef LOCKFENCE_CALLER_H
#define LOCKFENCE_CALLER_H

#include "lock/backend/request.h"

/* This database's mailbox. Raises 25006 on a standby, and LF004 on another version's catalog. */
extern Mailbox *call_mailbox(void);

/* Makes the call for a request, with no room to spare. */
extern Call *call_for(const Request *request);

/* Posts the request as a call, and waits for the reply. An interrupt takes the call back. */
extern void call_keeper(Request *request);

#define MOST_CALLS_TOGETHER 256

/*
 * The same for several requests that have one wait. An enqueue passes the id of its
 * visit, which its first calls set from 0.
 */
extern void call_keeper_together(Request **requests, int count, uint64 *visit);

/*
 * Hands over a background call. With "wait", it gives the keeper a moment to run
 * it. It raises no error, so it is safe after a commit or at exit.
 */
extern void call_in_background(Mailbox *mailbox, Call *call, Stage stage, bool wait);

#endif
