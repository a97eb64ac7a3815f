/*
 * answer.c
 *		What a request is told: a result, or an RFC 9457 problem.
 */
#include "cli/serve/answer.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/text.h"

#define RETRY_AFTER_SECONDS "1"

typedef struct ProblemKind
{
	unsigned int status;
	const char *type;
	const char *title;
} ProblemKind;

static const ProblemKind problem_kinds[] = {
	[PROBLEM_BAD_REQUEST] = {400, "/problems/bad-request", "The request is not valid"},
	[PROBLEM_UNAUTHORIZED] = {401, "/problems/unauthorized", "The secret is missing or wrong"},
	[PROBLEM_FORBIDDEN] = {403, "/problems/forbidden", "The request is not allowed"},
	[PROBLEM_NOT_FOUND] = {404, "/problems/not-found", "There is no such path"},
	[PROBLEM_LOCK_FREE] = {404, "/problems/lock-free", "The lock has no holder"},
	[PROBLEM_METHOD_NOT_ALLOWED] = {405, "/problems/method-not-allowed",
									"The method is not allowed"},
	[PROBLEM_LOCK_HELD] = {409, "/problems/lock-held", "The lock is held"},
	[PROBLEM_LOCK_LOST] = {409, "/problems/lock-lost", "The lock is lost"},
	[PROBLEM_RUN_COMPLETE] = {409, "/problems/run-complete", "The run is already complete"},
	[PROBLEM_RUN_ROLLED_BACK] = {409, "/problems/run-rolled-back", "The work was rolled back"},
	[PROBLEM_TOO_LARGE] = {413, "/problems/too-large", "The body is too large"},
	[PROBLEM_NOT_JSON] = {415, "/problems/not-json", "The body is not JSON"},
	[PROBLEM_TOO_MANY_WAITERS] = {429, "/problems/too-many-waiters",
								  "Too many requests are waiting"},
	[PROBLEM_NEEDS_UPDATE] = {501, "/problems/needs-update", "The extension has another version"},
	[PROBLEM_NO_QUORUM] = {503, "/problems/no-quorum", "The quorum did not confirm"},
	[PROBLEM_NO_DATABASE] = {503, "/problems/no-database", "The database is unavailable"},
	[PROBLEM_SHUTTING_DOWN] = {503, "/problems/shutting-down", "The server is shutting down"},
};

void
answer_json(Answer *answer, unsigned int status, json_t *body)
{
	answer->status = status;
	answer->content_type = "application/json";
	answer->body = json_dumps(body, JSON_PRESERVE_ORDER);
	json_decref(body);
}

void
answer_text(Answer *answer, const char *content_type, char *body)
{
	answer->status = MHD_HTTP_OK;
	answer->content_type = content_type;
	answer->body = body;
}

void
answer_problem_with(Answer *answer, Problem problem, json_t *members)
{
	const ProblemKind *kind = &problem_kinds[problem];
	json_t *body = json_pack("{s:s, s:s, s:i}", "type", kind->type, "title", kind->title, "status",
							 (int) kind->status);

	json_object_update(body, members);
	json_decref(members);
	answer_json(answer, kind->status, body);
	answer->problem_type = kind->type;
	answer->content_type = "application/problem+json";
}

bool
answer_problem(Answer *answer, Problem problem, const char *detail, ...)
{
	va_list arguments;
	json_t *text;

	va_start(arguments, detail);
	text = json_vsprintf(detail, arguments);
	va_end(arguments);

	/* "o*" leaves out a detail that quoted invalid UTF-8. */
	answer_problem_with(answer, problem, json_pack("{s:o*}", "detail", text));
	return false;
}

void
answer_discard(Answer *answer)
{
	free(answer->body);
	*answer = (Answer){0};
}

json_t *
answer_string(const char *text)
{
	char *escaped = text_is_utf8(text) ? NULL : text_escaped(text);
	json_t *string = json_string(escaped != NULL ? escaped : text);

	free(escaped);
	return string;
}

static void
add_headers(const Answer *answer, struct MHD_Response *response)
{
	MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
	MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
	if (answer->content_type != NULL)
		MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, answer->content_type);
	if (answer->allow[0] != '\0')
		MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, answer->allow);
	if (answer->status == MHD_HTTP_UNAUTHORIZED)
		MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE,
								"Bearer realm=\"lockfence\"");
	if (answer->status == MHD_HTTP_SERVICE_UNAVAILABLE ||
		answer->status == MHD_HTTP_TOO_MANY_REQUESTS)
		MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, RETRY_AFTER_SECONDS);
}

/* MHD_NO closes the connection, which suits a client that has hung up or a lack of memory. */
enum MHD_Result
answer_send(const Answer *answer, struct MHD_Connection *connection, bool keep_alive)
{
	struct MHD_Response *response;
	enum MHD_Result queued;

	if (answer->body == NULL && answer->status != MHD_HTTP_NO_CONTENT)
		return MHD_NO;
	response = MHD_create_response_from_buffer(answer->body ? strlen(answer->body) : 0,
											   answer->body, MHD_RESPMEM_MUST_COPY);
	if (response == NULL)
		return MHD_NO;
	add_headers(answer, response);
	if (!keep_alive)
		MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
	queued = MHD_queue_response(connection, answer->status, response);
	MHD_destroy_response(response);
	return queued;
}
