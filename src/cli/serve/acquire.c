/*
 * acquire.c
 *		Requests for a lock, with or without a wait.
 *
 * Every acquisition has a request id, the client's or a random one, so it is safe to
 * repeat when the connection to the database breaks.
 *
 * A waiter queues in the database if it gets a connection (see waiters.c). If
 * not, it tries from time to time while it is the first here for its lock:
 * waiters for other locks must not keep it from a free one.
 */
#include "cli/serve/acquire.h"

#include <inttypes.h>

#include "cli/common/duration.h"
#include "cli/serve/call.h"
#include "cli/serve/drain.h"
#include "cli/serve/lease.h"
#include "cli/serve/waiters.h"

#define DEFAULT_TTL 10000
#define TRY_INTERVAL 250

/* The functions that take one kind of lock. Each text returns a token, or NULL. */
typedef struct Mode
{
	const char *try_sql;
	const char *wait_sql;
	const char *earlier_grant_sql; /* tries only if the holder has a grant */
	const char *rights_sql; /* fails as try_sql would for want of a right, and tries nothing */
} Mode;

/*
 * $1 to $4 are the name, holder, ttl and request id, and $5 is max_holders or
 * the run. A wait adds its length, the role and the grace.
 *
 * wait_for gives up its snapshot only as the first statement of a transaction.
 * So a wait sets the role and grace while its arguments are computed.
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

typedef enum Outcome
{
	OUTCOME_GRANTED,
	OUTCOME_HELD,
	OUTCOME_RUN_COMPLETE,
	OUTCOME_FAILED,		 /* see the acquisition's error */
	OUTCOME_INTERRUPTED, /* by a hang-up or the drain */
	OUTCOME_NOT_QUEUED,	 /* for want of a connection */
	OUTCOME_TOO_MANY_WAITERS
} Outcome;

typedef struct Acquisition
{
	Request *request;
	const Mode *mode;
	Statement statement; /* all but its text */
	const char *request_id;
	Millis ttl;
	Millis wait;
	Millis arrival;
	DbError error;

	/* What the statement points to. */
	RandomId random_id;
	DurationText ttl_text;
	Digits grace_text;
	Digits max_holders_text;
} Acquisition;

static bool
has_own_key(const Acquisition *wanted)
{
	return wanted->request_id != wanted->random_id.text;
}

static struct pollfd
hang_up_event(const Acquisition *wanted)
{
	return (struct pollfd){.fd = request_socket(wanted->request), .events = POLLRDHUP};
}

static bool
has_hung_up(const Acquisition *wanted)
{
	struct pollfd event = hang_up_event(wanted);

	return poll(&event, 1, 0) > 0;
}

static DbLimit
interruptible_limit(const Acquisition *wanted, Millis start)
{
	DbLimit limit = call_limit(start);

	limit.interrupts[limit.interrupt_count++] = hang_up_event(wanted);
	limit.interrupts[limit.interrupt_count++] = drain_event();
	return limit;
}

static Outcome
take_token(Acquisition *wanted, PGresult *result)
{
	bool run_is_complete = wanted->mode == &once_mode && call_boolean(result, 1);

	wanted->request->token = call_integer(result, 0);
	PQclear(result);
	if (run_is_complete)
		return OUTCOME_RUN_COMPLETE;
	return wanted->request->token != 0 ? OUTCOME_GRANTED : OUTCOME_HELD;
}

static Outcome
call_try_acquire(Acquisition *wanted, const char *sql)
{
	Statement statement = wanted->statement;
	PGresult *result;

	statement.sql = sql;
	result = call_database(&wanted->request->role, CALL_SHORT, &statement, &wanted->error);
	return result != NULL ? take_token(wanted, result) : OUTCOME_FAILED;
}

static Outcome
try_once(Acquisition *wanted)
{
	return call_try_acquire(wanted, wanted->mode->try_sql);
}

