/*
 * visits.h
 *		When a statement of enqueue sleeps, and when it returns.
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

/* Decides the calls of the visits that may not sleep on. It follows serve_queues. */
extern void visits_review(Batch *batch);

#endif
