/*
 * claim_index.h
 *		Finds claims by their request, or by their token.
 */
#ifndef LOCKFENCE_CLAIM_INDEX_H
#define LOCKFENCE_CLAIM_INDEX_H

#include "lock/keeper/state.h"

extern void index_start(Keeper *keeper);

/* A claim is filed under one key at most, which these replace. */
extern void index_by_request(Keeper *keeper, Claim *claim);
extern void index_by_token(Keeper *keeper, Claim *claim, int64 token);
extern void index_remove(Keeper *keeper, Claim *claim);

/* The value for Claim.identity. The call must have a request_id. */
extern uint64 identity_of(const Call *call);

/* Finds the claim that was granted this token, if it still has a call. */
extern Claim *claim_with_token(Keeper *keeper, int64 token);

/* Finds the one claim that an enqueue or a withdraw has made for the call's request. */
extern Claim *claim_with_identity(Keeper *keeper, const Call *call);

/* Lists the other queued claims with this request_id, holder and role, whatever their names. */
extern List *claims_with_request_id(Keeper *keeper, const Terms *terms);

/* The names may come in any order. */
extern bool claim_has_names_of(Keeper *keeper, Claim *claim, const Call *call);

#endif
