/*
 * ephemeral.h
 *		Grants that end with this session.
 */
#ifndef LOCKFENCE_EPHEMERAL_H
#define LOCKFENCE_EPHEMERAL_H

#include "lock/backend/call.h"

/* Not 0, and no other session's, on this server or another. */
extern int64 session_id(void);

/* Around every acquire. A grant can stand even if the call fails between the two. */
extern void ephemeral_before_acquire(Call *call);
extern void ephemeral_after_acquire(const Call *call);

extern void ephemeral_after_release(const Call *call);

#endif
