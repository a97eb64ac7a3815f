/*
 * access.c
 *		Who may make requests.
 *
 * Any web page can have a browser send requests to loopback. Three checks stop
 * it, each covering a gap in the others: scripts and forms send an Origin; a
 * JSON body needs a preflight, which is never granted; and a page whose own
 * name was rebound to loopback still sends that name as the Host.
 *
 * A probe names the machine as it likes and has no secret, so its paths are open
 * to all. They change nothing, and tell only whether the server is well.
 */
#include "cli/serve/access.h"

#include <string.h>

#include "cli/serve/credentials.h"
#include "cli/serve/listener.h"

#define BLANKS " \t"

static bool
authenticate(Request *request)
{
	static const char scheme[] = "Bearer ";
	const char *text = request->head.headers[HEADER_AUTHORIZATION];

	if (text == NULL || strncasecmp(text, scheme, strlen(scheme)) != 0)
		return false;
	text += strlen(scheme);
	return credentials_find_role(text + strspn(text, BLANKS), &request->role);
}

bool
access_check_caller(Request *request, bool public_path)
{
	const char *host = request->head.headers[HEADER_HOST];
	Answer *answer = &request->answer;

	if (request->head.headers[HEADER_ORIGIN] != NULL)
		return answer_problem(answer, PROBLEM_FORBIDDEN,
							  "requests with an Origin header are refused");
	if (public_path)
		return true;
	if (credentials_are_required())
		return authenticate(request) ||
			   answer_problem(answer, PROBLEM_UNAUTHORIZED,
							  "send the secret as \"Authorization: Bearer SECRET\"");

	/* Only HTTP/1.0 clients leave the header out, and no browser does. */
	return host == NULL || host_is_loopback(host) ||
		   answer_problem(answer, PROBLEM_FORBIDDEN,
						  "on a server without secrets, the Host header must name loopback");
}

static bool
is_json(const char *type)
{
	static const char json[] = "application/json";

	if (type == NULL || strncasecmp(type, json, strlen(json)) != 0)
		return false;
	type += strlen(json);
	type += strspn(type, BLANKS);
	return *type == '\0' || *type == ';';
}

bool
access_check_content_type(Request *request)
{
	return is_json(request->head.headers[HEADER_CONTENT_TYPE]) ||
		   answer_problem(&request->answer, PROBLEM_NOT_JSON,
						  "send the body with \"Content-Type: application/json\"");
}
