/*
 * claims.h
 *		Which calls share a claim, and when a claim ends.
 */
#ifndef LOCKFENCE_CLAIMS_H
#define LOCKFENCE_CLAIMS_H

#include "lock/keeper/claim_index.h"

/* A new keeper takes over the claims in the mailbox, and posts the calls without one again. */
extern void claims_adopt(Keeper *keeper);

/* Puts an acquire on the queued claim that it repeats. Any other call gets a new claim. */
extern void claim_join(Batch *batch, Call *call);

/* Takes the call off its claim, if it has one, and decides it. An unwanted claim then ends. */
extern void claim_leave(Batch *batch, Call *call, Outcome outcome);

/* Whether it has a call, or a place that has yet to lapse. */
extern bool claim_is_wanted(Claim *claim, TimestampTz now);

/* Keeps places from lapsing whose calls could not reach the keeper. Each batch begins with this. */
extern void claims_allow_for_stall(Batch *batch);

/* It must have no call. It does nothing if the claim has left the queues already. */
extern void claim_give_up_place(Batch *batch, Claim *claim);

/* Decides all the calls of a queued claim, and ends it. */
extern void claim_decide(Batch *batch, Claim *claim, Outcome outcome, Proof proof);

/* Remembers the request that the call withdraws, unless there is no room. No claim may have it. */
extern bool claim_remember_withdrawn(Batch *batch, const Call *call);

/* Takes the claim out of the queues. Its calls are decided, and report this token. */
extern void claim_note_token(Batch *batch, Claim *claim, int64 token, bool is_new);

/* Whether the call is the last that could report its claim's grants. */
extern bool claim_is_abandoned_by(const Call *call);

/* Points the claim's places at their locks again. Only a queued claim keeps those in memory. */
extern void claim_find_locks(Keeper *keeper, Claim *claim);

/* Frees the calls whose tokens have been taken. Do it before the batch applies any call. */
extern void claims_note_taken(Keeper *keeper);

/* Takes a call off its claim at once. If the claim is still queued, the keeper must then exit. */
extern void claim_discard(Keeper *keeper, Call *call);

/* Whether it is certain that no call has been answered with this token so far. */
extern bool claims_are_silent_on(Keeper *keeper, int64 token);

/* Counts the tokens in a reply that may yet be withdrawn. With "report", they no longer may. */
extern int claims_unreported_in(Keeper *keeper, const Call *call, bool report);

/* Makes a grant or claim outlive its session, if the call comes from another one. */
static inline void
untie(int64 *session, Call *call)
{
	if (*session != 0 && *session != call->arguments.terms.session)
	{
		*session = 0;
		call->untied = true;
	}
}

#endif
