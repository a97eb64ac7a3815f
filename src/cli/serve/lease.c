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

/* The statement gets the name as $1, the token as $2, and the run as $3. */
static PGresult *
call_on_run(const Request *request, Statement statement, const char *run, DbError *error)
{
	Digits token;

	statement.values[0] = request->name;
	statement.values[1] = digits_of(&token, request->token);
	statement.values[2] = run;
	return call_database(&request->role, CALL_BY_HOLDER, &statement, error);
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

/* True if this token has completed the run, now or before. If not, answers. */
static bool
complete_run(Request *request, const char *run)
{
	/* complete() takes any role's token. renew() does not, and this one shortens nothing. */
	const Statement complete = {
		.sql = "SELECT lockfence.complete($1, $3, $2) WHERE lockfence.renew($1, $2, '10ms')"};
	const Statement find_record = {
		.sql = "SELECT token = $2 FROM lockfence.runs WHERE name = $1 AND run = $3"};
	DbError error;
	PGresult *result = call_on_run(request, complete, run, &error);
	bool done = PQntuples(result) > 0;
	bool refused = result != NULL ? !done
								  : db_error_is(&error, SQLSTATE_STALE_TOKEN) ||
										db_error_is(&error, SQLSTATE_RUN_COMPLETE);
	bool run_was_complete = result == NULL && db_error_is(&error, SQLSTATE_RUN_COMPLETE);

	if (refused)
	{
		PQclear(result);
		result = call_on_run(request, find_record, run, &error);
		done = call_boolean(result, 0);
	}
	if (result == NULL)
		call_answer_failure(&request->answer, &request->role, &error);
	else if (!done && run_was_complete)
		answer_problem(&request->answer, PROBLEM_RUN_COMPLETE,
					   "another grant completed it; this one has not been released");
	else if (!done)
		answer_lost(request);
	PQclear(result);
	return done;
}

/*
 * The quorum confirms the record by confirming a later call, whether the grant
 * lives or not. That call must see the record: it may be on a new primary.
 */
static void
release_after_run(Request *request, const char *run)
{
	const Statement statement = {
		.sql = "SELECT CASE WHEN NOT lockfence.release($1, $2) THEN lockfence.ping() END"
			   " FROM lockfence.runs WHERE name = $1 AND run = $3 AND token = $2"};
	DbError error;
	PGresult *result = call_on_run(request, statement, run, &error);

	if (result == NULL)
		call_answer_failure(&request->answer, &request->role, &error);
	else if (PQntuples(result) == 0)
		answer_problem(&request->answer, PROBLEM_NO_DATABASE,
					   "the run's record was lost; repeat the request");
	else
		request->answer.status = MHD_HTTP_NO_CONTENT;
	PQclear(result);
}

void
handle_release(Request *request)
{
	static const char *const parameters[] = {"token", "complete", NULL};
	char run[REQUEST_MAX_RUN_BYTES + 1] = "";
	DbError error;

	if (!request_check_query(request, parameters) || !request_query_token(request) ||
		!request_query_run(request, "complete", run))
		return;
	if (run[0] == '\0')
	{
		if (was_live(request, lease_release(request, &error), &error))
			request->answer.status = MHD_HTTP_NO_CONTENT;
	}
	else if (complete_run(request, run))
		release_after_run(request, run);
}
