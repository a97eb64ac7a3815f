/*
 * ranks.h
 *		How far back in its queues a claim stands, and when its turn is likely to come.
 */
#ifndef LOCKFENCE_RANKS_H
#define LOCKFENCE_RANKS_H

#include "lock/keeper/state.h"

/* Call these while the place is among its lock's waiters. */
extern void ranks_note_join(Place *place, TimestampTz now);
extern void ranks_note_leave(const Place *place, TimestampTz now);

typedef struct Standing
{
	int worst_rank;	  /* 1 for the head of a queue */
	int rank;		  /* that its turn depends on: the best, if any of its locks will do */
	const Lock *lock; /* at which it has that rank */
} Standing;

extern Standing standing_of(Claim *claim);

/* How long a caller can stay away, if the queue moves as fast as it has lately. */
extern int64 time_before_turn(Standing standing);

#endif
