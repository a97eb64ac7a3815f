/*
 * linger.h
 *		Keeps the keeper awake for a moment after a batch.
 */
#ifndef LOCKFENCE_LINGER_H
#define LOCKFENCE_LINGER_H

typedef struct Linger
{
	int backoff;
	int turns_to_skip;
} Linger;

/* Returns whether the latch was set in that time. */
extern bool linger(Linger *state);

#endif
