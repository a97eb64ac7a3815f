/*
 * lease.c
 *		Requests about the grant that has request->token: renew, release.
 */
#include "cli/serve/lease.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/common/duration.h"

#define HISTORY_TIME 2000

#define NAMES_AND_TOKENS "ARRAY(SELECT name " FROM_ITEMS "), ARRAY(SELECT token " FROM_ITEMS ")"

static const Gathering renewals = {.sql =
									   "SELECT renewed FROM lockfence.renew_all(" NAMES_AND_TOKENS
									   ", nullif($2::interval, '0'))",
								   .kind = CALL_BY_HOLDER,
								   .separates_repeats = true};
static const Gathering releases = {
	.sql = "SELECT released FROM lockfence.release_all(" NAMES_AND_TOKENS ")",
	.kind = CALL_BY_HOLDER,
	.separates_repeats = true};
static const Gathering times_left = {
	.sql = "SELECT (SELECT " SECONDS_LEFT
		   " FROM lockfence.grants WHERE name = item.name AND token = item.token) " FROM_ITEMS,
	.kind = CALL_BY_HOLDER};

PGresult *
lease_call(const Gathering *gathering, const Request *request, const char *argument, DbError *error)
{
	Part part = {.request = request,
				 .element = allocated(json_pack("{s:s, s:I}", "name", request->name, "token",
												(json_int_t) request->token)),
				 .argument = argument};
	PGresult *row = gather_call(gathering, part, error);

	json_decref(part.element);
	return row;
}

int64_t
lease_seconds_left(const Request *request)
{
	DbError error;
	PGresult *row = lease_call(&times_left, request, NULL, &error);
	int64_t seconds = call_integer(row, 0);

	PQclear(row);
	return seconds;
}

PGresult *
lease_release(const Request *request, DbError *error)
{
	return lease_call(&releases, request, NULL, error);
}

void
answer_grant(Request *request, unsigned int status, int64_t seconds_left)
{
	answer_json(&request->answer, status,
				json_pack("{s:I, s:I}", "token", (json_int_t) request->token, "expires_in",
						  (json_int_t) seconds_left));
}

/* A holder must hear soon that it has to stop, so this gets little time. */
static bool
find_end(const Request *request, DbGrantEnd *end)
{
	DbLimit limit = call_limit(clock_now());
	Digits token;
	DbError error;
	Db db;
	bool found;

	if (pool_take(CALL_BY_HOLDER, &db, &limit, &error) != DB_OK)
		return false;
	limit.deadline = millis_min(limit.deadline, clock_now() + HISTORY_TIME);
	found = call_prepare(&db, &request->role, &limit, &error) == DB_OK &&
			db_find_grant_end(&db, request->name, digits_of(&token, request->token), &limit, end);
	pool_return(CALL_BY_HOLDER, &db);
	return found;
}

static void
add_if_known(json_t *members, const char *key, const char *text)
{
	if (text[0] != '\0')
		json_object_set_new(members, key, answer_string(text));
}

static void
answer_lost(Request *request)
{
	DbGrantEnd end = {0};
	bool known = find_end(request, &end);
	char *detail = format_text("token %" PRId64 " is not the live grant%s%s", request->token,
							   known ? ": " : "", end.summary);
	json_t *members = json_object();

	add_if_known(members, "detail", detail);
	add_if_known(members, "reason", end.reason);
	add_if_known(members, "ended_at", end.ended_at);
	add_if_known(members, "renewed_at", end.renewed_at);
	add_if_known(members, "ended_by", end.ended_by);
	answer_problem_with(&request->answer, PROBLEM_LOCK_LOST, members);
	free(detail);
}

/* Takes over the result of a call that tells whether the grant was live. If not, answers. */
static bool
was_live(Request *request, PGresult *result, const DbError *error)
{
	bool live = call_boolean(result, 0);

	if (result == NULL)
		call_answer_failure(&request->answer, &request->role, error);
	else if (!live)
		answer_lost(request);
	PQclear(result);
	return live;
}

static void
renew(Request *request, Millis ttl)
{
	DurationText interval = duration_format(ttl);
	DbError error;

	if (was_live(request, lease_call(&renewals, request, interval.text, &error), &error))
		answer_grant(request, MHD_HTTP_OK, lease_seconds_left(request));
}

