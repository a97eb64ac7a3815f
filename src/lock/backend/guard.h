/*
 * guard.h
 *		A transaction's guards. for_fence.h has the calls that make them.
 */
#ifndef LOCKFENCE_GUARD_H
#define LOCKFENCE_GUARD_H

#include "utils/resowner.h"

#include "lock/for_fence.h"
#include "lock/model/lease.h"

/* As lf_guard, but gives the grant. */
extern const Lease *guard_transaction(const char *name, int64 token);

/* Whether it has written, or is guarded. */
extern bool transaction_has_work(void);

/*
 * For a resource release callback: whether every other process can now see all
 * that the transaction did. At XACT_EVENT_COMMIT their caches are still stale.
 */
extern bool transaction_is_over(ResourceReleasePhase phase);

/* For that moment. */
extern void lf_drop_guards(void);

#endif
