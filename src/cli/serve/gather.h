/*
 * gather.h
 *		One call to the database for the requests that arrive together.
 */
#ifndef LOCKFENCE_SERVE_GATHER_H
#define LOCKFENCE_SERVE_GATHER_H

#include "cli/serve/call.h"
#include "cli/serve/request.h"

/* Each request has one name, and the extension takes 10,000 in a call. */
#define GATHER_MAX_REQUESTS 1024

/*
 * A statement that is safe to repeat. It takes a JSON array as $1, and returns
 * a row for each element, in that order.
 */
typedef struct Gathering
{
	const char *sql;
	CallKind kind;
	bool separates_repeats; /* Requests with the same token go into separate calls. */
} Gathering;

/* What one request adds to a call. */
typedef struct Part
{
	const Request *request;
	json_t *element;
	const char *argument; /* $2, which is the same for a whole call. May be NULL. */
} Part;

/* As call_database(). The result has the one row that answers this part. */
extern PGresult *gather_call(const Gathering *gathering, Part part, DbError *error);

#endif
