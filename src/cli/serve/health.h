/*
 * health.h
 *		The probes: /healthz and /livez.
 */
#ifndef LOCKFENCE_SERVE_HEALTH_H
#define LOCKFENCE_SERVE_HEALTH_H

#include "cli/common/clock.h"
#include "cli/serve/request.h"

extern void health_init(Millis timeout);

/* Waits for a probe that its callers have left, so that the pool can be closed. */
extern void health_close(void);

/* Whether a grant would be confirmed now. If not, the reason is logged, and its kind in *problem.
 */
extern bool can_grant(Problem *problem);

extern void handle_health(Request *request);
extern void handle_liveness(Request *request);

#endif
