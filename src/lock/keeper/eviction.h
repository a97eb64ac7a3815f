/*
 * eviction.h
 *		Gives the guard registry and the fence their turns to end stale transactions.
 */
#ifndef LOCKFENCE_KEEPER_EVICTION_H
#define LOCKFENCE_KEEPER_EVICTION_H

#include "lock/keeper/state.h"

/* Call it outside a transaction. Returns when to call it again. */
extern TimestampTz evict_if_due(Keeper *keeper, TimestampTz now);

/* Whoever waits for an eviction may be blocked on a row, and cannot call for a keeper. */
extern bool eviction_is_awaited(const Keeper *keeper);

#endif
