/*
 * call.h
 *		A backend's side of a request.
 */
#ifndef LOCKFENCE_CALL_H
#define LOCKFENCE_CALL_H

#include "lock/ipc/mailbox.h"

/* This database's mailbox. Raises 25006 on a standby. */
extern Mailbox *call_mailbox(void);

/* Waits for the keeper's reply. An interrupt takes the request back. */
extern void call_keeper(Mailbox *mailbox, const Request *request, Reply *reply);

/*
 * Hands over an errand. With "wait", gives the keeper a moment to run it, and
 * so all earlier ones. Raises no error, so it is safe after commit or at exit.
 */
extern void call_errand(Mailbox *mailbox, Envelope *envelope, bool wait);

#endif
