/*
 * ephemeral.h
 *		Grants that end with this session.
 */
#ifndef LOCKFENCE_EPHEMERAL_H
#define LOCKFENCE_EPHEMERAL_H

#include "lock/ipc/mailbox.h"

/* Not 0, and no other session's, on this server or another. */
extern int64 session_id(void);

/*
 * Call before asking for a grant that may come tied, since it can stand even if
 * the call fails. Returns false if the lock was on the list already.
 */
extern bool ephemeral_remember(Mailbox *mailbox, const char *name);
extern void ephemeral_forget(const char *name);

#endif
