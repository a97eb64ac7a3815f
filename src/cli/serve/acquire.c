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

#include "cli/serve/acquisition.h"
#include "cli/serve/drain.h"
#include "cli/serve/lease.h"
#include "cli/serve/waiters.h"

#define TRY_INTERVAL 250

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
	bool run_is_complete = PQnfields(result) > 1 && call_boolean(result, 1);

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
check_rights(Acquisition *wanted, Db *db)
{
	const Role *role = &wanted->request->role;
	Statement statement = wanted->statement;
	DbLimit limit = interruptible_limit(wanted, clock_now());
	PGresult *result;
	DbStatus status;

	if (role->name[0] == '\0')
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
	DbStatus status = check_rights(wanted, db);
	Millis end = wanted->arrival + wanted->wait;
	DurationText wait = duration_format(millis_max(end - clock_now(), 0));
	Statement statement = acquisition_wait_statement(wanted, wait.text);
	DbLimit limit = interruptible_limit(wanted, end);
	PGresult *result = NULL;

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
		return status == DB_UNREACHABLE ? OUTCOME_NOT_QUEUED : OUTCOME_FAILED;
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
	PGresult *result = call_database(&request->role, CALL_SHORT, &statement, &error);
	int64_t seconds = call_integer(result, 0);

	if (result == NULL)
		answer_problem(&request->answer, PROBLEM_LOCK_HELD, "the lock is held");
	else
		answer_problem(&request->answer, PROBLEM_LOCK_HELD, "held for %" PRId64 " more second%s",
					   seconds, seconds == 1 ? "" : "s");
	PQclear(result);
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

void
handle_acquire(Request *request)
{
	Acquisition wanted;

	if (acquisition_read(&wanted, request))
		answer_outcome(&wanted, wanted.wait > 0 ? wait_for_lock(&wanted) : try_once(&wanted));
}
