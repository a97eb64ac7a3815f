/*
 * claims.h
 *		Which calls share a claim, and when a claim ends.
 */
#ifndef LOCKFENCE_CLAIMS_H
#define LOCKFENCE_CLAIMS_H

#include "lock/keeper/state.h"

/* A new keeper takes over the claims that the mailbox's calls have, and posts the rest again. */
extern void claims_adopt(Keeper *keeper);

/* Puts an acquire on the queued claim that it repeats. Any other call gets a new claim. */
extern void claim_join(Batch *batch, Call *call);

/* Takes the call off its claim, if it has one, and decides it. The last call ends the claim. */
extern void claim_leave(Batch *batch, Call *call, Outcome outcome);

/* Takes the claim out of the queues. Its calls are decided, and report this token. */
extern void claim_note_token(Batch *batch, Claim *claim, int64 token, bool is_new);

/* Finds the claim that was granted this token, if it still has a call. */
extern Claim *claim_with_token(Keeper *keeper, int64 token);

/* Whether the call is the last that could report its claim's grants. */
extern bool claim_is_abandoned_by(const Call *call);

/* Points the claim's places at their locks again. Only a queued claim keeps those in memory. */
extern void claim_find_locks(Keeper *keeper, Claim *claim);

/* Frees the calls whose tokens have been taken. Do it before the batch applies any call. */
extern void claims_note_taken(Keeper *keeper);

/* Takes a call off its claim at once. If the claim is still queued, the keeper must then exit. */
extern void claim_discard(Keeper *keeper, Call *call);

/* Counts the tokens in a reply that may yet be withdrawn. With "report", they no longer may. */
extern int claims_unreported_in(Keeper *keeper, const Call *call, bool report);

/* Makes a grant or claim outlive its session, if the call comes from another one. */
static inline void
untie(Terms *terms, Call *call)
{
	if (terms->session != 0 && terms->session != call->arguments.terms.session)
	{
		terms->session = 0;
		call->untied = true;
	}
}

#endif
