/*
 * collect.h
 *		Chooses the calls of the next batch.
 */
#ifndef LOCKFENCE_COLLECT_H
#define LOCKFENCE_COLLECT_H

#include "lock/keeper/state.h"

/* When there will be something to collect, unless a caller posts and wakes us before. */
extern TimestampTz collect_due_at(Mailbox *mailbox, TimestampTz now);

/* Moves the chosen calls to STAGE_OPEN, and returns them. */
extern List *collect_calls(Keeper *keeper, TimestampTz now);

#endif
