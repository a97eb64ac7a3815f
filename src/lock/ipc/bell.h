/*
 * bell.h
 *		Wakes many processes with one system call.
 */
#ifndef LOCKFENCE_BELL_H
#define LOCKFENCE_BELL_H

#include "port/atomics.h"

typedef struct Bell
{
	pg_atomic_uint32 rings;
} Bell;

/* A set of tones, one for each bit. A sleeper hears only its own. */
typedef uint32 Tones;

#define NO_TONES 0

extern void bell_init(Bell *bell);

/* The tones repeat. Where the system has no bell, gives NO_TONES. */
extern Tones bell_tone(uint64 number);

/* Take this first, then check what is awaited, then sleep: no ring can be missed that way. */
extern uint32 bell_rings(Bell *bell);

/* False if a signal came, or "until" on the monotonic clock. Latches do not end the sleep. */
extern bool bell_sleep(Bell *bell, uint32 rings, Tones tone, int64 until, uint32 wait_event);

extern void bell_ring(Bell *bell, Tones tones);

#endif
