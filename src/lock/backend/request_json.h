/*
 * request_json.h
 *		Reads the requests of enqueue and withdraw.
 */
#ifndef LOCKFENCE_REQUEST_JSON_H
#define LOCKFENCE_REQUEST_JSON_H

#include "lock/backend/request.h"

typedef struct Requests
{
	int count;
	Request *requests; /* one that has a problem may lack anything else */
	const char **ids;  /* for their rows; NULL where a request has none */
} Requests;

/* Raises 22023 unless the jsonb is an array of objects, within the limit on names. */
extern Requests requests_from_json(Datum json, Operation operation);

#endif
