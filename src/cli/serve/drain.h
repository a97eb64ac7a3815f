/*
 * drain.h
 *		Telling every thread that the server is shutting down.
 */
#ifndef LOCKFENCE_SERVE_DRAIN_H
#define LOCKFENCE_SERVE_DRAIN_H

#include <poll.h>
#include <stdbool.h>

/* Has SIGTERM and SIGINT begin the drain; a second one ends the program. */
extern bool drain_on_signals(void);

extern bool drain_has_begun(void);

/* Ready from the moment that the drain begins. */
extern struct pollfd drain_event(void);

#endif
