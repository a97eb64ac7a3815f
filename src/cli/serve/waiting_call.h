/*
 * waiting_call.h
 *		One call about requests that have their places in the queue.
 */
#ifndef LOCKFENCE_SERVE_WAITING_CALL_H
#define LOCKFENCE_SERVE_WAITING_CALL_H

#include "cli/serve/acquisition.h"

/*
 * Keeps the places of these requests, which have one role, and updates their
 * outcomes. If the pool can spare a connection, the call sleeps until a request
 * is decided, a client hangs up, the drain begins, or "until".
 */
extern void waiting_call(Acquisition *const *group, int count, Millis until);

#endif
