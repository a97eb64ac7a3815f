/*
 * policy_checks.h
 *		Holds calls and claims to the policies of their locks.
 */
#ifndef LOCKFENCE_POLICY_CHECKS_H
#define LOCKFENCE_POLICY_CHECKS_H

#include "lock/keeper/state.h"

/* Whether the lock's policy lets the caller hold it so long. If not, the call is decided. */
extern bool passes_policy(Batch *batch, Call *call, const CallItem *item, int64 duration);

/* The same for all the locks of an acquire. */
extern bool passes_policies(Batch *batch, Call *call);

/* Decides the calls of a queued claim that a policy now bars. Returns whether the claim stays. */
extern bool claim_passes_policies(Batch *batch, Claim *claim);

#endif
