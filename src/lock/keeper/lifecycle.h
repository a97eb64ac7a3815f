/*
 * tenure.h
 *		How a keeper takes over a mailbox, and when it gives way.
 */
#ifndef LOCKFENCE_TENURE_H
#define LOCKFENCE_TENURE_H

#include "lock/ipc/mailbox.h"

/* False if the mailbox has a keeper. Otherwise it is ours until we exit. */
extern bool tenure_begin(Mailbox *mailbox);

/* Has the next keeper start later, in case the error persists. */
extern void tenure_note_failure(void);

/* Whether to exit, so that another database's keeper can have the worker slot. */
extern bool tenure_should_yield(Mailbox *mailbox, TimestampTz now, TimestampTz next_alarm);

/* Whether to exit, so that the database can be dropped, renamed, moved or copied. */
extern bool tenure_database_is_wanted(void);

#endif