void
handle_renew(Request *request)
{
	static const char *const fields[] = {"token", "seconds", NULL};
	Millis ttl = 0; /* the grant's own */

	if (request_check_query(request, NULL) && request_parse_body(request, fields) &&
		request_token(request) &&
		request_duration(request, "seconds", REQUEST_MIN_LEASE, DURATION_MAX, &ttl))
		renew(request, ttl);
}

static void
answer_release(Request *request, PGresult *result, const DbError *error)
{
	if (was_live(request, result, error))
		request->answer.status = MHD_HTTP_NO_CONTENT;
}

static void
answer_finish_failure(Request *request, const DbError *error, bool is_live)
{
	bool is_complete = db_error_is(error, SQLSTATE_RUN_COMPLETE);

	if (is_complete && is_live)
		answer_problem(&request->answer, PROBLEM_RUN_COMPLETE,
					   "another grant completed it; this one has not been released");
	else if (is_complete || db_error_is(error, SQLSTATE_STALE_TOKEN))
		answer_lost(request);
	else
		call_answer_failure(&request->answer, &request->role, error);
}

/* True if the quorum has this token's record of the run, from now or before. If not, answers. */
static bool
finish_run(Request *request, const char *run, bool is_live)
{
	Digits token;
	const Statement finish = {.sql = "SELECT lockfence.finish($1, $2, $3)",
							  .values = {request->name, run, digits_of(&token, request->token)}};
	DbError error;

	/* It waits for a transaction that is at the record, so it must leave room for renewals. */
	PGresult *result = call_database(&request->role, CALL_SHORT, &finish, &error);
	bool is_recorded = call_boolean(result, 0);

	if (result == NULL)
		answer_finish_failure(request, &error, is_live);
	else if (!is_recorded)
		answer_problem(&request->answer, PROBLEM_RUN_ROLLED_BACK,
					   "the work called lockfence.complete, but left no record of this run; "
					   "the run is still open, and the lock has not been released");
	PQclear(result);
	return is_recorded;
}

static void
complete_run(Request *request, const char *run)
{
	DbError error;

	/* finish() takes any role's token. A renewal does not, and this one shortens nothing. */
	PGresult *row = lease_call(&renewals, request, "10ms", &error);

	if (row != NULL && finish_run(request, run, call_boolean(row, 0)))
	{
		PQclear(row);
		row = lease_release(request, &error);

		/* The record makes it a success, whether or not the grant still lived. */
		if (row != NULL)
			request->answer.status = MHD_HTTP_NO_CONTENT;
	}
	if (row == NULL)
		call_answer_failure(&request->answer, &request->role, &error);
	PQclear(row);
}

static void
fail_run(Request *request, const char *run, const char *detail)
{
	Digits token;
	const Statement fail = {
		.sql = "SELECT lockfence.fail($1, $2, $3, nullif($4, ''))",
		.values = {request->name, run, digits_of(&token, request->token), detail}};
	DbError error;

	answer_release(request, call_database(&request->role, CALL_BY_HOLDER, &fail, &error), &error);
}

void
handle_release(Request *request)
{
	static const char *const parameters[] = {"token", "complete", "fail", "detail", NULL};
	char completed[REQUEST_MAX_RUN_BYTES + 1] = "";
	char failed[REQUEST_MAX_RUN_BYTES + 1] = "";
	char detail[REQUEST_MAX_DETAIL_BYTES + 1];
	DbError error;

	if (!request_check_query(request, parameters) || !request_query_token(request) ||
		!request_query_run(request, "complete", completed) ||
		!request_query_run(request, "fail", failed) || !request_query_detail(request, detail))
		return;
	if (completed[0] != '\0' && failed[0] != '\0')
		answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
					   "give \"complete\" or \"fail\", not both");
	else if (failed[0] != '\0')
		fail_run(request, failed, detail);
	else if (detail[0] != '\0')
		answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
					   "\"detail\" says why a run failed, so it needs fail=RUN");
	else if (completed[0] != '\0')
		complete_run(request, completed);
	else
		answer_release(request, lease_release(request, &error), &error);
}
