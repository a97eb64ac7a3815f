/*
 * lease.c
 *		Requests about a grant that exists: renew, release, inspect.
 */
#include "cli/serve/lease.h"

#include <inttypes.h>

#include "cli/common/duration.h"
#include "cli/serve/call.h"

int64_t
lease_seconds_left(CallKind kind, const char *name, int64_t token)
{
	Digits digits;
	const Statement statement = {
		"SELECT greatest(pg_catalog.ceil(extract(epoch FROM expires_in)), 0) FROM lockfence.locks "
		"WHERE name = $1 AND $2::bigint IN (token, 0)",
		{name, digits_of(&digits, token)}};
	DbError error;
	PGresult *result = call_database(kind, &statement, &error);
	int64_t seconds = call_integer(result, 0);

	PQclear(result);
	return seconds;
}

PGresult *
lease_release(const char *name, int64_t token, DbError *error)
{
	Digits digits;
	const Statement statement = {"SELECT lockfence.release($1, $2)",
								 {name, digits_of(&digits, token)}};

	return call_database(CALL_BY_HOLDER, &statement, error);
}

void
answer_grant(Answer *answer, unsigned int status, int64_t token, int64_t seconds_left)
{
	answer_json(answer, status,
				json_pack("{s:I, s:I}", "token", (json_int_t) token, "expires_in",
						  (json_int_t) seconds_left));
}

/* Takes the result of renew or release. Unless it is true, answers with the reason. */
static bool
was_live(Request *request, int64_t token, PGresult *result, const DbError *error)
{
	bool live = result != NULL && PQgetvalue(result, 0, 0)[0] == 't';

	if (result == NULL && db_error_is(error, SQLSTATE_NOT_ALLOWED))
		answer_problem(&request->answer, PROBLEM_FORBIDDEN, "%s", error->message);
	else if (result == NULL)
		call_answer_failure(&request->answer, error);
	else if (!live)
		answer_problem(&request->answer, PROBLEM_LOCK_LOST,
					   "token %" PRId64 " is not the live grant", token);
	PQclear(result);
	return live;
}

static void
renew(Request *request, int64_t token, Millis ttl)
{
	Digits digits;
	DurationText interval = duration_format(ttl);
	const Statement statement = {"SELECT lockfence.renew($1, $2, nullif($3::interval, '0'))",
								 {request->name, digits_of(&digits, token), interval.text}};
	DbError error;

	if (was_live(request, token, call_database(CALL_BY_HOLDER, &statement, &error), &error))
		answer_grant(&request->answer, MHD_HTTP_OK, token,
					 lease_seconds_left(CALL_BY_HOLDER, request->name, token));
}

void
handle_renew(Request *request)
{
	static const char *const fields[] = {"token", "seconds", NULL};
	int64_t token;
	Millis ttl = 0; /* the grant's own */

	if (request_check_query(request, NULL) && request_parse_body(request, fields) &&
		request_token(request, &token) &&
		request_duration(request, "seconds", REQUEST_MIN_LEASE_SECONDS, &ttl))
		renew(request, token, ttl);
}

void
handle_release(Request *request)
{
	int64_t token;
	DbError error;

	if (request_check_query(request, "token") && request_query_token(request, &token) &&
		was_live(request, token, lease_release(request->name, token, &error), &error))
		request->answer.status = MHD_HTTP_NO_CONTENT;
}

void
handle_inspect(Request *request)
{
	/* Unlike the view, watch never shows a token that the quorum has not confirmed. */
	const Statement statement = {"SELECT token, holder FROM lockfence.watch($1, NULL, '0')",
								 {request->name}};
	Answer *answer = &request->answer;
	DbError error;
	PGresult *result;
	int64_t token;

	if (!request_check_query(request, NULL))
		return;
	result = call_database(CALL_SHORT, &statement, &error);
	token = call_integer(result, 0);
	if (result == NULL)
		call_answer_failure(answer, &error);
	else if (token == 0)
		answer_problem(answer, PROBLEM_LOCK_FREE, "nobody holds the lock");
	else
		answer_json(answer, MHD_HTTP_OK,
					json_pack("{s:s, s:I, s:I}", "holder", PQgetvalue(result, 0, 1), "token",
							  (json_int_t) token, "expires_in",
							  (json_int_t) lease_seconds_left(CALL_SHORT, request->name, token)));
	PQclear(result);
}
