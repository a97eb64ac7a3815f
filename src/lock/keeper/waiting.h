/*
 * waiting.h
 *		What becomes of an acquire's claim that cannot be granted now.
 */
#ifndef LOCKFENCE_WAITING_H
#define LOCKFENCE_WAITING_H

#include "lock/keeper/state.h"

/* Refuses the calls whose wait is over. What is left of the claim sleeps, until then at most. */
extern void wait_or_refuse(Batch *batch, Claim *claim, TimestampTz wake_at);

/* For a repeat of part of an unreported set. Refuses the requests that take no place. */
extern void refuse_reused_id(Batch *batch, Claim *claim, Claim *maker);

#endif
