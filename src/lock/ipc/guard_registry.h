/*
 * guard_registry.h
 *		Where guarded transactions and the keeper keep out of each other's way.
 */
#ifndef LOCKFENCE_GUARD_REGISTRY_H
#define LOCKFENCE_GUARD_REGISTRY_H

#include "common/shared.h"
#include "lock/model/holders.h"

typedef struct SharedGuard SharedGuard;

/* For backends. */
extern SharedGuard *guard_register(LfInstall install, const char *name, const Lease *lease);
extern void guard_unregister(SharedGuard *guard);

/* Keeps its grant's place until guard_unregister. False if that is being given away. */
extern bool guard_begin_commit(SharedGuard *guard);

/*
 * For the keeper. Before a grant, each grant of the lock that has ended in the
 * same batch needs a tombstone. They go after the commit, or at exit.
 */
extern void guards_add_tombstone(LfInstall install, const char *name, int64 token);
extern void guards_remove_tombstones(void);

/* The holders admit these terms. False if they would not, counting the commits under way. */
extern bool guards_permit_grant(LfInstall install, const char *name, Holders *holders,
								const Terms *terms);

/* Once a grant is committed. Stale guards whose grants would no longer fit are superseded. */
extern void guards_note_grant(LfInstall install, const char *name, Holders *holders,
							  TimestampTz now);

/* Terminates the transactions that were superseded at least evict_after ms ago. */
extern void guards_evict(LfInstall install, int evict_after);
extern TimestampTz guards_eviction_due_at(void);
extern bool guards_await_eviction(void);

#endif
