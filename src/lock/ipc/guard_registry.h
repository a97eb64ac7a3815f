/*
 * guard_registry.h
 *		Where guarded transactions and the keeper keep out of each other's way.
 */
#ifndef LOCKFENCE_GUARD_REGISTRY_H
#define LOCKFENCE_GUARD_REGISTRY_H

#include "lib/pairingheap.h"

#include "common/shared.h"
#include "lock/model/holders.h"

typedef struct SharedGuard SharedGuard;

/* A backend registers each guard of its transaction. */
extern SharedGuard *guard_register(LfInstall install, const char *name, const Lease *lease);
extern void guard_unregister(SharedGuard *guard);

/* Keeps the grant's place until guard_unregister. Returns false if the keeper is giving it away. */
extern bool guard_begin_commit(SharedGuard *guard);

/* What the keeper remembers of the registry. A new one looks at once for what the last one left. */
typedef struct GuardWatch
{
	LfInstall install;
	SharedGuard *tombstones;
	pairingheap superseded_locks; /* those whose guards were superseded, earliest first */
	bool knows_superseded_locks;
	List *victims; /* the pids that it has signalled since it last had no eviction due */
	TimestampTz eviction_due_at;
	bool awaits_eviction;
} GuardWatch;

/*
 * Before the keeper grants a lock, each of its grants that has ended in the same
 * batch needs a tombstone. The keeper removes them after the commit, or at exit.
 */
extern void guards_add_tombstone(GuardWatch *watch, const char *name, int64 token);
extern void guards_remove_tombstones(GuardWatch *watch);

/* Returns whether the holders still admit these terms if the commits under way count too. */
extern bool guards_permit_grant(const GuardWatch *watch, const char *name, Holders *holders,
								const Terms *terms);

/* After a grant is committed, this supersedes the stale guards that would no longer fit. */
extern void guards_note_grant(GuardWatch *watch, const char *name, Holders *holders,
							  TimestampTz now);

/* Terminates a slice of the transactions that were superseded at least evict_after ms ago. */
extern void guards_evict(GuardWatch *watch, int evict_after, TimestampTz now);

#endif
