/*
 * ephemeral.h
 *		Grants that end with this session.
 */
#ifndef LOCKFENCE_EPHEMERAL_H
#define LOCKFENCE_EPHEMERAL_H

#include "lock/backend/request.h"

/* Call these around every acquire. A grant can stand even if the call fails between the two. */
extern void ephemeral_before_acquire(Request *request);
extern void ephemeral_after_acquire(const Request *request);

extern void ephemeral_after_release(const Request *request);

#endif
