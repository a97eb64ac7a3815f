/*
 * lease.h
 *		Requests about a grant that exists: renew, release, inspect.
 */
#ifndef LOCKFENCE_SERVE_LEASE_H
#define LOCKFENCE_SERVE_LEASE_H

#include "cli/serve/pool.h"
#include "cli/serve/request.h"

extern void handle_renew(Request *request);
extern void handle_release(Request *request);
extern void handle_inspect(Request *request);

/*
 * The seconds that a grant has left, rounded up; with token 0, those until the
 * lock is free. 0 if it has ended or the database does not say.
 */
extern int64_t lease_seconds_left(CallKind kind, const char *name, int64_t token);

extern PGresult *lease_release(const char *name, int64_t token, DbError *error);

extern void answer_grant(Answer *answer, unsigned int status, int64_t token, int64_t seconds_left);

#endif
