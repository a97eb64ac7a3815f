/*
 * grants.h
 *		How grants begin, go on and end, in a batch.
 */
#ifndef LOCKFENCE_GRANTS_H
#define LOCKFENCE_GRANTS_H

#include "lock/keeper/batch.h"

/* Checks the lock out. Its holders are then those whose leases are not over, or are in doubt. */
extern Lock *batch_lock(Batch *batch, Lock *lock);

/* The same, but returns false if it is a crowded lock that a later batch must read. */
extern bool batch_try_lock(Batch *batch, Lock *lock);

/* Whether a grant fits beside its holders. It checks the lock out only if those have changed. */
extern bool lock_admits(Batch *batch, Lock *lock, const Terms *terms);

/* The lock's holders must admit the terms. Returns false while a guarded commit is in the way. */
extern bool grant_is_permitted(Batch *batch, Lock *lock, const Terms *terms);

/* grant_is_permitted must have agreed in the same batch. */
extern Grant *grant_make(Batch *batch, Lock *lock, const Terms *terms, int64 token);

/* A grant that nobody has been told of waits until then for a call to claim it. */
extern void grant_unclaim(Batch *batch, Lock *lock, Grant *grant, TimestampTz until);
extern void grant_claim(Batch *batch, Lock *lock, Grant *grant, int64 ttl);

/* These take a grant that is not released. The call is the one that ends it. */
extern void grant_renew(Batch *batch, Grant *grant, int64 ttl);
extern void grant_end(Batch *batch, Lock *lock, Grant *grant, EndReason reason, const Call *call);

/* Nobody waits for the quorum to have this end, but a crash should not bring the grant back. */
extern void grant_end_in_background(Batch *batch, Lock *lock, Grant *grant, EndReason reason,
									const Call *call);

/* A batch can do without the table of runs, so it may not have that lock yet. */
extern bool try_to_lock_runs(void);

/* Sets Grant.completed_at, if the grant's run has been completed under its token. */
extern void look_for_completion(Grant *grant);

/* Frees the place of a grant that is held back. */
extern void grant_lift_hold(Batch *batch, Lock *lock, Grant *grant);

/* Has the reply tell of this live grant, once the quorum has what is said. */
extern void grant_report(Batch *batch, Call *call, Lock *lock, Grant *grant, Proof proof);

static inline Proof
proof_of_change(const Grant *grant)
{
	return grant->lease.terms.durable ? PROOF_NEW_COMMIT : PROOF_NONE;
}

#endif
