/*
 * acquisition.c
 *		What a POST asks for, and what the database has said to it.
 *
 * Every acquisition has a request id, the client's key or a random one, so it is
 * safe to repeat, and its place in the queue depends on no connection.
 */
#include "cli/serve/acquisition.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/duration.h"
#include "cli/serve/gather.h"
#include "cli/serve/lease.h"

#define DEFAULT_TTL 10000

enum
{
	COLUMN_STATE,
	COLUMN_TOKEN,
	COLUMN_PLACE,
	COLUMN_RETRY_IN,
	COLUMN_SQLSTATE,
	COLUMN_DETAIL
};

static const Gathering enqueue = {.sql = SELECT_FROM_ENQUEUE "($1)", .kind = CALL_SHORT};
static const Gathering withdraw = {.sql = "SELECT token FROM lockfence.withdraw($1)",
								   .kind = CALL_SHORT};

static json_t *
json_seconds(Millis duration)
{
	return json_real((double) duration / 1000);
}

const char *
acquisition_id(const Acquisition *wanted)
{
	return wanted->key != NULL ? wanted->key : wanted->random_id.text;
}

static bool
read_grace(Acquisition *wanted)
{
	Millis grace = -1; /* the session's */

	if (!request_duration(wanted->request, "grace", 0, REQUEST_MAX_GRACE, &grace))
		return false;
	if (grace >= 0)
		json_object_set_new(wanted->element, "grace", json_seconds(grace));
	return true;
}

static bool
read_mode(Acquisition *wanted)
{
	Request *request = wanted->request;
	const char *run = NULL;
	int64_t max_holders = 0;
	bool shared;

	if (!request_text(request, "run", REQUEST_MAX_RUN_BYTES, &run) ||
		!request_count(request, "max_holders", REQUEST_MAX_HOLDERS, &max_holders))
		return false;
	shared = max_holders > 0;
	if (!request_boolean(request, "shared", &shared))
		return false;
	if (max_holders > 0 && !shared)
		return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
							  "\"max_holders\" is for shared locks, but \"shared\" is false");
	if (run != NULL && shared)
		return answer_problem(&request->answer, PROBLEM_BAD_REQUEST,
							  "\"run\" takes the lock exclusively, so it cannot be shared");

	if (run != NULL)
		json_object_set_new(wanted->element, "run", json_string(run));
	if (shared)
		json_object_set_new(wanted->element, "shared", json_true());
	if (max_holders > 0)
		json_object_set_new(wanted->element, "max_holders", json_integer(max_holders));
	return true;
}

bool
acquisition_read(Acquisition *wanted, Request *request)
{
	static const char *const fields[] = {"holder", "seconds",	  "wait", "grace",
										 "shared", "max_holders", "run",  NULL};

	*wanted = (Acquisition){.request = request, .ttl = DEFAULT_TTL, .arrival = clock_now()};
	if (!make_random_id(&wanted->random_id) || !request_check_query(request, NULL) ||
		!request_idempotency_key(request, &wanted->key) || !request_parse_body(request, fields) ||
		!request_holder(request) ||
		!request_duration(request, "seconds", REQUEST_MIN_LEASE, DURATION_MAX, &wanted->ttl) ||
		!request_duration(request, "wait", 0, DURATION_MAX, &wanted->wait))
		return false;
	wanted->element = allocated(json_pack("{s:s, s:s, s:[s], s:o}", "id", acquisition_id(wanted),
										  "holder", request->holder, "names", request->name, "ttl",
										  json_seconds(wanted->ttl)));
	return read_grace(wanted) && read_mode(wanted);
}

bool
acquisition_repeats(const Acquisition *wanted, const Acquisition *other)
{
	return strcmp(acquisition_id(wanted), acquisition_id(other)) == 0 &&
		   strcmp(wanted->request->name, other->request->name) == 0 &&
		   strcmp(wanted->request->holder, other->request->holder) == 0 &&
		   strcmp(wanted->request->role.name, other->request->role.name) == 0;
}

struct pollfd
acquisition_hang_up_event(const Acquisition *wanted)
{
	return (struct pollfd){.fd = request_socket(wanted->request), .events = POLLRDHUP};
}

bool
acquisition_is_abandoned(const Acquisition *wanted)
{
	struct pollfd event = acquisition_hang_up_event(wanted);

	return poll(&event, 1, 0) > 0;
}

