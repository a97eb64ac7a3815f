/*
 * collect.h
 *		Chooses the requests of the next batch.
 */
#ifndef LOCKFENCE_COLLECT_H
#define LOCKFENCE_COLLECT_H

#include "lock/ipc/mailbox.h"

/* When there will be something to collect, unless a caller posts and wakes us before. */
extern TimestampTz collect_due_at(Mailbox *mailbox, TimestampTz now);

/* Moves them to STAGE_OPEN. */
extern List *collect_requests(Mailbox *mailbox);

#endif
