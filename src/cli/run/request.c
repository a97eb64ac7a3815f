/*
 * The request of lockfence run for its lock: the calls enqueue and withdraw.
 *
 * Every call carries the same id, by which the server finds the request's place
 * on any connection, or a grant whose reply was lost.
 */
#include "cli/run/request.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/duration.h"
#include "cli/common/message.h"
#include "cli/run/signals.h"

/* A place lapses by itself, so it is not worth holding up the exit for longer. */
#define WITHDRAW_PATIENCE 3000
#define WITHDRAW_PAUSE 100

/* The server builds the JSON, so that a name has the same bytes here as in a renewal. */
#define IDENTITY "'id', $1::text, 'holder', $2::text, 'names', $3::text[]"

static const char enqueue_sql[] =
	"SELECT state, token, place, retry_in, sqlstate, detail"
	" FROM lockfence.enqueue(jsonb_build_array(jsonb_build_object(" IDENTITY ","
	" 'ttl', extract(epoch FROM $4::interval), 'grace', extract(epoch FROM $5::interval),"
	" 'shared', $6::boolean, 'max_holders', nullif($7::integer, 0), 'run', $8::text,"
	" 'queue', $9::boolean)), $10)";

enum
{
	COLUMN_STATE,
	COLUMN_TOKEN,
	COLUMN_PLACE,
	COLUMN_RETRY_IN,
	COLUMN_SQLSTATE,
	COLUMN_DETAIL
};

static const char withdraw_sql[] =
	"SELECT token FROM lockfence.withdraw(jsonb_build_array(jsonb_build_object(" IDENTITY ")))"
	" WHERE NOT withdrawn";

/* The detail for a set begins with the lock that is in the way. */
static void
read_obstacle(Lease *lease, const char *detail)
{
	const RunOptions *options = lease->options;
	DbError *busy = &lease->error;

	snprintf(busy->message, sizeof(busy->message), "lock \"%s\" is held", options->names[0]);
	snprintf(busy->detail, sizeof(busy->detail), "%s", detail);
	for (int i = 0; i < options->name_count; i++)
	{
		char *opening = format_text("lock \"%s\" is held: ", options->names[i]);
		int length = (int) strlen(opening);

		if (strncmp(detail, opening, (size_t) length) == 0)
		{
			snprintf(busy->message, sizeof(busy->message), "%.*s", length - 2, opening);
			snprintf(busy->detail, sizeof(busy->detail), "%s", detail + length);
		}
		free(opening);
	}
}

static RequestState
read_refusal(Lease *lease, const PGresult *row)
{
	DbError *error = &lease->error;
	const char *detail = PQgetvalue(row, 0, COLUMN_DETAIL);

	*error = (DbError){.status = DB_REFUSED};
	snprintf(error->sqlstate, sizeof(error->sqlstate), "%s", PQgetvalue(row, 0, COLUMN_SQLSTATE));
	if (db_error_is(error, SQLSTATE_LOCK_HELD))
	{
		read_obstacle(lease, detail);
		return REQUEST_HELD;
	}
	snprintf(error->message, sizeof(error->message), "%s", detail);
	return REQUEST_FAILED;
}

static RequestState
read_answer(Request *request, const PGresult *row, Millis sent_at)
{
	Lease *lease = request->lease;
	const char *state = PQgetvalue(row, 0, COLUMN_STATE);

	lease->error = (DbError){DB_OK};
	request->place = (int) strtol(PQgetvalue(row, 0, COLUMN_PLACE), NULL, 10);
	request->retry_in = llround(1000 * strtod(PQgetvalue(row, 0, COLUMN_RETRY_IN), NULL));
	if (strcmp(state, "waiting") == 0)
		return REQUEST_WAITING;
	if (strcmp(state, "done") == 0)
		return REQUEST_DONE;
	if (strcmp(state, "granted") != 0)
		return read_refusal(lease, row);

	snprintf(lease->token, sizeof(lease->token), "%s", PQgetvalue(row, 0, COLUMN_TOKEN));
	lease->sent_at = sent_at;
	return REQUEST_GRANTED;
}

static RequestState
call_enqueue(Request *request, bool takes_place, Millis wait)
{
	Lease *lease = request->lease;
	const RunOptions *options = lease->options;
	const DurationText ttl = duration_format(options->ttl);
	const DurationText grace = duration_format(millis_max(options->grace, 0));
	const DurationText wait_text = duration_format(wait);
	char *max_holders = format_text("%d", options->max_holders);
	const char *const values[] = {request->id.text,
								  options->holder,
								  lease->sql.names,
								  ttl.text,
								  options->grace == NOT_GIVEN ? NULL : grace.text,
								  options->shared ? "true" : NULL,
								  max_holders,
								  options->run,
								  takes_place ? "true" : "false",
								  wait_text.text};
	Millis sent_at = clock_now();
	DbLimit limit = run_limit_or_signal(sent_at + wait + DB_ANSWER_TIME);
	RequestState state = REQUEST_FAILED;
	PGresult *row = NULL;

	if (db_query(&lease->db, enqueue_sql, COUNT_OF(values), values, &limit, &row, &lease->error) ==
		DB_OK)
		state = read_answer(request, row, sent_at);
	else if (db_error_is_transient(&lease->error))
		request->has_unanswered_call = true;
	PQclear(row);
	free(max_holders);
	return state;
}

RequestState
request_queue(Request *request, Millis wait)
{
	return call_enqueue(request, true, wait);
}

RequestState
request_try(Request *request)
{
	return call_enqueue(request, false, 0);
}

/* A token comes back if a call has reported the grant, though its reply never arrived. */
static bool
call_withdraw(const Request *request, const DbLimit *limit, DbError *error)
{
	Lease *lease = request->lease;
	const char *const values[] = {request->id.text, lease->options->holder, lease->sql.names};
	PGresult *rows = NULL;

	if (db_query(&lease->db, withdraw_sql, COUNT_OF(values), values, limit, &rows, error) != DB_OK)
		return false;
	if (PQntuples(rows) > 0)
		snprintf(lease->token, sizeof(lease->token), "%s", PQgetvalue(rows, 0, 0));
	PQclear(rows);
	return true;
}

/* One request to stop may arrive as several signals, so none cuts the first try short. */
static void
withdraw(const Request *request)
{
	DbLimit limit = {.deadline = clock_now() + WITHDRAW_PATIENCE};
	DbError error;

	signals_forget();
	while (!call_withdraw(request, &limit, &error))
	{
		if (!db_error_is_transient(&error) || clock_now() + WITHDRAW_PAUSE >= limit.deadline ||
			!signals_sleep(WITHDRAW_PAUSE))
		{
			message("could not withdraw the request for lock \"%s\", which is left to lapse: %s",
					request->lease->name, error.message);
			return;
		}
		limit = run_limit_or_signal(limit.deadline);
	}
}

/* A call that had no answer may have taken a place or the lock, or may still be on its way. */
void
request_give_up(Request *request)
{
	Lease *lease = request->lease;

	if (lease->error.is_final)
		return; /* the server refuses the login */
	if (request->place > 0 || request->has_unanswered_call)
		withdraw(request);
	if (*lease->token != '\0')
		run_lease_fail(lease, "not started: lockfence gave up as the lock was granted", 0,
					   clock_now() + RELEASE_PATIENCE);
}
