/*
 * lease.h
 *		Requests about the grant that has request->token: renew, release.
 */
#ifndef LOCKFENCE_SERVE_LEASE_H
#define LOCKFENCE_SERVE_LEASE_H

#include "cli/serve/gather.h"

/* The "expires_in" of an answer, from that column of a view. */
#define SECONDS_LEFT "greatest(pg_catalog.ceil(extract(epoch FROM expires_in)), 0)"

/* The requests in a call of lease_call(). */
#define FROM_ITEMS "FROM pg_catalog.jsonb_to_recordset($1) AS item(name text, token bigint)"

/* Gathers the request's name and token into a call. "argument", unless NULL, is its $2. */
extern PGresult *lease_call(const Gathering *gathering, const Request *request,
							const char *argument, DbError *error);

extern void handle_renew(Request *request);
extern void handle_release(Request *request);

/* Rounded up. 0 if the grant has ended, or the database does not say. */
extern int64_t lease_seconds_left(const Request *request);

extern PGresult *lease_release(const Request *request, DbError *error);

extern void answer_grant(Request *request, unsigned int status, int64_t seconds_left);

#endif
