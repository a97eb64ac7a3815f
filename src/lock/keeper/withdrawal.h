/*
 * withdrawal.h
 *		Takes back places, and grants that nobody has been told of.
 */
#ifndef LOCKFENCE_WITHDRAWAL_H
#define LOCKFENCE_WITHDRAWAL_H

#include "lock/keeper/state.h"

/* The call has failed, and was the last that could have reported its claim's grants. */
extern void take_back_grants(Batch *batch, const Call *call);

/* Does what a call of withdraw asks, and fills in its reply. The caller decides it. */
extern Outcome withdraw_request(Batch *batch, Call *call);

#endif
