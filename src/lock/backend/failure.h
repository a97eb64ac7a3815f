/*
 * failure.h
 *		Turns the keeper's replies into errors.
 */
#ifndef LOCKFENCE_FAILURE_H
#define LOCKFENCE_FAILURE_H

#include "lock/backend/request.h"

/* Returns only if the outcome is a plain yes, no or done. */
extern void raise_on_failure(const Request *request);

extern void raise_lock_held(const Request *request);
extern void raise_held_until_commit(const char *name);
extern void raise_role_not_admitted(const char *name, Oid role);

#endif
