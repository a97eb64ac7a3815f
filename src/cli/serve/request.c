/*
 * request.c
 *		Checks of what clients send.
 *
 * Unknown fields and parameters are refused: a misspelt "seconds" would
 * otherwise get a shorter lease than the client believes it has.
 */
#include "cli/serve/request.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/text.h"

/* Below it, a double holds every whole number exactly. */
#define EXACT_LIMIT 0x1p53

typedef struct QueryCheck
{
	Request *request;
	const char *const *known;
	unsigned int seen; /* a bit for each of the known */
} QueryCheck;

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

/* "decoded" has room for max_bytes and a NUL. */
static bool
decode_text(Request *request, const char *label, const char *encoded, char *decoded,
			size_t max_bytes)
{
	char *text;
	size_t bytes;
	bool good;

	for (const char *sign = strchr(encoded, '%'); sign != NULL; sign = strchr(sign + 1, '%'))
	{
		if (!isxdigit((unsigned char) sign[1]) || !isxdigit((unsigned char) sign[2]))
			return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
								  "%s has a malformed escape; write a percent sign as %%25", label);
	}
	text = allocated(strdup(encoded));
	bytes = MHD_http_unescape(text);
	good = check_text(request, label, text, bytes, max_bytes);
	if (good)
		memcpy(decoded, text, bytes + 1);
	free(text);
	return good;
}

bool
request_decode_name(Request *request, const char *encoded)
{
	return decode_text(request, "the name", encoded, request->name, REQUEST_MAX_NAME_BYTES);
}

/* -1 if it is not there. */
static int
position_in(const char *const *list, const char *text)
{
	for (int i = 0; list != NULL && list[i] != NULL; i++)
	{
		if (strcmp(list[i], text) == 0)
			return i;
	}
	return -1;
}

static enum MHD_Result
check_parameter(void *context, enum MHD_ValueKind kind, const char *key, const char *value)
{
	QueryCheck *check = context;
	Answer *answer = &check->request->answer;
	int position = position_in(check->known, key);

	(void) kind;
	if (position < 0)
		answer_problem(answer, PROBLEM_BAD_REQUEST, "unknown query parameter \"%s\"", key);
	else if ((check->seen & 1U << position) != 0)
		answer_problem(answer, PROBLEM_BAD_REQUEST, "\"%s\" is given twice", key);
	else if (value == NULL)
		answer_problem(answer, PROBLEM_BAD_REQUEST, "\"%s\" needs a value", key);
	else
		check->seen |= 1U << position;
	return answer->status == 0 ? MHD_YES : MHD_NO;
}

bool
request_check_query(Request *request, const char *const *known)
{
	QueryCheck check = {.request = request, .known = known};

	MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, check_parameter, &check);
	return request->answer.status == 0;
}

static const char *
query_value(const Request *request, const char *parameter)
{
	return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, parameter);
}

/* NULL unless the value is a string without a NUL. */
static const char *
text_in(const json_t *value)
{
	const char *text = json_string_value(value);

	return text != NULL && strlen(text) == json_string_length(value) ? text : NULL;
}

/* Drivers hand a bigint over as a string, so a number may stand in one. NaN if there is none. */
static double
number_in(const json_t *value)
{
	const char *text = text_in(value);
	json_t *parsed = text != NULL ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
	double number = json_is_number(value)	 ? json_number_value(value)
					: json_is_number(parsed) ? json_number_value(parsed)
											 : NAN;

	json_decref(parsed);
	return number;
}

/* 0 unless the value is a whole number above 0, such as 7, 7.0 or "7". */
static int64_t
positive_integer_in(const json_t *value)
{
	double number = number_in(value);
	const char *text = text_in(value);
	int64_t integer = json_integer_value(value);

	if (integer > 0 || (text != NULL && parse_number(text, INT64_MAX, &integer)))
		return integer;
	return number >= 1 && number < EXACT_LIMIT && number == floor(number) ? (int64_t) number : 0;
}

static bool
read_token(Request *request, const json_t *value)
{
	request->token = positive_integer_in(value);
	return request->token > 0 ||
		   answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
						  value == NULL ? "\"token\" is required"
										: "\"token\" must be a whole number above 0");
}

