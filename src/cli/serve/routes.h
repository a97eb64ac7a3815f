/*
 * routes.h
 *		Which function answers which method and path.
 */
#ifndef LOCKFENCE_SERVE_ROUTES_H
#define LOCKFENCE_SERVE_ROUTES_H

#include "cli/serve/request.h"

typedef struct Route
{
	const char *method;
	const char *path; /* "{name}" stands for all the rest */
	void (*handle)(Request *request);
	bool takes_body;
} Route;

/* Sets request->route and request->name, or answers with a problem. */
extern bool route_request(Request *request, const char *method, const char *path);

/* Whether the path is served without the secret, and under any Host. */
extern bool route_is_public(const char *path);

/* The path is NULL if the request has none that can be read. */
extern bool route_is_for_locks(const char *path);

#endif
