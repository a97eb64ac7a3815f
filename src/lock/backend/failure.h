/*
 * failure.h
 *		Turns the keeper's replies into errors.
 */
#ifndef LOCKFENCE_FAILURE_H
#define LOCKFENCE_FAILURE_H

#include "lock/backend/request.h"

/* Has no SQLSTATE if the outcome is a plain yes, no, done or waiting. */
extern Problem failure_of(const Request *request);

/* Why an acquire's outcome is no. */
extern Problem lock_held(const Request *request);

extern Problem already_complete(const char *name, const char *run, const char *detail);
extern Problem stale_token(const char *name, int64 token);
extern Problem held_until_commit(const char *name);
extern Problem role_not_admitted(const char *name, Oid role);

/* Returns only if there is no problem. */
extern void raise_problem(Problem problem);

#endif
