/*
 * background.h
 *		Packs any number of locks into background calls.
 */
#ifndef LOCKFENCE_BACKGROUND_H
#define LOCKFENCE_BACKGROUND_H

#include "nodes/pg_list.h"

#include "lock/ipc/mailbox.h"

/* Adds an item to a list of calls, which grows in the current memory context. */
extern List *background_add(List *calls, const Arguments *arguments, const char *name, int64 token);

/* With "wait", it gives the keeper a moment to run them. It raises no error. */
extern void background_post(Mailbox *mailbox, const List *calls, bool wait);

#endif
