/*
 * guard_registry.h
 *		Where guarded transactions and the keeper keep out of each other's way.
 */
#ifndef LOCKFENCE_GUARD_REGISTRY_H
#define LOCKFENCE_GUARD_REGISTRY_H

#include "datatype/timestamp.h"

#include "common/shared.h"

typedef struct SharedGuard SharedGuard;

/* For backends. */
extern SharedGuard *guard_register(LfInstall install, const char *name, int64 token);
extern void guard_unregister(SharedGuard *guard);
extern const char *guard_lock_name(const SharedGuard *guard);

/* Holds off the lock's next grant until guard_unregister. False if that has begun. */
extern bool guard_begin_commit(SharedGuard *guard);

/* For the keeper. After a true, no guard of the lock can commit until one of the next two. */
extern bool guards_permit_grant(LfInstall install, const char *name);
extern void guards_finish_grant(LfInstall install, const char *name, int64 token, TimestampTz now);
extern void guards_abandon_grants(LfInstall install);

/* Terminates the transactions that were superseded at least evict_after ms ago. */
extern void guards_evict(LfInstall install, int evict_after);
extern TimestampTz guards_eviction_due_at(void);
extern bool guards_await_eviction(void);

#endif