static void
take_refusal(Acquisition *wanted, const PGresult *rows, int row)
{
	DbError *error = &wanted->error;

	*error = (DbError){.status = DB_REFUSED};
	snprintf(error->sqlstate, sizeof(error->sqlstate), "%s",
			 PQgetvalue(rows, row, COLUMN_SQLSTATE));
	snprintf(error->message, sizeof(error->message), "%s", PQgetvalue(rows, row, COLUMN_DETAIL));
	call_log_refusal(&wanted->request->role, error);
	wanted->outcome = OUTCOME_FAILED;
}

void
acquisition_take_row(Acquisition *wanted, const PGresult *rows, int row)
{
	const char *state = PQgetvalue(rows, row, COLUMN_STATE);

	wanted->request->token = strtoll(PQgetvalue(rows, row, COLUMN_TOKEN), NULL, 10);
	wanted->is_next = strcmp(PQgetvalue(rows, row, COLUMN_PLACE), "1") == 0;
	wanted->retry_in = (Millis) (strtod(PQgetvalue(rows, row, COLUMN_RETRY_IN), NULL) * 1000);
	if (strcmp(state, "waiting") == 0)
		wanted->outcome = OUTCOME_WAITING;
	else if (strcmp(state, "granted") == 0)
		wanted->outcome = OUTCOME_GRANTED;
	else if (strcmp(state, "held") == 0)
		wanted->outcome = OUTCOME_HELD;
	else if (strcmp(state, "done") == 0)
		wanted->outcome = OUTCOME_RUN_COMPLETE;
	else
		take_refusal(wanted, rows, row);
}

static PGresult *
call_about(const Acquisition *wanted, const Gathering *gathering, DbError *error)
{
	return gather_call(gathering, (Part){.request = wanted->request, .element = wanted->element},
					   error);
}

void
acquisition_ask(Acquisition *wanted, bool queue)
{
	PGresult *row;

	json_object_set_new(wanted->element, "queue", json_boolean(queue));
	row = call_about(wanted, &enqueue, &wanted->error);
	if (row != NULL)
		acquisition_take_row(wanted, row, 0);
	else
		wanted->outcome = OUTCOME_FAILED;
	PQclear(row);
}

/*
 * Whatever this call decides, the request's next call repeats. Its caller has a
 * connection and the other waiters in hand, so it must not queue behind slow calls.
 */
void
acquisition_wake_call(const Acquisition *wanted)
{
	static const Gathering wakings = {.sql = SELECT_FROM_ENQUEUE "($1)", .kind = CALL_BY_HOLDER};
	DbError ignored;

	PQclear(call_about(wanted, &wakings, &ignored));
}

/*
 * After withdraw, the database would refuse the client's retry for a while, so a
 * last try ends the place instead. If the turn has come already, that would claim
 * the grant. Left unclaimed, it soon ends by itself unless the retry comes.
 */
static void
end_place_of_key(Acquisition *wanted)
{
	/* Reading the view takes as long as the queues are, so a call does that once. */
	static const Gathering last_tries = {
		.sql = "SELECT (SELECT pg_catalog.count(*) FROM lockfence.enqueue(coalesce(("
			   "SELECT pg_catalog.jsonb_agg(item) FILTER (WHERE (item #>> '{names,0}', "
			   "item ->> 'holder') IN (SELECT name, holder FROM lockfence.waiters)) "
			   "FROM pg_catalog.jsonb_array_elements($1) AS item), '[]'))) "
			   "FROM pg_catalog.jsonb_array_elements($1)",
		.kind = CALL_SHORT};

	json_object_set_new(wanted->element, "queue", json_false());
	PQclear(call_about(wanted, &last_tries, &wanted->error));
}

static void
withdraw_and_release(const Acquisition *wanted)
{
	DbError ignored;
	PGresult *row = call_about(wanted, &withdraw, &ignored);

	wanted->request->token = call_integer(row, 0);
	PQclear(row);
	if (wanted->request->token != 0)
		PQclear(lease_release(wanted->request, &ignored));
}

/* A grant with the client's own key stays, since a retry through any server may have its token. */
void
acquisition_give_up(Acquisition *wanted)
{
	if (wanted->outcome == OUTCOME_WAITING && wanted->key != NULL)
		end_place_of_key(wanted);
	else if (wanted->outcome == OUTCOME_WAITING)
		withdraw_and_release(wanted);
	else if (wanted->outcome == OUTCOME_GRANTED && wanted->key == NULL)
		PQclear(lease_release(wanted->request, &wanted->error));
}

/* A database that did not answer would only delay the client's answer again. */
void
acquisition_undo_failure(const Acquisition *wanted)
{
	if (wanted->key == NULL && wanted->error.status == DB_REFUSED &&
		db_error_is_transient(&wanted->error))
		withdraw_and_release(wanted);
}
