/*
 * acquisition.c
 *		What a POST asks for, and the SQL that asks the database for it.
 */
#include "cli/serve/acquisition.h"

#define DEFAULT_TTL 10000

/*
 * $1 to $4 are the name, holder, ttl and request id, and $5 is max_holders or
 * the run. A wait adds its length, the role and the grace.
 *
 * wait_for gives up its snapshot only as the first statement of a transaction.
 * So a wait sets the role and grace while its arguments are computed, and
 * wait_for reads both before its commit ends them.
 */
#define NAME_AS_CALLER "CASE WHEN " SET_ROLE_AND_GRACE("$7", "$8") " IS NOT NULL THEN $1 END"
#define MODE(try_sql, wait_sql, view)                                                              \
	{                                                                                              \
		try_sql, wait_sql,                                                                         \
			try_sql " WHERE EXISTS (SELECT FROM lockfence." view                                   \
					" WHERE name = $1 AND holder = $2)",                                           \
			try_sql " LIMIT 0"                                                                     \
	}

/* $5 is always false here, and serves as "ephemeral". */
static const Mode exclusive_mode =
	MODE("SELECT lockfence.try_acquire($1, $2, $3, '0', $4, $5)",
		 "CALL lockfence.wait_for(" NAME_AS_CALLER ", $2, $3, $6, $4, $5)", "locks");

static const Mode shared_mode =
	MODE("SELECT lockfence.try_acquire_shared($1, $2, $3, '0', $4, max_holders => nullif($5, 0))",
		 "CALL lockfence.wait_for_shared(" NAME_AS_CALLER
		 ", $2, $3, $6, $4, max_holders => nullif($5, 0))",
		 "grants");

static const Mode once_mode =
	MODE("SELECT token, state = 'done' FROM lockfence.acquire_once($1, $5, $2, $3, '0', $4)",
		 "SELECT token, state = 'done' FROM lockfence.acquire_once(" NAME_AS_CALLER
		 ", $5, $2, $3, $6, $4)",
		 "locks");

static bool
read_grace(Acquisition *wanted)
{
	Millis grace = -1; /* the session's */

	if (!request_duration(wanted->request, "grace", 0, REQUEST_MAX_GRACE, &grace))
		return false;

	if (grace >= 0)
		wanted->statement.grace = digits_of(&wanted->grace_text, grace);
	return true;
}

static bool
read_mode(Acquisition *wanted)
{
	Request *request = wanted->request;
	Statement *statement = &wanted->statement;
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
	{
		wanted->mode = &once_mode;
		statement->values[4] = run;
	}
	else if (shared)
	{
		wanted->mode = &shared_mode;
		statement->values[4] = digits_of(&wanted->max_holders_text, max_holders);
	}
	else
	{
		wanted->mode = &exclusive_mode;
		statement->values[4] = "false";
	}
	return true;
}

bool
acquisition_read(Acquisition *wanted, Request *request)
{
	static const char *const fields[] = {"holder", "seconds",	  "wait", "grace",
										 "shared", "max_holders", "run",  NULL};

	*wanted = (Acquisition){.request = request, .ttl = DEFAULT_TTL, .arrival = clock_now()};
	wanted->request_id = wanted->random_id.text;
	if (!make_random_id(&wanted->random_id) || !request_check_query(request, NULL) ||
		!request_idempotency_key(request, &wanted->request_id) ||
		!request_parse_body(request, fields) || !request_holder(request) ||
		!request_duration(request, "seconds", REQUEST_MIN_LEASE, DURATION_MAX, &wanted->ttl) ||
		!request_duration(request, "wait", 0, DURATION_MAX, &wanted->wait))
		return false;
	wanted->ttl_text = duration_format(wanted->ttl);
	wanted->statement = (Statement){
		.values = {request->name, request->holder, wanted->ttl_text.text, wanted->request_id}};
	return read_grace(wanted) && read_mode(wanted);
}

Statement
acquisition_wait_statement(const Acquisition *wanted, const char *wait)
{
	Statement statement = wanted->statement;

	statement.sql = wanted->mode->wait_sql;
	statement.values[5] = wait;
	statement.values[6] = wanted->request->role.name;
	statement.values[7] = statement.grace != NULL ? statement.grace : "";
	return statement;
}
