/*
 * deferred.h
 *		Calls that are posted when the transaction ends.
 */
#ifndef LOCKFENCE_DEFERRED_H
#define LOCKFENCE_DEFERRED_H

#include "lock/backend/request.h"

/* Defers the release of each item that has succeeded. */
extern void defer_releases(const Request *request);
extern bool has_deferred_release(void);

/* Whether an acquire would count as a retry for a grant that this transaction has released. */
extern bool deferred_release_is_repeated(const Request *request);

/* A lock that an acquire cannot get before this transaction's own release of it; or NULL. */
extern const char *deferred_release_in_way(const Request *request);

/* Has the keeper look for the run's record, and make the note if this request has failed to. */
extern void defer_review_of_completion(const Request *note);

#endif
