/*
 * call.h
 *		A backend's side of a request.
 */
#ifndef LOCKFENCE_CALL_H
#define LOCKFENCE_CALL_H

#include "lock/ipc/mailbox.h"

typedef struct CallItem
{
	const char *name;
	int64 token; /* given, or granted */
	bool succeeded;
	bool newly_listed; /* as ephemeral, for this call */
} CallItem;

/* A request and its reply, in the backend's own memory. */
typedef struct Call
{
	Mailbox *mailbox;
	Arguments arguments;
	int count;
	CallItem *items;
	Reply reply;
	bool untied;   /* as in the request */
	Quorum quorum; /* that had to confirm the reply */
} Call;

/* This database's mailbox. Raises 25006 on a standby, and LF004 on another version's catalog. */
extern Mailbox *call_mailbox(void);

/* Waits for the keeper's reply. An interrupt takes the request back. */
extern void call_keeper(Call *call);

/*
 * Hands over a background request. With "wait", gives the keeper a moment to
 * run it. Raises no error, so it is safe after commit or at exit.
 */
extern void call_in_background(Mailbox *mailbox, Request *request, Stage stage, bool wait);

#endif
