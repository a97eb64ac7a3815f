/*
 * confirm.h
 *		Answers decided requests, once the quorum has their commit.
 */
#ifndef LOCKFENCE_CONFIRM_H
#define LOCKFENCE_CONFIRM_H

#include "lock/ipc/mailbox.h"

/* Never blocks. Returns when to call it again, if the latch is not set before. */
extern TimestampTz confirm_decided(Mailbox *mailbox);

/* Fails the requests that no keeper has seen; with "all", every one that is undecided. */
extern void fail_undecided(Mailbox *mailbox, const char *reason, bool all);

#endif
