/*
 * shrink.h
 *		Gives back the room that a peak of locks has left empty.
 */
#ifndef LOCKFENCE_SHRINK_H
#define LOCKFENCE_SHRINK_H

#include "lock/keeper/batch.h"

/* Does not wait for it. */
extern void shrink_if_needed(const Batch *batch);

/* Stops a rewrite that is in somebody's way. Returns when to call it again. */
extern TimestampTz shrink_supervise(Mailbox *mailbox, TimestampTz now, TimestampTz next_alarm);

#endif
