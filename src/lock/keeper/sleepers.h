/*
 * sleepers.h
 *		Which visits sleep on, and when the others are to call again.
 */
#ifndef LOCKFENCE_SLEEPERS_H
#define LOCKFENCE_SLEEPERS_H

#include "lock/keeper/state.h"

/* Decides the calls of the visits that may not sleep on. It follows serve_queues. */
extern void sleepers_review(Batch *batch);

#endif