/* A retry must not wait behind those who wait for its own grant, nor pass them to a free lock. */
static Outcome
find_earlier_grant(Acquisition *wanted)
{
	return call_try_acquire(wanted, wanted->mode->earlier_grant_sql);
}

/* PostgreSQL checks a wait's rights before the role is set, and so checks the server's. */
static DbStatus
check_rights_and_version(Acquisition *wanted, Db *db)
{
	const Role *role = &wanted->request->role;
	Statement statement = wanted->statement;
	DbLimit limit = interruptible_limit(wanted, clock_now());
	PGresult *result;
	DbStatus status;

	if (role->name[0] == '\0' && statement.new_feature == NULL)
		return DB_OK;
	statement.sql = wanted->mode->rights_sql;
	status = call_query(db, role, &statement, &limit, &result, &wanted->error);
	PQclear(result);
	return status;
}

static Outcome
call_wait_for(Acquisition *wanted, Db *db)
{
	const Role *role = &wanted->request->role;
	DbStatus status = check_rights_and_version(wanted, db);
	Millis end = wanted->arrival + wanted->wait;
	DurationText wait = duration_format(millis_max(end - clock_now(), 0));
	Statement statement = wanted->statement;
	DbLimit limit = interruptible_limit(wanted, end);
	PGresult *result = NULL;

	statement.sql = wanted->mode->wait_sql;
	statement.values[5] = wait.text;
	statement.values[6] = role->name;
	statement.values[7] = statement.grace != NULL ? statement.grace : "";
	if (status == DB_OK)
		status = call_send(db, &statement, &limit, &wanted->error);
	if (status == DB_OK)
		status = db_await_turn(db, &limit, call_timeout(), &result, &wanted->error);
	if (status == DB_OK)
		return take_token(wanted, result);
	if (status == DB_INTERRUPTED)
		return OUTCOME_INTERRUPTED;
	if (db_error_is(&wanted->error, SQLSTATE_LOCK_HELD))
		return OUTCOME_HELD;
	return call_failed(db, role, &wanted->error) ? OUTCOME_NOT_QUEUED : OUTCOME_FAILED;
}

static Outcome
queue_in_database(Acquisition *wanted)
{
	DbLimit limit = interruptible_limit(wanted, clock_now());
	Db db;
	DbStatus status = pool_take(CALL_WAITING, &db, &limit, &wanted->error);
	Outcome outcome;

	if (status == DB_INTERRUPTED)
		return OUTCOME_INTERRUPTED;
	if (status != DB_OK)
	{
		call_log(&db, &wanted->error);
		return status == DB_TIMED_OUT ? OUTCOME_FAILED : OUTCOME_NOT_QUEUED;
	}
	outcome = call_wait_for(wanted, &db);
	pool_return(CALL_WAITING, &db);
	return outcome;
}

static Outcome
wait_for_turn(Acquisition *wanted, Waiter *waiter)
{
	Millis end = wanted->arrival + wanted->wait;
	bool may_be_retry = has_own_key(wanted);

	while (!has_hung_up(wanted) && !drain_has_begun())
	{
		Place place = waiters_place(waiter);
		Outcome outcome = place.may_connect ? queue_in_database(wanted) : OUTCOME_NOT_QUEUED;

		if (outcome != OUTCOME_NOT_QUEUED)
			return outcome;
		if (place.first)
			outcome = try_once(wanted);
		else
			outcome = may_be_retry ? find_earlier_grant(wanted) : OUTCOME_HELD;
		may_be_retry = false;
		if (outcome != OUTCOME_HELD || clock_now() >= end)
			return outcome;
		waiters_sleep(waiter, millis_min(end, clock_now() + TRY_INTERVAL));
	}
	return OUTCOME_INTERRUPTED;
}

static Outcome
wait_for_lock(Acquisition *wanted)
{
	Waiter waiter;
	Outcome outcome;

	if (!waiters_join(&waiter, wanted->request->name))
	{
		outcome = try_once(wanted);
		return outcome == OUTCOME_HELD ? OUTCOME_TOO_MANY_WAITERS : outcome;
	}
	outcome = wait_for_turn(wanted, &waiter);
	waiters_leave(&waiter);
	return outcome;
}