bool
request_query_token(Request *request)
{
	const char *text = query_value(request, "token");
	json_t *value = text != NULL ? json_string_nocheck(text) : NULL;
	bool good = read_token(request, value);

	json_decref(value);
	return good;
}

bool
request_query_run(Request *request, const char *parameter, char *run)
{
	const char *encoded = query_value(request, parameter);
	char label[32];

	if (encoded == NULL)
		return true;
	snprintf(label, sizeof(label), "\"%s\"", parameter);

	/* libmicrohttpd has made it a space, but the "+" of a time zone is as likely. */
	if (strchr(encoded, ' ') != NULL)
		return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
							  "a \"+\" in %s is ambiguous; write %%2B for it, or %%20 for a space",
							  label);
	return decode_text(request, label, encoded, run, REQUEST_MAX_RUN_BYTES);
}

bool
request_query_detail(Request *request, char *detail)
{
	const char *encoded = query_value(request, "detail");

	detail[0] = '\0';
	return encoded == NULL || encoded[0] == '\0' ||
		   decode_text(request, "\"detail\"", encoded, detail, REQUEST_MAX_DETAIL_BYTES);
}

bool
request_idempotency_key(Request *request, const char **key)
{
	const char *text = request->head.headers[HEADER_IDEMPOTENCY_KEY];

	if (text == NULL)
		return true;
	*key = text;
	return check_text(request, "Idempotency-Key", text, strlen(text), REQUEST_MAX_KEY_BYTES);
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
		if (position_in(known, json_object_iter_key(field)) < 0)
			return answer_problem(answer, PROBLEM_BAD_REQUEST, "unknown field \"%s\"",
								  json_object_iter_key(field));
	}
	return true;
}

/* NULL if the field is missing or null. */
static const json_t *
field_value(const Request *request, const char *field)
{
	const json_t *value = json_object_get(request->fields, field);

	return json_is_null(value) ? NULL : value;
}

bool
request_text(Request *request, const char *field, size_t max_bytes, const char **text)
{
	const json_t *value = field_value(request, field);
	char label[32];

	if (value == NULL)
		return true;
	snprintf(label, sizeof(label), "\"%s\"", field);
	if (!json_is_string(value))
		return answer_problem(&request->answer, PROBLEM_BAD_REQUEST, "%s must be a string", label);
	*text = json_string_value(value);
	return check_text(request, label, *text, json_string_length(value), max_bytes);
}

bool
request_holder(Request *request)
{
	return request_text(request, "holder", REQUEST_MAX_HOLDER_BYTES, &request->holder) &&
		   (request->holder != NULL ||
			answer_problem(&request->answer, PROBLEM_BAD_REQUEST, "\"holder\" is required"));
}

bool
request_token(Request *request)
{
	return read_token(request, field_value(request, "token"));
}

bool
request_duration(Request *request, const char *field, Millis min, Millis max, Millis *duration)
{
	const json_t *value = field_value(request, field);
	double seconds = number_in(value);
	double min_seconds = (double) min / 1000;
	double max_seconds = (double) max / 1000;

	if (value == NULL)
		return true;
	if (isnan(seconds) || seconds < min_seconds || seconds > max_seconds)
		return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
							  "\"%s\" must be a number of seconds from %g to %.0f", field,
							  min_seconds, max_seconds);
	*duration = ((Millis) (seconds * 1e6) + 500) / 1000;
	return true;
}

bool
request_count(Request *request, const char *field, int64_t max, int64_t *count)
{
	const json_t *value = field_value(request, field);

	if (value == NULL)
		return true;
	*count = positive_integer_in(value);
	return (*count >= 1 && *count <= max) ||
		   answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
						  "\"%s\" must be a whole number from 1 to %d", field, (int) max);
}

bool
request_boolean(Request *request, const char *field, bool *value)
{
	const json_t *given = field_value(request, field);

	if (given == NULL)
		return true;
	*value = json_is_true(given);
	return json_is_boolean(given) || answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
													"\"%s\" must be true or false", field);
}
