/*
 * lifecycle.h
 *		How a keeper takes over a mailbox, and when it gives way.
 */
#ifndef LOCKFENCE_LIFECYCLE_H
#define LOCKFENCE_LIFECYCLE_H

#include "lock/ipc/mailbox.h"

/* False if the mailbox has a keeper. Otherwise it is ours until we exit. */
extern bool lifecycle_begin(Mailbox *mailbox);

/* Has the next keeper start later, in case the error persists. */
extern void lifecycle_note_failure(void);

/* Whether to exit, so that another database's keeper can have the worker slot. */
extern bool lifecycle_should_yield(Mailbox *mailbox, TimestampTz now, TimestampTz next_wake_at);

/* Whether to exit, so that the database can be dropped, renamed, moved or copied. */
extern bool lifecycle_database_is_wanted(void);

#endif
