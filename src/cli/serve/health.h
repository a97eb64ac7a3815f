/*
 * health.h
 *		/healthz.
 */
#ifndef LOCKFENCE_SERVE_HEALTH_H
#define LOCKFENCE_SERVE_HEALTH_H

#include "cli/db/db.h"
#include "cli/serve/request.h"

/* Whether a grant would be confirmed now. If not, the reason is logged and in *error. */
extern bool can_grant(DbError *error);

extern void handle_health(Request *request);

#endif
