/*
 * gather.h
 *		Keeps busy callers in one batch.
 */
#ifndef LOCKFENCE_GATHER_H
#define LOCKFENCE_GATHER_H

#include "nodes/pg_list.h"

#include "lock/ipc/mailbox.h"

/* All of these need the mailbox's lock. */

/* In a backend. The first returns whether the keeper should be woken. */
extern bool gather_note_post(Mailbox *mailbox, Request *request);
extern void gather_note_reply(const Request *request);

/* In the keeper, as a batch is published and as each of its callers is answered. */
extern void gather_begin(Mailbox *mailbox, const List *decided, bool flushed);
extern void gather_note_answer(Mailbox *mailbox, const Request *request, TimestampTz now);

#endif
