/*
 * deferred.h
 *		Releases that take effect when the transaction ends.
 */
#ifndef LOCKFENCE_DEFERRED_H
#define LOCKFENCE_DEFERRED_H

#include "lock/ipc/mailbox.h"

extern void defer_release(Mailbox *mailbox, const Request *request);
extern bool has_deferred_release(void);

#endif
