/*
 * request.c
 *		Checks of what clients send.
 *
 * Unknown fields and parameters are refused: a misspelt "seconds" would
 * otherwise get a shorter lease than the client believes it has.
 */
#include "cli/serve/request.h"

#include <ctype.h>
#include <string.h>

#include "cli/common/duration.h"
#include "cli/common/text.h"

#define MAX_SECONDS ((int) (DURATION_MAX / 1000))

typedef struct QueryCheck
{
	Request *request;
	const char *known;
	bool seen;
} QueryCheck;

const char *
request_header(const Request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

int
request_socket(const Request *request)
{
	return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
		->connect_fd;
}

static bool
check_text(Request *request, const char *label, const char *text, size_t bytes, size_t max_bytes)
{
	Answer *answer = &request->answer;

	if (bytes < 1 || bytes > max_bytes)
		return answer_problem(answer, PROBLEM_BAD_REQUEST, "%s must be 1 to %zu bytes long", label,
							  max_bytes);
	if (strlen(text) != bytes)
		return answer_problem(answer, PROBLEM_BAD_REQUEST, "%s must not hold a NUL", label);
	if (!text_is_utf8(text))
		return answer_problem(answer, PROBLEM_BAD_REQUEST, "%s must be valid UTF-8", label);
	return true;
}

bool
request_decode_name(Request *request, const char *encoded)
{
	size_t bytes = strlen(encoded);

	for (const char *sign = strchr(encoded, '%'); sign != NULL; sign = strchr(sign + 1, '%'))
	{
		if (!isxdigit((unsigned char) sign[1]) || !isxdigit((unsigned char) sign[2]))
			return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
								  "the name has a malformed escape; write a percent sign as %%25");
	}
	if (bytes < sizeof(request->name))
	{
		memcpy(request->name, encoded, bytes + 1);
		bytes = MHD_http_unescape(request->name);
	}
	return check_text(request, "the name", request->name, bytes, REQUEST_MAX_NAME_BYTES);
}

static enum MHD_Result
check_parameter(void *context, enum MHD_ValueKind kind, const char *key, const char *value)
{
	QueryCheck *check = context;
	Answer *answer = &check->request->answer;

	(void) kind;
	(void) value;
	if (check->known == NULL || strcmp(key, check->known) != 0)
		answer_problem(answer, PROBLEM_BAD_REQUEST, "unknown query parameter \"%s\"", key);
	else if (check->seen)
		answer_problem(answer, PROBLEM_BAD_REQUEST, "\"%s\" is given twice", key);
	check->seen = true;
	return answer->status == 0 ? MHD_YES : MHD_NO;
}

bool
request_check_query(Request *request, const char *known)
{
	QueryCheck check = {.request = request, .known = known};

	MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, check_parameter, &check);
	return request->answer.status == 0;
}

static bool
refuse_token(Request *request)
{
	return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
						  "\"token\" is required, and must be a positive integer");
}

bool
request_query_token(Request *request, int64_t *token)
{
	const char *text =
		MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, "token");

	return (text != NULL && parse_number(text, INT64_MAX, token) && *token > 0) ||
		   refuse_token(request);
}

bool
request_idempotency_key(Request *request, const char **key)
{
	const char *text = request_header(request, "Idempotency-Key");

	if (text == NULL)
		return true;
	*key = text;
	return check_text(request, "Idempotency-Key", text, strlen(text), REQUEST_MAX_KEY_BYTES);
}

static bool
is_listed(const char *const *list, const char *text)
{
	while (*list != NULL && strcmp(*list, text) != 0)
		list++;
	return *list != NULL;
}

bool
request_parse_body(Request *request, const char *const *known)
{
	static const char byte_order_mark[] = "\xEF\xBB\xBF";
	size_t start = strlen(byte_order_mark);
	Answer *answer = &request->answer;
	json_error_t error;

	if (request->body_bytes < start || memcmp(request->body, byte_order_mark, start) != 0)
		start = 0;
	request->fields = json_loadb(request->body + start, request->body_bytes - start,
								 JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
	if (request->fields == NULL)
		return answer_problem(answer, PROBLEM_BAD_REQUEST, "the body is not valid JSON: %s",
							  text_is_utf8(error.text) ? error.text : "invalid text");
	if (!json_is_object(request->fields))
		return answer_problem(answer, PROBLEM_BAD_REQUEST, "the body must be a JSON object");

	for (void *field = json_object_iter(request->fields); field != NULL;
		 field = json_object_iter_next(request->fields, field))
	{
		if (!is_listed(known, json_object_iter_key(field)))
			return answer_problem(answer, PROBLEM_BAD_REQUEST, "unknown field \"%s\"",
								  json_object_iter_key(field));
	}
	return true;
}

bool
request_holder(Request *request, const char **holder)
{
	const json_t *value = json_object_get(request->fields, "holder");

	*holder = json_string_value(value);
	if (*holder == NULL)
		return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
							  "\"holder\" is required, and must be a string");
	return check_text(request, "\"holder\"", *holder, json_string_length(value),
					  REQUEST_MAX_HOLDER_BYTES);
}

bool
request_token(Request *request, int64_t *token)
{
	/* Anything but an integer reads as 0. */
	*token = json_integer_value(json_object_get(request->fields, "token"));
	return *token > 0 || refuse_token(request);
}

bool
request_duration(Request *request, const char *field, double min_seconds, Millis *ms)
{
	const json_t *value = json_object_get(request->fields, field);
	double seconds = json_number_value(value);

	if (value == NULL || json_is_null(value))
		return true;
	if (!json_is_number(value) || seconds < min_seconds || seconds > MAX_SECONDS)
		return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
							  "\"%s\" must be a number of seconds from %g to %d", field,
							  min_seconds, MAX_SECONDS);
	*ms = ((Millis) (seconds * 1e6) + 500) / 1000;
	return true;
}
