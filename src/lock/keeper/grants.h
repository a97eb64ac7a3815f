/*
 * grants.h
 *		How grants begin, go on and end, in a batch.
 */
#ifndef LOCKFENCE_GRANTS_H
#define LOCKFENCE_GRANTS_H

#include "lock/keeper/batch.h"

/* Checks the lock out, unless it is. Its holders are then those whose leases are not over. */
extern Lock *batch_lock(Batch *batch, Lock *lock);

/* Whether what is remembered of its holders still stands, so that it need not be checked out. */
extern bool lock_is_current(const Batch *batch, const Lock *lock);

/* For a lock whose holders admit the terms. False while a guarded commit is in the way. */
extern bool grant_is_permitted(Batch *batch, Lock *lock, const Terms *terms);

/* After grant_is_permitted, in the same batch. */
extern Grant *grant_make(Batch *batch, Lock *lock, const Terms *terms, int64 token);

/* For live grants. The request is the one that ends it. */
extern void grant_renew(Batch *batch, Grant *grant, int64 ttl);
extern void grant_end(Batch *batch, Lock *lock, Grant *grant, EndReason reason,
					  const Request *request);

/* For a grant that is held back: frees its place. */
extern void grant_lift_hold(Batch *batch, Lock *lock, Grant *grant);

/* Has the reply tell of this live grant, once the quorum has what is said. */
extern void grant_report(const Batch *batch, Request *request, const Grant *grant, Proof proof);

static inline Proof
proof_of_change(const Grant *grant)
{
	return grant->lease.terms.durable ? PROOF_NEW_COMMIT : PROOF_NONE;
}

#endif
