/*
 * routes.c
 *		Which function answers which method and path.
 */
#include "cli/serve/routes.h"

#include <stdio.h>
#include <string.h>

#include "cli/serve/acquire.h"
#include "cli/serve/health.h"
#include "cli/serve/inspect.h"
#include "cli/serve/lease.h"
#include "cli/serve/metrics.h"

/* A test holds docs/openapi.json against this table. */
static const Route routes[] = {
	{"GET", "/v1/locks/{name}", handle_inspect, false},
	{"POST", "/v1/locks/{name}", handle_acquire, true},
	{"PUT", "/v1/locks/{name}", handle_renew, true},
	{"DELETE", "/v1/locks/{name}", handle_release, false},
	{"GET", "/healthz", handle_health, false},
	{"GET", "/livez", handle_liveness, false},
	{"GET", "/metrics", handle_metrics, false},
};

/* On a match, *name is the part of the path that stands for "{name}", or NULL. */
static bool
path_matches(const Route *route, const char *path, const char **name)
{
	size_t fixed = strcspn(route->path, "{");

	*name = NULL;
	if (strncmp(route->path, path, fixed) != 0)
		return false;
	if (route->path[fixed] == '\0')
		return path[fixed] == '\0';
	*name = path + fixed;
	return true;
}

static void
list_method(char *list, size_t size, const char *method)
{
	size_t used = strlen(list);

	snprintf(list + used, size - used, "%s%s%s", used > 0 ? ", " : "", method,
			 strcmp(method, "GET") == 0 ? ", HEAD" : "");
}

bool
route_request(Request *request, const char *method, const char *path)
{
	Answer *answer = &request->answer;
	char allowed[sizeof(answer->allow)] = "";

	/* libmicrohttpd leaves the body out. */
	if (strcmp(method, "HEAD") == 0)
		method = "GET";

	for (size_t i = 0; i < COUNT_OF(routes); i++)
	{
		const char *name;

		if (!path_matches(&routes[i], path, &name))
			continue;
		if (strcmp(routes[i].method, method) == 0)
		{
			request->route = &routes[i];
			return name == NULL || request_decode_name(request, name);
		}
		list_method(allowed, sizeof(allowed), routes[i].method);
	}

	if (allowed[0] == '\0')
		return answer_problem(answer, PROBLEM_NOT_FOUND,
							  "the paths are /v1/locks/NAME, /healthz, /livez and /metrics");
	memcpy(answer->allow, allowed, sizeof(allowed));
	return answer_problem(answer, PROBLEM_METHOD_NOT_ALLOWED, "this path takes %s", allowed);
}

/* Many load balancers cannot send a header with their probe. */
bool
route_is_public(const char *path)
{
	return strcmp(path, "/healthz") == 0 || strcmp(path, "/livez") == 0;
}

bool
route_is_for_locks(const char *path)
{
	static const char prefix[] = "/v1/locks/";

	return path != NULL && strncmp(path, prefix, strlen(prefix)) == 0;
}