/*
 * Releases a grant that its client left too early to hear of. Not so one with
 * the client's own key: a retry, through any server, may have that token now.
 */
static void
release_unreported(Acquisition *wanted)
{
	if (!has_own_key(wanted))
		PQclear(lease_release(wanted->request, &wanted->error));
}

static void
answer_granted(Acquisition *wanted)
{
	Request *request = wanted->request;

	/* The lease began after the arrival. If that was long ago, the database knows better. */
	Millis elapsed = clock_now() - wanted->arrival;
	int64_t seconds = elapsed < 500 ? (millis_max(wanted->ttl - elapsed, 0) + 999) / 1000
									: lease_seconds_left(request);

	if (wanted->wait > 0 && has_hung_up(wanted))
		release_unreported(wanted);
	else
		answer_grant(request, MHD_HTTP_CREATED, seconds);
}

static void
answer_held(Request *request)
{
	const Statement statement = {.sql =
									 "SELECT " SECONDS_LEFT " FROM lockfence.locks WHERE name = $1",
								 .values = {request->name}};
	DbError error;
	PGresult *result = call_database(&server_role, CALL_SHORT, &statement, &error);
	int64_t seconds = call_integer(result, 0);

	PQclear(result);
	answer_problem(&request->answer, PROBLEM_LOCK_HELD, "held for %" PRId64 " more second%s",
				   seconds, seconds == 1 ? "" : "s");
}

static void
answer_outcome(Acquisition *wanted, Outcome outcome)
{
	Answer *answer = &wanted->request->answer;

	if (outcome == OUTCOME_GRANTED)
		answer_granted(wanted);
	else if (outcome == OUTCOME_HELD)
		answer_held(wanted->request);
	else if (outcome == OUTCOME_RUN_COMPLETE)
		answer_problem(answer, PROBLEM_RUN_COMPLETE, "there is nothing left to do; skip the run");
	else if (outcome == OUTCOME_FAILED)
		call_answer_failure(answer, &wanted->request->role, &wanted->error);
	else if (outcome == OUTCOME_TOO_MANY_WAITERS)
		answer_problem(answer, PROBLEM_TOO_MANY_WAITERS,
					   "the lock is held, and no more requests can wait");
	else if (drain_has_begun())
		answer_problem(answer, PROBLEM_SHUTTING_DOWN, "the wait was ended; ask again");
}

static bool
read_grace(Acquisition *wanted)
{
	Millis grace = -1; /* the session's */

	if (!request_duration(wanted->request, "grace", 0, REQUEST_MAX_GRACE, &grace))
		return false;

	if (grace >= 0)
	{
		wanted->statement.grace = digits_of(&wanted->grace_text, grace);
		wanted->statement.new_feature = "\"grace\"";
	}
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
		statement->new_feature = "\"run\"";
	}
	else if (shared)
	{
		wanted->mode = &shared_mode;
		statement->values[4] = digits_of(&wanted->max_holders_text, max_holders);
		statement->new_feature = max_holders > 0 ? "\"max_holders\"" : "\"shared\"";
	}
	else
	{
		wanted->mode = &exclusive_mode;
		statement->values[4] = "false";
	}
	return true;
}

static bool
read_acquisition(Acquisition *wanted)
{
	static const char *const fields[] = {"holder", "seconds",	  "wait", "grace",
										 "shared", "max_holders", "run",  NULL};
	Request *request = wanted->request;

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

void
handle_acquire(Request *request)
{
	Acquisition wanted = {.request = request, .ttl = DEFAULT_TTL, .arrival = clock_now()};

	if (read_acquisition(&wanted))
		answer_outcome(&wanted, wanted.wait > 0 ? wait_for_lock(&wanted) : try_once(&wanted));
}
