/*
 * gather.h
 *		Keeps busy callers in one batch.
 */
#ifndef LOCKFENCE_GATHER_H
#define LOCKFENCE_GATHER_H

#include "nodes/pg_list.h"

#include "lock/ipc/mailbox.h"

/* All of these need the mailbox's lock. */

/* A backend calls these. The first returns whether the keeper should be woken. */
extern bool gather_note_post(Mailbox *mailbox, Call *call);
extern void gather_note_reply(const Call *call);

/* The keeper calls these as it publishes a batch, and as it answers each of its calls. */
extern void gather_begin(Mailbox *mailbox, const List *decided, bool flushed);
extern void gather_note_answer(Mailbox *mailbox, const Call *call, TimestampTz now);

#endif
