/*
 * ephemeral.h
 *		Grants that end with this session.
 */
#ifndef LOCKFENCE_EPHEMERAL_H
#define LOCKFENCE_EPHEMERAL_H

#include "lock/mailbox.h"

/* Not 0, and no other session's, on this server or another. */
extern int64 session_id(void);

/* Call before asking for a grant that may come tied: it does all that could fail or be slow. */
extern void ephemeral_prepare(Mailbox *mailbox);

extern void ephemeral_remember(const char *name, int64 token);
extern void ephemeral_forget(int64 token);

#endif
