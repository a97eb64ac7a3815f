/*
 * eviction.h
 *		Gives the guard registry and the fence their turns to end stale transactions.
 */
#ifndef LOCKFENCE_KEEPER_EVICTION_H
#define LOCKFENCE_KEEPER_EVICTION_H

#include "datatype/timestamp.h"

#include "common/relations.h"

/* Outside a transaction. Returns when to call it again. */
extern TimestampTz evict_if_due(LfInstall install, TimestampTz now);

/* Whoever waits for an eviction may be blocked on a row, and cannot call for a keeper. */
extern bool eviction_is_awaited(void);

#endif
