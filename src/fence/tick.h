/*
 * tick.h
 *		A timer that goes on running when the wall clock is set back.
 */
#ifndef LOCKFENCE_TICK_H
#define LOCKFENCE_TICK_H

/* Once in a process. The callback runs in a signal handler, and may use utils/timeout.h. */
extern void lf_init_tick(void (*callback)(void));

/* Asks for one call, unless one is pending. The callback may ask for the next. */
extern void lf_request_tick(int delay_ms);

#endif
