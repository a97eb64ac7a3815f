/*
 * failure.h
 *		Turns the keeper's replies into errors.
 */
#ifndef LOCKFENCE_FAILURE_H
#define LOCKFENCE_FAILURE_H

#include "lock/ipc/request.h"

/* Returns only if the outcome is a plain yes or no. */
extern void raise_on_failure(const Request *request, const Reply *reply);

extern void raise_lock_held(const Request *request, const Reply *reply);

#endif
