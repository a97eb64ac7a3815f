/*
 * visits.h
 *		The calls of one statement of enqueue, and whether it has news.
 */
#ifndef LOCKFENCE_VISITS_H
#define LOCKFENCE_VISITS_H

#include "lock/keeper/state.h"

/* The call keeps a place, and has been put on its claim. */
extern void visit_add(Keeper *keeper, Call *call);

/* Any decision but "waiting" is news for the call's visit. */
extern void visit_note_decision(Keeper *keeper, Call *call);

/* Has that visit return, if it is still the latest of its process. */
extern void visit_end(Keeper *keeper, int process, uint64 id);

#endif
